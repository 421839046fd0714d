import { DUMMY_AWS_ENV } from './aws.js';
import { connectToStore } from './minio.js';
import { freePort, startServer } from './process.js';
import { findProgram } from './programs.js';

/** An imitation of AWS that others wrote, on loopback: S3, SQS, SNS and EventBridge on one port. */
export async function startMoto() {
  const port = await freePort();
  const store = connectToStore(`http://127.0.0.1:${port}`);
  const server = await startServer(await findProgram('moto_server'), ['-H', '127.0.0.1', '-p', String(port)], {
    env: DUMMY_AWS_ENV,
    ready: () => store.client.listBuckets(),
  });
  return { ...store, stop: () => server.kill() };
}
