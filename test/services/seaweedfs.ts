import { writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { removeWithThisProcess } from './cleanup.js';
import { connectToStore } from './minio.js';
import { freePort, startServer, temporaryDirectory } from './process.js';
import { findProgram } from './programs.js';

/** A second S3 server, on loopback. Each bucket takes a volume of its own. */
export async function startSeaweedFs() {
  const program = await findProgram('weed');
  const home = temporaryDirectory('seaweedfs');
  const s3Port = await freePort();
  const store = connectToStore(`http://127.0.0.1:${s3Port}`);
  const credentials = [{ accessKey: store.accessKey, secretKey: store.secretKey }];
  const identities = [{ name: 'test', credentials, actions: ['Admin', 'Read', 'List', 'Tagging', 'Write'] }];
  writeFileSync(join(home, 's3.json'), JSON.stringify({ identities }));

  const flags: Record<string, string | number | boolean> = {
    dir: home,
    ip: '127.0.0.1',
    'ip.bind': '127.0.0.1',
    'master.telemetry': false,
    'master.peers': 'none',
    'master.volumeSizeLimitMB': 64,
    'volume.max': 200,
    'volume.minFreeSpace': '64MiB',
    'filer.localSocket': join(home, 'filer.sock'),
    s3: true,
    's3.config': join(home, 's3.json'),
    's3.localSocket': join(home, 's3.sock'),
    's3.port': s3Port,
    's3.port.iceberg': 0,
  };
  for (const part of ['master', 'volume', 'filer', 's3']) {
    flags[`${part}.port`] ??= await freePort();
    const grpcPort = await freePort();
    flags[`${part}.port.grpc`] = grpcPort;
    removeWithThisProcess(`/tmp/seaweedfs-${part}-grpc-${grpcPort}.sock`);
  }
  const args = ['server', ...Object.entries(flags).map(([name, value]) => `-${name}=${value}`)];
  const server = await startServer(program, args, {
    cwd: home,
    env: { HOME: home, TMPDIR: home },
    ready: () => store.client.listBuckets(),
  });
  return {
    ...store,
    async stop() {
      await server.kill();
      await rm(home, { recursive: true, force: true });
    },
  };
}
