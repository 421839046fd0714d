import { generateKeyPairSync } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createCertificates } from './certificates.js';
import { freePort, runProgram, startProcess, startServer, temporaryDirectory } from './process.js';
import { findProgram } from './programs.js';

export type Kubernetes = Awaited<ReturnType<typeof startKubernetes>>;

const TOKEN = 'test-admin-token';

const flags = (values: Record<string, string | number>) =>
  Object.entries(values).map(([name, value]) => `--${name}=${value}`);

async function startEtcd(home: string) {
  const [client, peer] = [`http://127.0.0.1:${await freePort()}`, `http://127.0.0.1:${await freePort()}`];
  const args = flags({
    'data-dir': join(home, 'etcd'),
    'listen-client-urls': client,
    'advertise-client-urls': client,
    'listen-peer-urls': peer,
    'initial-advertise-peer-urls': peer,
    'initial-cluster': `default=${peer}`,
    'unsafe-no-fsync': 'true',
  });
  const server = await startServer(await findProgram('etcd'), args, { readyOutput: /ready to serve client requests/ });
  return { url: client, kill: server.kill };
}

/** A real API server with its admission plugins. It has no node and no controller, so no pod ever starts. */
export async function startKubernetes() {
  const home = temporaryDirectory('kubernetes');
  const file = (name: string, content: string | Buffer) => {
    writeFileSync(join(home, name), content);
    return join(home, name);
  };
  const [apiserver, program, tls, etcd, port] = await Promise.all([
    findProgram('kube-apiserver'),
    findProgram('kubectl'),
    createCertificates(),
    startEtcd(home),
    freePort(),
  ]);
  const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  const signingKey = file('accounts.key', privateKey.export({ type: 'pkcs1', format: 'pem' }));
  const url = `https://127.0.0.1:${port}`;
  const kubeconfig = {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'test', cluster: { server: url, 'certificate-authority': tls.caFile } }],
    users: [{ name: 'test', user: { token: TOKEN } }],
    contexts: [{ name: 'test', context: { cluster: 'test', user: 'test' } }],
    'current-context': 'test',
  };
  const env = { HOME: home, KUBECONFIG: file('kubeconfig', JSON.stringify(kubeconfig)) };
  const args = flags({
    'etcd-servers': etcd.url,
    'bind-address': '127.0.0.1',
    'advertise-address': '127.0.0.1',
    // The default one refuses a loopback address.
    'endpoint-reconciler-type': 'none',
    'secure-port': port,
    'tls-cert-file': tls.certFile,
    'tls-private-key-file': tls.keyFile,
    'token-auth-file': file('tokens.csv', `${TOKEN},admin,admin,system:masters\n`),
    'service-account-issuer': url,
    'service-account-key-file': signingKey,
    'service-account-signing-key-file': signingKey,
    'service-cluster-ip-range': '10.96.0.0/24',
  });
  const server = await startServer(apiserver, args, {
    readyOutput: /Serving securely/,
    ready: () => runProgram(program, ['get', '--raw', '/readyz'], { env }),
  });

  return {
    /** Points kubectl at this server alone. */
    env,
    program,
    kubectl: (args: string[], stdin?: string) => startProcess(program, args, { env, stdin }).exited,
    async stop() {
      await server.kill();
      await etcd.kill();
    },
  };
}
