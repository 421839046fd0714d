import { isChosen, meansSeveral } from '../lib/config/choose.js';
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
import { LISTING, type WriteSource } from '../lib/engine/sources.js';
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
import { jointPreviewLines, type Options, type Previewed, previewAsJson, previewLines } from './backfill-preview.js';
import { send } from './backfill-send.js';
import { confirm } from './cli/confirm.js';
import { actedOnInStore, commandFormat, configWithSink, operatorOf, stopSignal, wholeNumber } from './cli/context.js';
import { spanOf } from './cli/filters.js';
import { jsonArray, printError, printLines, printNote, printResult, streamLines } from './cli/output.js';
import { clearProgress, PROGRESS_EVERY_MS, withProgress } from './cli/progress.js';

async function inventoryOf(location: string, { store }: Job): Promise<KeySource> {
  const inventory = await readManifest(store, location);
  const keys = `from the inventory ${location}, in ${count(inventory.files.length, 'file')}`;
  return { source: { type: 'inventory', ...inventory }, keys };
}

interface Setting {
  rate: number | undefined;
  bounds: Omit<Opening, 'register'>;
  pull?: Pull | undefined;
}

/** Opening the sink also refuses wrong settings before any work starts. */
async function destinationOf({ dryRun }: Options, pipeline: Pipeline): Promise<string> {
  if (dryRun && !pipeline.sink) return 'none is configured';
  const sink = await openSink(pipeline);
  sink.close();
  return sink.destination;
}

function planOf(options: Options, job: Job, source: WriteSource, now: number, { rate, pull }: Setting) {
  const { prefix, datesOnly = false, force = false } = options;
  return planBackfill(job, { ...spanOf(options, now), prefix, source, datesOnly, force, rate }, pull);
}

/**
 * Counts what the backfill would send. A dry run also prints it as it goes: keys, which `--keys-from` reads, or writes as
 * JSON. Among several pipelines, each key follows its bucket's `location`, and JSON has only the counts.
 */
async function scan(options: Options, job: Job, plan: BackfillPlan, location = ''): Promise<Preview> {
  const listsWrites = options.dryRun && !(options.json && location);
  let status = { text: 'counting' };
  const array = listsWrites && options.json ? jsonArray('{"writes": [') : undefined;
  const asJson = ({ key, versionId, kind, writtenAt }: Write) => ({
    key,
    versionId,
    kind,
    writtenAt: new Date(writtenAt),
  });
  const counting = previewBackfill(job, plan, async (due, { listed, toSend }) => {
    if (listsWrites && due.length > 0) {
      clearProgress();
      await (array ? array.add(due.map(asJson)) : streamLines([...new Set(due.map(({ key }) => location + key))]));
    }
    status = { text: `counting: ${count(listed, 'write')} seen, ${grouped(toSend)} to send` };
  });
  const preview = await withProgress(() => status, counting, PROGRESS_EVERY_MS);
  await array?.end(`], ${JSON.stringify(previewAsJson(job, plan, preview)).slice(1)}`);
  return preview;
}

async function refuseIfBraked(options: Options, job: Job): Promise<void> {
  const brake = (await findPipeline(job.db, job.pipeline)) && (await currentBrake(job));
  if (brake) throw new Failure(`nothing was sent, because ${describeProblem(brake.problem, commandFormat(options))}`);
}

const askToSend = (options: Options, events: number, signal: AbortSignal) =>
  confirm(options, `Send ${count(events, 'event')}?`, 'nothing was sent', signal);

const NOTHING_SENT = { runId: null, state: 'succeeded', sent: 0, error: null };

/**
 * Previews a new backfill, asks for confirmation, and runs it. Until the user confirms, nothing is stored except events
 * read from the feed.
 */
export async function start(options: Options, db: Database, pipeline: Pipeline, setting: Setting): Promise<void> {
  const operator = operatorOf(options);
  const given = await namedKeys(options, pipeline.bucket);
  const destination = await destinationOf(options, pipeline);
  await withJob(db, pipeline, { ...setting.bounds, register: false }, async (previewJob) => {
    const { source, keys } = options.inventory === undefined ? given : await inventoryOf(options.inventory, previewJob);
    const plan = await planOf(options, previewJob, source, previewJob.store.http.clock.now(), setting);
    const preview = await scan(options, previewJob, plan);
    for (const line of previewLines(options, previewJob, plan, preview, { destination, keys })) printNote(line);
    for (const line of unusableLines(options, preview)) printNote(line);
    const more = previewAsJson(previewJob, plan, preview);

    if (!options.dryRun && preview.toSend > 0) {
      await refuseIfBraked(options, previewJob);
      await askToSend(options, preview.toSend, previewJob.signal);
      await withJob(db, pipeline, { ...setting.bounds, register: true }, async (job) => {
        const { result, lines } = await send(options, job, await startBackfill(job, plan, preview, operator));
        printResult(options, { ...more, ...result }, lines);
      });
    } else if (!options.dryRun)
      printResult(options, { ...more, ...NOTHING_SENT }, [`${pipeline.name}: nothing to send`]);
    refuseUnusable(options, source, preview);
  });
}

/** The same for several pipelines, with one preview and one question. A pipeline that fails does not stop the others. */
async function startSeveral(options: Options, db: Database, pipelines: Pipeline[], setting: Setting): Promise<void> {
  if ((options.key ?? options.keysFrom ?? options.inventory) !== undefined)
    throw new UsageError('a list of keys and an inventory are of one bucket: name one pipeline with --pipeline');
  const operator = operatorOf(options);
  const { signal } = setting.bounds;
  const results = new Map<Pipeline, object>();
  async function attempt(pipeline: Pipeline, register: boolean, work: (job: Job) => Promise<object>): Promise<void> {
    const result = await withJob(db, pipeline, { ...setting.bounds, register }, work).catch((error) => {
      if (!(error instanceof Failure) || signal.aborted) throw error;
      clearProgress();
      printError(`${pipeline.name}: ${error.message}`);
      process.exitCode = 1;
      return { state: 'failed', error: error.message };
    });
    results.set(pipeline, {
      pipeline: pipeline.name,
      ...(!options.dryRun && NOTHING_SENT),
      ...results.get(pipeline),
      ...result,
    });
  }

  const previews: Previewed[] = [];
  // Every pipeline gets the same window, however long the previews take.
  let now: number | undefined;
  for (const pipeline of pipelines) {
    await attempt(pipeline, false, async (job) => {
      now ??= job.store.http.clock.now();
      const destination = await destinationOf(options, pipeline);
      const plan = await planOf(options, job, LISTING, now, setting);
      const preview = await scan(options, job, plan, `s3://${pipeline.bucket}/`);
      results.set(pipeline, previewAsJson(job, plan, preview));
      if (!options.dryRun && preview.toSend > 0) await refuseIfBraked(options, job);
      previews.push({ job, plan, preview, destination });
      return {};
    });
  }
  for (const line of jointPreviewLines(options, previews)) printNote(line);

  const due = options.dryRun ? [] : previews.filter(({ preview }) => preview.toSend > 0);
  const events = due.reduce((total, { preview }) => total + preview.toSend, 0);
  if (due.length > 0) await askToSend(options, events, signal);
  for (const [place, { job: previewJob, plan, preview }] of due.entries()) {
    if (signal.aborted)
      throw new Failure(`stopped before ${count(due.length - place, 'pipeline')} had started: run it again`);
    await attempt(previewJob.pipeline, true, async (job) => {
      const { result, lines } = await send(options, job, await startBackfill(job, plan, preview, operator));
      if (!options.json) printLines(lines);
      return result;
    });
  }
  const idle = previews.length < pipelines.length ? 'nothing was sent' : 'nothing to send';
  printResult(options, { pipelines: [...results.values()] }, due.length > 0 || options.dryRun ? [] : [idle]);
}

function rateOf({ rate }: Options): number | undefined {
  const { success, data } = rateValue.optional().safeParse(rate);
  if (!success) throw new UsageError(`--rate is ${JSON.stringify(rate)}: expected events a second, such as 50 or 0.5`);
  return data;
}

async function unfinished(db: Database, options: Options, flag: 'resume' | 'cancel'): Promise<Backfill> {
  const id = wholeNumber(options[flag] ?? '', `--${flag}`);
  const found = await findBackfill(db, id);
  if (!found || !isChosen(options.pipeline, found.pipeline)) {
    const where = options.pipeline ? `pipeline ${options.pipeline.join(' or ')}` : 'this database';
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
  await destinationOf(options, pipeline);
  await withJob(db, pipeline, { ...bounds, register: true }, async (job) => {
    const run = await readRun<BackfillRun['plan']>(db, id);
    if (!run.plan.force) await requireMatch(job);
    const { result, lines } = await send(options, job, run, rate);
    printResult(options, result, lines);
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
  const config = await configWithSink(options);
  const fresh = options.resume === undefined && options.cancel === undefined ? await actedOnInStore(config) : undefined;
  const bounds = boundsOf(config.pipelines, stopSignal());
  const act = async (db: Database) => {
    await ensureSchema(db, config, options.dryRun);
    const pull = options.dryRun ? undefined : pullFor(db, config, bounds);
    const setting = { rate, pull, bounds: { ...bounds, configured: config.configured } };
    if (fresh)
      await (meansSeveral(config.chosen)
        ? startSeveral(options, db, fresh, setting)
        : start(options, db, fresh[0] as Pipeline, setting));
    else await (options.cancel === undefined ? resume(options, db, config, { rate, bounds }) : cancel(options, db));
  };
  await withDatabase(config, act, { size: poolSize(config.pipelines), signal: bounds.signal });
}
