import { CompiledQuery } from 'kysely';
import { afterAll, beforeAll, expect } from 'vitest';
import { loadConfig, onePipeline } from '../../lib/config/load.js';
import { type Database, openDatabase } from '../../lib/db/database.js';
import { type Recorder, recordEvents } from '../../lib/db/ledger.js';
import { migrate } from '../../lib/db/migrations.js';
import { registerPipeline } from '../../lib/db/pipelines.js';
import { boundsOf } from '../../lib/engine/job.js';
import { withJob } from '../../lib/engine/open-job.js';
import { parseNotification } from '../../lib/messages/parse.js';
import { reconcileAll } from '../../lib/tasks/reconcile/reconcile.js';
import { type RunOptions, summaryOf } from '../../lib/tasks/reconcile/summary.js';
import { type Gateway, startGateway } from '../services/gateway.js';
import { createDatabase } from '../services/postgres.js';
import { markFed } from './fed.js';

export type Settings = Record<string, string | number | boolean>;
export type EngineFixture = Awaited<ReturnType<ReturnType<typeof useEngineFixtures>>>;

export interface BucketAccess {
  endpoint: string;
  accessKey: string;
  secretKey: string;
  bucket: string;
}

/**
 * Call once in a test file. Gives a function that registers a pipeline with no grace and a webhook for its sink, and
 * runs it inside this process, which is far quicker than the binary. The file's pipelines share one database.
 */
export function useEngineFixtures({ fed = true } = {}) {
  let database: Awaited<ReturnType<typeof createDatabase>>;
  let db: Database;
  const sinks: Gateway[] = [];
  beforeAll(async () => {
    database = await createDatabase();
    db = await openDatabase({ databaseUrl: database.url });
    await migrate(db);
  });
  afterAll(() => Promise.all([db.destroy(), ...sinks.map((sink) => sink.stop())]));

  return async function engineFixture({ endpoint, accessKey, secretKey, bucket }: BucketAccess, given: Settings = {}) {
    const sink = await startGateway();
    sinks.push(sink);
    const place = { databaseUrl: database.url, endpoint, accessKey, secretKey, bucket, webhookUrl: sink.url };
    const settings = { ...place, grace: '0s', sinkRetries: 0, ...given };
    const config = (more: Settings = {}) => loadConfig({ overrides: { ...settings, ...more } });
    const pipeline = onePipeline(await config());
    const pipelineId = await registerPipeline(db, pipeline);
    if (fed) await markFed(database, pipeline.name);
    /** `$1` is the pipeline's name. */
    const query = async (text: string, ...values: unknown[]) =>
      (await db.executeQuery(CompiledQuery.raw(text, [pipeline.name, ...values]))).rows;
    const tryRun = async (more: Settings = {}, options: RunOptions = {}) =>
      (await reconcileAll(await config(more), options)).map(summaryOf)[0];
    /** Every record that was posted to the sink. */
    const sent = () => sink.requests.flatMap(({ body }) => JSON.parse(body).Records);

    return {
      bucket,
      database,
      db,
      pipelineId,
      sink,
      settings,
      config,
      query,
      sent,
      sentKeys: () => sent().map((record) => parseNotification(record)[0].key),
      tryRun,
      /** A run that must succeed. */
      async run(more: Settings = {}, options: RunOptions = {}) {
        const summary = await tryRun(more, options);
        expect(summary).toMatchObject({ error: null, ok: true });
        return summary;
      },
      async withJob(work: Parameters<typeof withJob>[3], more: Settings = {}) {
        return withJob(
          db,
          onePipeline(await config(more)),
          { ...boundsOf([pipeline], new AbortController().signal), register: true },
          work,
        );
      },
      /** Puts a notification or a record in the ledger, and counts the first deliveries. */
      deliver: (message: unknown, recorder: Recorder = 'sink') =>
        recordEvents(db, pipelineId, recorder, parseNotification(message)),
      gaps: () => query('SELECT * FROM reconciler.gaps WHERE pipeline = $1 ORDER BY key, written_at, id'),
      health: async () => (await query('SELECT * FROM reconciler.pipelines WHERE pipeline = $1'))[0],
    };
  };
}
