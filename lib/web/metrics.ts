import { AggregatorRegistry } from 'prom-client';
import { isChosen } from '../config/choose.js';
import { bucketsOf, entryNamed, isPattern } from '../config/patterns.js';
import { type Config, type Configured, labelsOf } from '../config/pipeline.js';
import { type Database, readSnapshot } from '../db/database.js';
import { requireSchema } from '../db/migrations.js';
import {
  type ClosedGaps,
  countClosedGaps,
  type GapTotal,
  type PipelineHealth,
  type PipelineSignals,
  readHealth,
  readPipelineSignals,
  readSharedSignals,
  type SharedSignals,
} from '../db/reports/health.js';
import { readStreamHealth, type StreamHealth } from '../db/stream-checkpoints.js';
import { CLOSED } from '../model/gap-states.js';
import { diagnoseUnregistered } from '../status/problems.js';
import type { Answer } from '../support/http-server.js';
import { metricsAnswer } from '../support/http-server.js';

/** A pipeline that is only configured has no measurements. */
type Observed = Partial<Omit<PipelineHealth, 'drill'> & PipelineSignals> &
  Pick<PipelineHealth, 'bucket' | 'confirm' | 'mode' | 'maxInterval' | 'healthy' | 'problems'> &
  Pick<PipelineSignals, 'labels' | 'gapTotals' | 'runTotals'>;

interface Snapshot extends SharedSignals {
  pipelines: Observed[];
  closed: ClosedGaps[];
  streams: StreamHealth[];
}

type Sample = { value: number; labels?: object; metricName?: string };
/** Null leaves the series out. */
type Reading = number | null | Sample[];
type Kind = 'gauge' | 'counter' | 'histogram';

/** These problems are exported as 0 when absent. A problem that is not in this list is still exported while present. */
const PROBLEMS = [
  'never_run',
  'held',
  'watermark_late',
  'gaps_exhausted',
  'gaps_unfinished',
  'full_run_overdue',
  'full_run_failing',
  'removals_unchecked',
  'buckets_unlisted',
  'dates_mismatch',
  'sink_mismatch',
  'settings_mismatch',
  'feed_stalled',
  'events_unsent',
  'ledger_unfed',
  'rule_missing',
  'filter_mismatch',
  'query_mismatch',
  'target_ambiguous',
  'removals_undecided',
  'replicas_undecided',
  'correction_failing',
];
const RUN_KINDS = ['window', 'full', 'backfill'];
const RUN_RESULTS = ['succeeded', 'failed', 'cancelled'];
const NEVER = Number.POSITIVE_INFINITY;

const seconds = (ms: number | null | undefined) => (typeof ms === 'number' ? ms / 1000 : null);
const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
const gapsIn = (totals: GapTotal[]) => sum(totals.map(({ gaps }) => gaps));

/** Only a scheduled run's exact latencies say how well the schedule works. */
const exact = ({ gapTotals }: Observed, origins = ['scheduled']) =>
  gapTotals.filter(({ origin, latency_is_bound }) => origins.includes(origin) && !latency_is_bound);
const breaches = ({ gapTotals }: Observed) => gapTotals.filter(({ breached }) => breached);

function gapsFound(pipeline: Observed): Sample[] {
  const from = (wanted: string) => gapsIn(pipeline.gapTotals.filter(({ origin }) => origin === wanted));
  return [
    { labels: { finding: 'exact' }, value: gapsIn(exact(pipeline)) },
    { labels: { finding: 'bound' }, value: from('scheduled') - gapsIn(exact(pipeline)) },
    { labels: { finding: 'backfill' }, value: from('backfill') },
  ];
}

function gapsByState({ openGaps, sentGaps, exhaustedGaps, labels }: Observed, closed: ClosedGaps[]): Sample[] {
  const unfinished = { open: openGaps, sent: sentGaps, exhausted: exhaustedGaps };
  const counted = (wanted: string) =>
    closed.find(({ pipeline, state }) => pipeline === labels.pipeline && state === wanted)?.gaps ?? 0;
  return [
    ...Object.entries(unfinished).map(([state, value = 0]) => ({ labels: { state }, value })),
    ...CLOSED.map((state) => ({ labels: { state }, value: counted(state) })),
  ];
}

function latencyHistogram(totals: GapTotal[], buckets: number[]): Sample[] {
  const part = (name: string, value: number, labels = {}) => ({
    metricName: `reconciler_detection_latency_seconds_${name}`,
    value,
    labels,
  });
  return [
    ...buckets.map((le) => part('bucket', gapsIn(totals.filter(({ bucket }) => (bucket ?? NEVER) <= le)), { le })),
    part('bucket', gapsIn(totals), { le: '+Inf' }),
    part('sum', sum(totals.map(({ latency_seconds }) => latency_seconds))),
    part('count', gapsIn(totals)),
  ];
}

function runResults({ runTotals }: Observed): Sample[] {
  return RUN_KINDS.flatMap((kind) =>
    RUN_RESULTS.map((result) => ({
      labels: { kind, result },
      value: runTotals.find((total) => total.kind === kind && total.result === result)?.runs ?? 0,
    })),
  );
}

/** The metrics of one kind of subject: each gets a series for every subject, under that subject's labels. */
function metricsOf<T>(subjects: T[], labelsOf: (subject: T) => object) {
  return (type: Kind, name: string, help: string, read: (subject: T) => Reading) => ({
    name: `reconciler_${name}`,
    type,
    help,
    aggregator: 'first',
    values: subjects.flatMap((subject) => {
      const reading = read(subject) ?? [];
      const samples: Sample[] = typeof reading === 'number' ? [{ value: reading }] : reading;
      return samples.map((sample) => ({ ...sample, labels: { ...labelsOf(subject), ...sample.labels } }));
    }),
  });
}

/** Every metric of the monitor, in the form that prom-client gives and takes as JSON. */
function metricFamilies({ pipelines, closed, streams, now, quarantined, latencyBuckets }: Snapshot): object[] {
  const pipeline = metricsOf(pipelines, ({ labels }) => labels);
  const stream = metricsOf(streams, (health) => ({ stream: health.stream }));
  const whole = metricsOf([quarantined], () => ({}));
  return [
    pipeline('gauge', 'pipeline_info', 'Always 1.', ({ bucket, storeType, confirm, mode }) => [
      { labels: { bucket, store_type: storeType ?? '', confirm, mode }, value: 1 },
    ]),
    pipeline('gauge', 'healthy', '1 when the pipeline has no problem.', ({ healthy }) => Number(healthy)),
    pipeline('gauge', 'problem', '1 for each reason why it is not healthy.', ({ problems }) =>
      [...new Set([...PROBLEMS, ...problems])].map((problem) => ({
        labels: { problem },
        value: Number(problems.includes(problem)),
      })),
    ),
    pipeline('gauge', 'paused', '1 while it is paused or held.', (p) => Number(typeof p.pauseReason === 'string')),
    pipeline('gauge', 'max_interval_seconds', 'The setting maxInterval.', (p) => seconds(p.maxInterval)),
    pipeline('gauge', 'watermark_age_seconds', 'Time since the end of the last window that was checked.', (p) =>
      seconds(p.watermarkAge ?? NEVER),
    ),
    pipeline('gauge', 'full_run_age_seconds', 'Time since the last complete full run began.', (p) =>
      seconds(p.fullRunAge ?? NEVER),
    ),
    pipeline('gauge', 'feed_lag_seconds', "Time since the feed's watermark, where a feed is read.", ({ feeds }) =>
      feeds?.[0] ? seconds(feeds[0].lagMs ?? NEVER) : null,
    ),
    pipeline('gauge', 'bucket_deleted', 'Only for a bucket of a pattern that was deleted: 1.', (p) =>
      p.bucketDeletedAt ? 1 : null,
    ),
    pipeline('counter', 'runs_total', 'Runs that have ended.', runResults),
    pipeline('gauge', 'gaps', 'Gaps on record.', (p) => gapsByState(p, closed)),
    pipeline('gauge', 'oldest_unfinished_gap_age_seconds', 'Time since the oldest unfinished gap was found.', (p) =>
      seconds(p.oldestUnfinishedAge ?? 0),
    ),
    pipeline('counter', 'gaps_found_total', 'Gaps found, apart from drills and announcements.', gapsFound),
    pipeline(
      'counter',
      'announcements_total',
      'Only under "feed: none" or "table": writes that were found, to be announced.',
      (p) =>
        p.feed === 'none' || p.feed === 'table'
          ? gapsIn(p.gapTotals.filter(({ origin }) => origin === 'announcement'))
          : null,
    ),
    pipeline('histogram', 'detection_latency_seconds', 'Time from a write to the finding of its gap, if exact.', (p) =>
      latencyHistogram(exact(p, ['scheduled', 'announcement']), latencyBuckets),
    ),
    pipeline('counter', 'breaches_total', 'Losses within coverage that were found later than maxInterval.', (p) =>
      gapsIn(breaches(p)),
    ),
    pipeline('gauge', 'last_breach_age_seconds', 'Time since the last breach was found.', (p) =>
      seconds(Math.min(...breaches(p).map(({ ageMs }) => ageMs))),
    ),
    pipeline('gauge', 'drill_age_seconds', 'Time since the last drill, or else since registration.', (p) =>
      seconds(p.drillAge),
    ),
    pipeline('gauge', 'drill_passed', '1 when the last drill passed.', ({ drill }) =>
      drill ? Number(drill.passed) : null,
    ),
    pipeline('gauge', 'drill_detection_seconds', "The last drill's time to find its gap.", ({ drill }) =>
      seconds(drill?.detail.detectionMs),
    ),
    whole('gauge', 'quarantined_messages', 'Messages that wait in quarantine.', (messages) => messages),
    stream('gauge', 'stream_lag_seconds', "Time since the feed's watermark.", ({ lagMs }) => seconds(lagMs)),
    stream('gauge', 'stream_retention_seconds', 'How long the stream keeps a record.', (s) => seconds(s.retentionMs)),
    stream('gauge', 'stream_last_expiry_age_seconds', 'Time since records were found to have expired unread.', (s) =>
      seconds(s.expiredAt === null ? NEVER : now - s.expiredAt),
    ),
  ];
}

/** Below Prometheus's default timeout of 10 s, so that an abandoned scrape leaves no query running. */
const STATEMENT_TIMEOUT_MS = 8000;
/** A result is cached for this many times its query's duration, which limits the load on the database. */
const REUSE_FACTOR = 100;

/** Caches a query's result. Overlapping scrapes share one query, and a failure is never cached. */
function cachedQuery<T>(query: () => Promise<T>): () => Promise<T> {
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

/** A configured pipeline that the database does not know must raise the same alert as a pipeline that never ran. */
function unregistered(pipeline: Configured): Observed {
  return {
    labels: labelsOf(pipeline),
    bucket: bucketsOf(pipeline),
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

/** A pattern counts as registered while it has a bucket. */
const belongsTo = (configured: Configured, { labels: { pipeline }, bucketDeletedAt }: Observed) =>
  isPattern(configured) ? configured.memberNamed(pipeline) && bucketDeletedAt === null : configured.name === pipeline;

/** If any query fails, the scrape fails, so that a value that could not be read is never reported as zero. */
export function metricsRoute({ db, config }: { db: Database; config: Config }) {
  const closedGaps = cachedQuery(() => readSnapshot(db, STATEMENT_TIMEOUT_MS, countClosedGaps));
  return async (): Promise<Answer> => {
    const { registered, ...rest } = await readSnapshot(db, STATEMENT_TIMEOUT_MS, observe);
    const closed = await closedGaps();
    const missing = config.pipelines.filter((each) => !registered.some((known) => belongsTo(each, known)));
    const pipelines = [...registered, ...missing.map(unregistered)].filter(
      ({ labels }) => isChosen(config.chosen, labels.pipeline) || entryNamed(config.pipelines, labels.pipeline),
    );
    // Aggregation is the only way to give prom-client a histogram that was counted elsewhere.
    const registry = AggregatorRegistry.aggregate([metricFamilies({ pipelines, closed, ...rest })]);
    return metricsAnswer(registry);
  };
}
