import { beforeAll, onTestFinished } from 'vitest';
import { parseNotification } from '../../lib/messages/parse.js';
import { type CliFixtureOptions, useCliFixtures } from '../harness/cli-fixture.js';
import { uniqueName } from '../services/aws.js';
import { startGateway } from '../services/gateway.js';
import { startMinio } from '../services/minio.js';
import { createDatabase } from '../services/postgres.js';

export const PROCESSED = 'from documents where processed_at is not null';
export const QUERY = `select object_key as key, etag ${PROCESSED}`;
/** Of the content `x`. */
export const ETAG = '9dd4e461268c8034f5c8564e155c67a6';

export const DOCUMENTS = `CREATE TABLE documents (
  bucket text, object_key text, etag text, size bigint, version_id text, processed_at timestamptz, PRIMARY KEY (object_key, bucket)
)`;

/** What the application does with an event: it keeps one row for each object. */
export function handle(db, { bucket, key, kind, etag, versionId, record }) {
  if (kind === null) return;
  if (kind === 'removed') return db.query('DELETE FROM documents WHERE (bucket, object_key) = ($1, $2)', [bucket, key]);
  return db.query(
    `INSERT INTO documents VALUES ($1, $2, $3, $4, $5, now()) ON CONFLICT (object_key, bucket) DO UPDATE
     SET etag = excluded.etag, size = excluded.size, version_id = excluded.version_id, processed_at = now()`,
    [bucket, key, etag, record.s3.object.size, versionId],
  );
}

/**
 * Call once in a test file. Gives a function that sets up an application with a table of its own, to whose webhook a real
 * MinIO sends each event before it answers the write. `resent` is what the application has got from us.
 */
export function useApplications() {
  const cliFixture = useCliFixtures();
  const applications = new Map();
  let [store, hook] = [];
  beforeAll(async () => {
    hook = await startGateway();
    hook.behave(async ({ body }) => {
      for (const event of body ? parseNotification(body) : []) await applications.get(event.bucket)?.(event);
      return {};
    });
    store = await startMinio({ webhook: { endpoint: hook.url }, env: { MINIO_API_SYNC_EVENTS: 'on' } });
    return () => Promise.all([store.stop(), hook.stop()]);
  });

  return async function application({ env, ...options }: CliFixtureOptions = {}) {
    const [app, role] = [await createDatabase(), uniqueName('reader').replace('-', '_')];
    await app.query(`${DOCUMENTS}; CREATE ROLE ${role} LOGIN PASSWORD 'SECRET'; GRANT SELECT ON documents TO ${role}`);
    const settings = {
      QUEUE_URL: undefined,
      RECONCILER_WEBHOOK_URL: hook.url,
      RECONCILER_FEED_DATABASE_URL: Object.assign(new URL(app.url), { username: role, password: 'SECRET' }).href,
      RECONCILER_FEED_QUERY: QUERY,
    };
    const world = await cliFixture({ store, register: false, ...options, env: { ...settings, ...env } });
    const state = { drops: (_event) => false, resent: [] };
    async function adopt(bucket: string) {
      await store.subscribe(bucket);
      applications.set(bucket, async (event) => {
        if (event.fromListing) state.resent.push(event.kind === 'removed' ? `removed ${event.key}` : event.key);
        if (!state.drops(event)) await handle(app, event);
      });
      onTestFinished(() => void applications.delete(bucket));
    }
    await adopt(world.bucket);

    async function dropping<T>(drops, work: () => Promise<T>): Promise<T> {
      state.drops = drops;
      return work().finally(() => {
        state.drops = () => false;
      });
    }
    const NO_LEDGER = { DATABASE_URL: undefined, RECONCILER_WEBHOOK_URL: undefined };
    return {
      ...world,
      app,
      adopt,
      dropping,
      /** The application misses the events of this work. */
      unheard: (work) => dropping(() => true, work),
      lose: (key: string, content?: string) =>
        dropping(
          () => true,
          () => world.put(key, content),
        ),
      resent: () => state.resent.toSorted(),
      check: (args: string[] = [], more = {}) => world.cli(['check', ...args], { ...NO_LEDGER, ...more }),
      /** Each as its kind and key. */
      async findings(args: string[] = [], more = {}) {
        const { stdout, stderr, code } = await world.cli(['check', '--json', ...args], { ...NO_LEDGER, ...more });
        if (code !== 0 && code !== 3) throw new Error(stderr);
        return JSON.parse(stdout)
          .findings.map(({ finding, key }) => `${finding} ${key}`)
          .sort();
      },
      problems: async () => (await world.db.query('SELECT problems FROM reconciler.pipelines'))[0].problems,
    };
  };
}

export const asking = (columns: string) => ({
  RECONCILER_FEED_QUERY: `select object_key as key${columns} ${PROCESSED}`,
});
