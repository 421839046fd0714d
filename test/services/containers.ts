import { existsSync } from 'node:fs';
import { connectToStore, MINIO_ENV } from './minio.js';
import { INITDB_ARGS, POSTGRES_PASSWORD, POSTGRES_SETTINGS, postgresUrl, settingArgs } from './postgres.js';
import { freePort, startProcess } from './process.js';
import { waitFor } from './wait.js';

const MINIO_IMAGE = 'minio/minio:RELEASE.2025-01-20T14-49-07Z';
const POSTGRES_IMAGE = 'postgres:17';

/** Nothing is contacted unless an engine is named or its socket exists. */
export async function dockerAnswers(): Promise<boolean> {
  if (process.env.TEST_SERVERS === 'binaries') return false;
  if (!process.env.DOCKER_HOST && !existsSync('/var/run/docker.sock')) return false;
  const { getContainerRuntimeClient } = await import('testcontainers');
  const client = await getContainerRuntimeClient().catch(() => undefined);
  // A remote engine's loopback is not ours.
  return ['localhost', '127.0.0.1'].includes(client?.info.containerRuntime.host ?? '');
}

export async function startMinioContainer() {
  const { port, stop } = await startContainer(MINIO_IMAGE, 9000, ['server', '/data'], MINIO_ENV);
  const { endpoint, client } = connectToStore(`http://127.0.0.1:${port}`);
  await waitFor(() => client.listBuckets(), { what: 'the MinIO container' });
  return { endpoint, stop };
}

export async function startPostgresContainer() {
  const env = { POSTGRES_PASSWORD, POSTGRES_INITDB_ARGS: INITDB_ARGS.join(' ') };
  const { port, stop } = await startContainer(POSTGRES_IMAGE, 5432, settingArgs(POSTGRES_SETTINGS), env);
  return { url: postgresUrl(port), stop };
}

async function startContainer(image: string, innerPort: number, command: string[], env: Record<string, string>) {
  const { GenericContainer } = await import('testcontainers');
  const port = await freePort();
  class LoopbackContainer extends GenericContainer {
    protected override async beforeContainerCreated() {
      this.hostConfig.PortBindings = { [`${innerPort}/tcp`]: [{ HostIp: '127.0.0.1', HostPort: String(port) }] };
      this.hostConfig.AutoRemove = true;
    }
  }
  // The library's cleaner listens on every address. `docker attach` takes its place: it hands the container the
  // signal that it gets when the tests end.
  const definition = new LoopbackContainer(image).withAutoCleanup(false).withExposedPorts(innerPort);
  const container = await definition.withCommand(command).withEnvironment(env).start();
  startProcess('docker', ['attach', '--no-stdin', container.getId()], { env: process.env, killSignal: 'SIGINT' });
  return { port, stop: () => container.stop({ remove: false }) };
}
