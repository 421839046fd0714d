import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connectToStore } from './minio.js';
import { freePort, runProgram, startServer, temporaryDirectory } from './process.js';
import { findProgram } from './programs.js';

/** Garage takes only keys of this form. */
const KEYS = { accessKey: `GK${'0'.repeat(24)}`, secretKey: 'a'.repeat(64) };

/** One node, on loopback. It sends no events. */
export async function startGarage() {
  const [program, home] = [await findProgram('garage'), temporaryDirectory('garage')];
  const [s3Port, rpcPort] = [await freePort(), await freePort()];
  const file = join(home, 'garage.toml');
  const settings = [
    `metadata_dir = "${join(home, 'meta')}"`,
    `data_dir = "${join(home, 'data')}"`,
    'db_engine = "sqlite"',
    'replication_factor = 1',
    `rpc_bind_addr = "127.0.0.1:${rpcPort}"`,
    `rpc_public_addr = "127.0.0.1:${rpcPort}"`,
    `rpc_secret = "${randomBytes(32).toString('hex')}"`,
    '[s3_api]',
    's3_region = "us-east-1"',
    `api_bind_addr = "127.0.0.1:${s3Port}"`,
  ];
  writeFileSync(file, settings.join('\n'));
  const garage = (...args: string[]) => runProgram(program, ['-c', file, ...args]);
  const server = await startServer(program, ['-c', file, 'server'], { ready: () => garage('status') });
  const [node] = (await garage('node', 'id', '-q')).split('@');
  await garage('layout', 'assign', '-z', 'zone', '-c', '1G', node);
  await garage('layout', 'apply', '--version', '1');
  await garage('key', 'import', '--yes', '-n', 'test', KEYS.accessKey, KEYS.secretKey);
  await garage('key', 'allow', '--create-bucket', KEYS.accessKey);
  return { ...connectToStore(`http://127.0.0.1:${s3Port}`, undefined, KEYS), stop: () => server.kill() };
}
