import { onePipeline } from '../lib/config/load.js';
import { pipelineNamed } from '../lib/config/patterns.js';
import type { Config, Pipeline } from '../lib/config/pipeline.js';
import { rate as rateValue } from '../lib/config/values.js';
import { type Backfill, cancelBackfill, findBackfill } from '../lib/db/backfills.js';
import { type Database, withDatabase } from '../lib/db/database.js';
import { ensureSchema } from '../lib/db/migrations.js';
import { findPipeline } from '../lib/db/pipelines.js';
import { readRun } from '../lib/db/runs.js';
import { currentBrake } from '../lib/engine/gate.js';
import { type Bounds, boundsOf, type Job, poolSize } from '../lib/engine/job.js';
import { type Opening, withJob } from '../lib/engine/open-job.js';
import { requireMatch } from '../lib/engine/table/examine.js';
import { type Pull, pullFor } from '../lib/feed/watermark.js';
import type { Write } from '../lib/model/types.js';
import { readManifest } from '../lib/store/inventory/manifest.js';
import { formatDuration } from '../lib/support/duration.js';
import { Failure, UsageError } from '../lib/support/errors.js';
import { describeProblem } from '../lib/support/problem-text.js';
import { count, grouped } from '../lib/support/text.js';
import { type BackfillRun, startBackfill } from '../lib/tasks/backfill/backfill.js';
import { type BackfillPlan, type Preview, planBackfill, previewBackfill } from '../lib/tasks/backfill/plan.js';
import { openSink } from '../lib/transports/destinations.js';
import { type KeySource, namedKeys, refuseUnusable, unusableLines } from './backfill-keys.js';
import { type Options, PROGRESS_EVERY_MS, previewAsJson, previewLines, sendAndReport } from './backfill-report.js';
import { confirm } from './cli/confirm.js';
import { commandFormat, configOf, operatorOf, stopSignal, wholeNumber } from './cli/context.js';
import { spanOf } from './cli/filters.js';
import { jsonArray, printNote, printResult, streamLines } from './cli/output.js';
import { clearProgress, withProgress } from './cli/progress.js';

async function inventoryOf(location: string, { store }: Job): Promise<KeySource> {
  const inventory = await readManifest(store, location);
  const keys = `from the inventory ${location}, in ${count(inventory.files.length, 'file')}`;
  return { source: { type: 'inventory', ...inventory }, keys };
}

/**
 * Counts what the backfill would send. A dry run also prints it as it goes: bare keys, which `--keys-from` reads, or
 * writes as JSON.
 */
async function scan(options: Options, job: Job, plan: BackfillPlan): Promise<Preview> {
  let status = { text: 'counting' };
  const array = options.dryRun && options.json ? jsonArray('{"writes": [') : undefined;
  const asJson = ({ key, versionId, kind, writtenAt }: Write) => ({
    key,
    versionId,
    kind,
    writtenAt: new Date(writtenAt),
  });
  const counting = previewBackfill(job, plan, async (due, { listed, toSend }) => {
    if (options.dryRun && due.length > 0) {
      clearProgress();
      await (array ? array.add(due.map(asJson)) : streamLines([...new Set(due.map(({ key }) => key))]));
    }
    status = { text: `counting: ${count(listed, 'write')} seen, ${grouped(toSend)} to send` };
  });
  const preview = await withProgress(() => status, counting, PROGRESS_EVERY_MS);
  await array?.end(`], ${JSON.stringify(previewAsJson(job, plan, preview)).slice(1)}`);
  return preview;
}

async function confirmSending(options: Options, job: Job, { toSend }: Preview): Promise<void> {
  const brake = (await findPipeline(job.db, job.pipeline)) && (await currentBrake(job));
  if (brake) throw new Failure(`nothing was sent, because ${describeProblem(brake.problem, commandFormat(options))}`);
  await confirm(options, `Send ${count(toSend, 'event')}?`, 'nothing was sent', job.signal);
}

/**
 * Previews a new backfill, asks for confirmation, and runs it. Until the user confirms, nothing is stored except events
 * read from the feed.
 */
export async function start(
  options: Options,
  db: Database,
  pipeline: Pipeline,
  { rate, bounds, pull }: { rate: number | undefined; bounds: Omit<Opening, 'register'>; pull?: Pull | undefined },
): Promise<void> {
  const operator = operatorOf(options);
  const given = await namedKeys(options, pipeline.bucket);
  const sink = options.dryRun && !pipeline.sink ? undefined : await openSink(pipeline);
  await withJob(db, pipeline, { ...bounds, register: false }, async (previewJob) => {
    const { source, keys } = options.inventory === undefined ? given : await inventoryOf(options.inventory, previewJob);
    const span = spanOf(options, previewJob.store.http.clock.now());
    const plan = await planBackfill(
      previewJob,
      {
        ...span,
        prefix: options.prefix,
        source,
        datesOnly: options.datesOnly ?? false,
        force: options.force ?? false,
        rate,
      },
      pull,
    );
    const preview = await scan(options, previewJob, plan);
    const destination = sink?.destination ?? 'none is configured';
    for (const line of previewLines(options, previewJob, plan, preview, { destination, keys })) printNote(line);
    for (const line of unusableLines(options, preview)) printNote(line);
    const more = previewAsJson(previewJob, plan, preview);

    if (sink && !options.dryRun && preview.toSend > 0) {
      await confirmSending(options, previewJob, preview);
      await withJob(db, pipeline, { ...bounds, register: true }, async (job) => {
        const run = await startBackfill(job, plan, preview, operator);
        await sendAndReport(options, job, run, { more });
      });
    } else if (!options.dryRun) {
      const result = { ...more, runId: null, state: 'succeeded', sent: 0, error: null };
      printResult(options, result, [`${pipeline.name}: nothing to send`]);
    }
    refuseUnusable(options, source, preview);
  }).finally(() => sink?.close());
}

function rateOf({ rate }: Options): number | undefined {
  const { success, data } = rateValue.optional().safeParse(rate);
  if (!success) throw new UsageError(`--rate is ${JSON.stringify(rate)}: expected events a second, such as 50 or 0.5`);
  return data;
}

async function unfinished(db: Database, options: Options, flag: 'resume' | 'cancel'): Promise<Backfill> {
  const id = wholeNumber(options[flag] ?? '', `--${flag}`);
  const found = await findBackfill(db, id);
  if (!found || found.pipeline !== (options.pipeline ?? found.pipeline)) {
    const where = options.pipeline ? `pipeline ${options.pipeline}` : 'this database';
    throw new UsageError(`${where} has no backfill ${id}: "bucket-reconciler status" lists the unfinished ones`);
  }
  if (found.state !== 'running')
    throw new UsageError(`backfill ${id} has ended (${found.state}): there is nothing to ${flag}`);
  return found;
}

async function cancel(options: Options, db: Database): Promise<void> {
  const found = await unfinished(db, options, 'cancel');
  const { id, pipeline, sent } = found;
  const unsent = await cancelBackfill(db, found, operatorOf(options));
  printResult(options, { pipeline, runId: id, state: 'cancelled', sent }, [
    `${pipeline}: backfill ${id} is cancelled, with ${count(sent, 'event')} sent and ${count(unsent, 'unsent gap')} deleted`,
  ]);
}

async function resume(
  options: Options,
  db: Database,
  config: Config,
  { rate, bounds }: { rate: number | undefined; bounds: Bounds },
): Promise<void> {
  const { id, alive, pipeline: name } = await unfinished(db, options, 'resume');
  const pipeline = pipelineNamed(config.pipelines, name);
  if (!pipeline) throw new UsageError(`backfill ${id} is of pipeline ${name}: run this with that pipeline's settings`);
  if (alive)
    printNote(
      `Another process has backfill ${id}. If it has died, this one takes over within ${formatDuration(pipeline.lease)}.`,
    );
  // Open the sink once, so that wrong settings are refused before any work starts.
  (await openSink(pipeline)).close();
  await withJob(db, pipeline, { ...bounds, register: true }, async (job) => {
    const run = await readRun<BackfillRun['plan']>(db, id);
    if (!run.plan.force) await requireMatch(job);
    await sendAndReport(options, job, run, { rate });
  });
}

export default async function backfill(options: Options): Promise<void> {
  // Reject an invalid time before connecting to anything. The times are parsed again later, against the store's clock.
  spanOf(options);
  const rate = rateOf(options);
  if (options.keyColumn !== undefined && options.keysFrom === undefined)
    throw new UsageError('--key-column applies only to --keys-from: give the file, or leave it out');
  if (options.keysEncoded && options.keysFrom === undefined && options.key === undefined)
    throw new UsageError('--keys-encoded applies only to --keys-from and --key: give one, or leave it out');
  if (options.datesOnly && options.from === undefined)
    throw new UsageError('--dates-only lists the dates of a window: give its start with --from');
  const config = await configOf(options);
  const fresh = options.resume === undefined && options.cancel === undefined ? onePipeline(config) : undefined;
  const bounds = boundsOf(config.pipelines, stopSignal());
  const act = async (db: Database) => {
    await ensureSchema(db, config, options.dryRun);
    const pull = options.dryRun ? undefined : pullFor(db, config, bounds);
    if (fresh) await start(options, db, fresh, { rate, pull, bounds: { ...bounds, configured: config.configured } });
    else await (options.cancel === undefined ? resume(options, db, config, { rate, bounds }) : cancel(options, db));
  };
  await withDatabase(config, act, { size: poolSize(config.pipelines), signal: bounds.signal });
}
