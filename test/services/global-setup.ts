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
  const minio = docker ? startMinioContainer().catch(instead(startMinio)) : startMinio();
  const postgres = docker ? startPostgresContainer().catch(instead(startPostgres)) : startPostgres();
  const pgbouncer = process.env.TEST_PGBOUNCER === '1' ? postgres.then(({ url }) => startPgBouncer(url)) : undefined;
  async function teardown() {
    await Promise.allSettled([pgbouncer, minio, postgres].map(async (server) => (await server)?.stop()));
  }

  try {
    await Promise.all([minio, postgres, pgbouncer, build()]);
  } catch (error) {
    // A server that did start would keep vitest from exiting.
    await teardown();
    throw error;
  }
  process.env.TEST_MINIO_ENDPOINT = (await minio).endpoint;
  process.env.TEST_POSTGRES_URL = (await postgres).url;
  if (pgbouncer) process.env.TEST_PGBOUNCER_URL = (await pgbouncer).url;
  return teardown;
}

function instead<Server>(start: () => Promise<Server>) {
  return (error: Error) => {
    console.error(`A container did not start, so a binary takes its place: ${error.message}`);
    return start();
  };
}
