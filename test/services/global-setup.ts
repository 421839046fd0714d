import type { TestProject } from 'vitest/node';
import { build } from './binary.js';
import { removeWithThisProcess } from './cleanup.js';
import { dockerAnswers, startMinioContainer, startPostgresContainer } from './containers.js';
import { startMinio } from './minio.js';
import { startPgBouncer } from './pgbouncer.js';
import { startPostgres } from './postgres.js';

/** Builds the binary and starts the shared servers. Test files inherit their addresses through the environment. */
export default async function setup(project: TestProject) {
  // vitest leaves this behind when it is interrupted.
  removeWithThisProcess(project.tmpDir);
  const docker = await dockerAnswers();
  const [minio, postgres] = await Promise.all([
    docker ? startMinioContainer().catch(instead(startMinio)) : startMinio(),
    docker ? startPostgresContainer().catch(instead(startPostgres)) : startPostgres(),
    build(),
  ]);
  const pgbouncer = process.env.TEST_PGBOUNCER === '1' ? await startPgBouncer(postgres.url) : undefined;
  process.env.TEST_MINIO_ENDPOINT = minio.endpoint;
  process.env.TEST_POSTGRES_URL = postgres.url;
  if (pgbouncer) process.env.TEST_PGBOUNCER_URL = pgbouncer.url;

  return async () => {
    await Promise.all([pgbouncer?.stop(), minio.stop(), postgres.stop()]);
  };
}

function instead<Server>(start: () => Promise<Server>) {
  return (error: Error) => {
    console.error(`A container did not start, so a binary takes its place: ${error.message}`);
    return start();
  };
}
