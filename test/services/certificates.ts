import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { runProgram, temporaryDirectory } from './process.js';
import { findProgram } from './programs.js';

export type Certificates = Awaited<ReturnType<typeof createCertificates>>;

/** A throw-away private CA, and a server certificate from it for 127.0.0.1 and localhost: as PEM, and as files. */
export async function createCertificates() {
  const openssl = await findProgram('openssl');
  const cwd = temporaryDirectory('certificates');
  const issue = (name: string, rest: string[]) => {
    const request = 'req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2';
    return runProgram(openssl, [...request.split(' '), '-keyout', `${name}.key`, '-out', `${name}.crt`, ...rest], {
      cwd,
    });
  };
  await issue('ca', ['-subj', '/CN=Test CA', '-addext', 'basicConstraints=critical,CA:TRUE']);
  await issue('server', [
    ...['-subj', '/CN=localhost', '-CA', 'ca.crt', '-CAkey', 'ca.key'],
    ...['-addext', 'subjectAltName=IP:127.0.0.1,DNS:localhost'],
  ]);
  const [caFile, certFile, keyFile] = [join(cwd, 'ca.crt'), join(cwd, 'server.crt'), join(cwd, 'server.key')];
  const read = (file: string) => readFileSync(file, 'utf8');
  return { caFile, certFile, keyFile, ca: read(caFile), cert: read(certFile), key: read(keyFile) };
}
