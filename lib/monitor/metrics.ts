import { AggregatorRegistry } from 'prom-client';
import { labelsOf } from '../config/labels.js';
import type { Config, Pipeline } from '../config/settings.js';
import type { Database } from '../ledger/database.js';
import { readHealth } from '../ledger/health.js';
import { requireSchema } from '../ledger/migrate.js';
import { countClosedGaps, readPipelineSignals, readSharedSignals } from '../ledger/signals.js';
import { readSnapshot } from '../ledger/snapshot.js';
import { readStreamHealth } from '../ledger/stream-checkpoints.js';
import type { Answer } from '../support/http-server.js';
import { diagnoseUnregistered } from './health.js';
import { metricFamilies, type Observed } from './metrics-catalog.js';

/** Within Prometheus's default timeout of 10 s, so that a scrape that was given up leaves no query running. */
const STATEMENT_TIMEOUT_MS = 8000;
/** A result is kept this many times as long as it took to get, which bounds the share of the database's time. */
const REUSE_FACTOR = 100;

/** Scrapes that overlap share one query. A failure is never kept. */
function sparingly<T>(query: () => Promise<T>): () => Promise<T> {
  let result: Promise<T>;
  let keepUntil = 0;
  return () => {
    const startedAt = performance.now();
    if (startedAt < keepUntil) return result;
    keepUntil = Number.POSITIVE_INFINITY;
    result = query();
    result.then(
      () => (keepUntil = startedAt + (performance.now() - startedAt) * REUSE_FACTOR),
      () => (keepUntil = 0),
    );
    return result;
  };
}

/** A configured pipeline that the database has never heard of must alert like one that never ran. */
function unregistered(pipeline: Pipeline): Observed {
  return {
    labels: labelsOf(pipeline),
    bucket: pipeline.bucket,
    storeType: pipeline.storeType ?? null,
    confirm: pipeline.confirm,
    mode: pipeline.mode,
    maxInterval: pipeline.maxInterval,
    healthy: false,
    problems: [diagnoseUnregistered(pipeline.name).problem],
    gapTotals: [],
    runTotals: [],
  };
}

async function observe(db: Database) {
  await requireSchema(db);
  const signals = await readPipelineSignals(db);
  const registered: Observed[] = (await readHealth(db)).flatMap((health) =>
    signals.filter(({ labels }) => labels.pipeline === health.pipeline).map((more) => ({ ...health, ...more })),
  );
  return { registered, streams: await readStreamHealth(db), ...(await readSharedSignals(db)) };
}

/** Any failed query is thrown, so that the scrape fails and no zero stands in for what could not be read. */
export function metricsRoute({ db, config, only }: { db: Database; config: Config; only: string | undefined }) {
  const closedGaps = sparingly(() => readSnapshot(db, STATEMENT_TIMEOUT_MS, countClosedGaps));
  return async (): Promise<Answer> => {
    const { registered, ...rest } = await readSnapshot(db, STATEMENT_TIMEOUT_MS, observe);
    const closed = await closedGaps();
    const missing = config.pipelines.filter(({ name }) => !registered.some(({ labels }) => labels.pipeline === name));
    const pipelines = [...registered, ...missing.map(unregistered)].filter(
      ({ labels }) => labels.pipeline === (only ?? labels.pipeline),
    );
    // The one way to give prom-client a histogram that was counted elsewhere.
    const registry = AggregatorRegistry.aggregate([metricFamilies({ pipelines, closed, ...rest })]);
    return { status: 200, body: await registry.metrics(), headers: { 'content-type': registry.contentType } };
  };
}
