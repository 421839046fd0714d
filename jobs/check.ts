import pLimit from 'p-limit';
import { allPipelines } from '../lib/config/load.js';
import { bucketsOf } from '../lib/config/patterns.js';
import type { Config, Pipeline } from '../lib/config/pipeline.js';
import { ApplicationTable } from '../lib/db/application-table.js';
import { type Bounds, boundsOf } from '../lib/engine/job.js';
import { noRows } from '../lib/engine/table/examine.js';
import { judgeFit } from '../lib/engine/table/fit.js';
import type { RowSource } from '../lib/model/rows.js';
import { listMembers } from '../lib/pipelines/discover.js';
import { CHECK_FAILED, Failure, Stopped, UsageError } from '../lib/support/errors.js';
import { count, grouped } from '../lib/support/text.js';
import { inputName } from '../lib/support/text-file.js';
import { findOrphans } from '../lib/tasks/check/orphans.js';
import { type Subject, withSubject } from '../lib/tasks/check/subject.js';
import { findUnprocessed } from '../lib/tasks/check/unprocessed.js';
import { CheckReport, type Options } from './check-report.js';
import { configOf, stopSignal } from './cli/context.js';
import { spanOf } from './cli/filters.js';
import { printNote } from './cli/output.js';
import { clearProgress, PROGRESS_EVERY_MS, withProgress } from './cli/progress.js';

const BUCKETS_AT_ONCE = 4;

type RowsOf = (pipeline: Pipeline, signal: AbortSignal) => RowSource;

function queryOf(pipeline: Pipeline, signal: AbortSignal): RowSource {
  if (pipeline.table) return new ApplicationTable(pipeline, pipeline.table, signal);
  throw new UsageError(
    `nothing says which uploads were processed: give --query 'select object_key as key, etag from documents', ` +
      'set RECONCILER_FEED_QUERY, or give an export with --rows',
  );
}

async function exportOf(
  { rows = '', keyColumn, keysEncoded }: Options,
  pipelines: Pipeline[],
  signal: AbortSignal,
): Promise<RowsOf> {
  const { readRowFile } = await import('../lib/engine/table/row-file.js');
  const buckets = pipelines.map(({ bucket }) => bucket);
  const file = await readRowFile(rows, buckets, { column: keyColumn, encoded: keysEncoded }, signal);
  const details = [...file.details].join(', ').replace('versionId', 'version_id');
  clearProgress();
  printNote(
    `${count(file.count, 'row')} from ${inputName(rows)}, read as ${file.form}${details && `, with ${details}`}`,
  );
  return ({ bucket }) => file.of(bucket);
}

async function checkAll(options: Options, config: Config, bounds: Bounds, report: CheckReport): Promise<void> {
  const pipelines = await listMembers(allPipelines(config), bounds);
  if (pipelines.length === 0)
    throw new UsageError(
      `the access key sees no bucket that fits ${config.pipelines.map(bucketsOf).join(' or ')}: check both`,
    );
  const rowsOf = options.rows === undefined ? queryOf : await exportOf(options, pipelines, bounds.signal);
  const limit = pLimit(BUCKETS_AT_ONCE);

  /** Runs `work` for each pipeline. A failure in one bucket is recorded, and does not stop the others. */
  function forEach(some: Pipeline[], work: (subject: Subject) => Promise<void>) {
    return limit.map(some, (pipeline) =>
      withSubject(pipeline, { prefix: options.prefix, rows: (signal) => rowsOf(pipeline, signal) }, bounds, work).catch(
        (error) =>
          error instanceof Failure && !(error instanceof Stopped)
            ? report.fail(pipeline, error)
            : Promise.reject(error),
      ),
    );
  }

  const fitting = new Set<unknown>();
  const untested = new Map<Pipeline, string>();
  await forEach(pipelines, async ({ pipeline, rows, store, prefix }) => {
    const fit = await judgeFit(rows, store, prefix, { seeksOrphans: options.orphans });
    if (fit.state === 'wrong') throw new UsageError(fit.why);
    if (fit.state === 'fits') fitting.add(pipeline.pattern ?? pipeline);
    else if (fit.hasObjects) untested.set(pipeline, noRows(rows.name, store.bucket));
    else if (options.orphans && (await rows.sample(1, 'first')).length > 0)
      untested.set(
        pipeline,
        `none of the rows is an object, and s3://${store.bucket}/${prefix} is empty: check the bucket and the store`,
      );
  });
  // A bucket with no matching row suggests a wrong query, so it fails. But if the query fits another bucket of the same
  // pattern, the rows are really missing, and the check goes on.
  for (const [pipeline, why] of untested)
    if (!fitting.has(pipeline.pattern)) report.fail(pipeline, new UsageError(why));

  await forEach(
    pipelines.filter((pipeline) => !report.hasFailed(pipeline)),
    async (subject) => {
      const span = spanOf(options, subject.store.http.clock.now());
      const own = report.open(subject, span);
      own.close(
        options.orphans ? await findOrphans(subject, span, own.add) : await findUnprocessed(subject, span, own.add),
      );
    },
  );
  await report.end(pipelines);
}

export default async function check(given: Options): Promise<void> {
  // Reject an invalid time before connecting to anything. The times are parsed again later, against the store's clock.
  spanOf(given);
  if (given.rows === undefined && (given.keyColumn !== undefined || given.keysEncoded))
    throw new UsageError('--key-column and --keys-encoded apply only to --rows: give the file, or leave them out');
  // Turn --query into a setting, so that the suggested next commands include it.
  const options =
    given.query === undefined ? given : { ...given, set: [...(given.set ?? []), `feedQuery=${given.query}`] };
  // This command uses no ledger, so --query overrides whichever feed is configured.
  const config = await configOf(options, { feed: given.query === undefined ? undefined : 'table' });
  const bounds = boundsOf(config.pipelines, stopSignal());
  const report = new CheckReport(options);
  const status = () => ({
    text: `checking: ${count(bounds.meter.listed, 'write')} listed, ${grouped(report.found)} found`,
  });
  await withProgress(status, checkAll(options, config, bounds, report), PROGRESS_EVERY_MS);
  process.exitCode = report.failureCode ?? (report.found > 0 ? CHECK_FAILED : 0);
}
