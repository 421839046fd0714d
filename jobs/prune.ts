import { chooseNames, meansSeveral } from '../lib/config/choose.js';
import { allPipelines } from '../lib/config/load.js';
import { membersAmong } from '../lib/config/patterns.js';
import type { Config } from '../lib/config/pipeline.js';
import { databaseNow } from '../lib/db/database.js';
import { ensureSchema } from '../lib/db/migrations.js';
import { liveMembers } from '../lib/db/patterns.js';
import { findPipeline, registeredNames } from '../lib/db/pipelines.js';
import { type Deleting, pruneShared } from '../lib/db/retention.js';
import type { Bounds } from '../lib/engine/job.js';
import { withJob } from '../lib/engine/open-job.js';
import { describeError, Failure, UsageError } from '../lib/support/errors.js';
import { count } from '../lib/support/text.js';
import { forgetPipeline, prunePipeline, requireRetired } from '../lib/tasks/prune.js';
import { type CommonOptions, configOf, type OperatorOptions, operatorOf, resultOf, stopSignal } from './cli/context.js';
import { printError, printResult } from './cli/output.js';
import { clearProgress, withEngine } from './cli/progress.js';

type Options = CommonOptions & OperatorOptions & { dryRun?: boolean; forget?: boolean };

const NOUNS = {
  ledgerRows: 'ledger row',
  gaps: 'gap',
  runs: 'run',
  checkResults: 'check result',
  operatorActions: 'operator action',
  quarantined: 'quarantined message',
  leases: 'expired lease',
};

function line(subject: string, { dryRun }: Deleting, deleted: Partial<Record<keyof typeof NOUNS, number>>): string {
  const parts = Object.entries(deleted).flatMap(([name, amount]) =>
    amount > 0 ? count(amount, NOUNS[name as keyof typeof NOUNS]) : [],
  );
  return `${subject}: ${dryRun ? 'would delete' : 'deleted'} ${parts.join(', ') || 'nothing'}`;
}

function throwIfStopped({ signal }: Deleting): void {
  if (signal.aborted) throw new Failure('stopped by a signal: run it again to delete the rest');
}

async function forget(options: Options, config: Config, deleting: Deleting): Promise<void> {
  const { pipeline, reason } = options;
  const { dryRun } = deleting;
  if (pipeline === undefined || (reason === undefined && !dryRun))
    throw new UsageError('to forget a pipeline, give --pipeline and --reason');
  const names = meansSeveral(pipeline)
    ? chooseNames(pipeline, [...(await registeredNames(deleting.db))].sort())
    : pipeline;
  // Nothing is deleted unless all of them can be forgotten.
  if (names.length > 1 && !dryRun) for (const name of names) await requireRetired(deleting, config, name);
  const results = [];
  const lines = [];
  for (const name of names) {
    const deleted = await forgetPipeline(deleting, config, name, operatorOf(options));
    throwIfStopped(deleting);
    results.push({ dryRun, pipeline: name, ...deleted });
    lines.push(line(`${name} ${dryRun ? 'would be' : 'is'} forgotten`, deleting, deleted));
  }
  clearProgress();
  printResult(options, resultOf(options, results), lines);
}

/** A pipeline whose store is down does not stop the others. */
async function trim(options: Options, config: Config, deleting: Deleting, bounds: Bounds): Promise<void> {
  const { db, dryRun } = deleting;
  const pipelines: object[] = [];
  const lines: string[] = [];
  const live = (await liveMembers(db, allPipelines(config))).map(({ bucket }) => bucket);
  for (const pipeline of membersAmong(config.pipelines, live)) {
    try {
      const deleted = (await findPipeline(db, pipeline))
        ? await withJob(db, pipeline, { ...bounds, register: false }, (job) => prunePipeline(job, config, dryRun))
        : { ledgerRows: 0, gaps: 0, runs: 0, checkResults: 0, operatorActions: 0 };
      pipelines.push({ pipeline: pipeline.name, error: null, ...deleted });
      lines.push(line(pipeline.name, deleting, deleted));
    } catch (error) {
      pipelines.push({ pipeline: pipeline.name, error: describeError(error) });
      clearProgress();
      printError(`${pipeline.name}: ${describeError(error)}`);
      process.exitCode = error instanceof Failure ? error.exitCode : 1;
    }
    throwIfStopped(deleting);
  }
  const before = (await databaseNow(db)) - config.keepEvidence;
  const shared = (options.pipeline?.includes('*') ?? true) ? await pruneShared(deleting, before) : null;
  if (shared) lines.push(line('shared records', deleting, shared));
  clearProgress();
  printResult(options, { dryRun, pipelines, shared }, lines);
}

export default async function prune(options: Options): Promise<void> {
  // The pipeline to forget is no longer configured, so --pipeline must not be looked up in the configuration.
  const config = await configOf(options.forget ? { ...options, pipeline: undefined } : options);
  const dryRun = options.dryRun ?? false;
  const signal = stopSignal();
  await withEngine(config, signal, async (db, bounds) => {
    await ensureSchema(db, config, dryRun);
    const deleting = { db, dryRun, signal };
    if (options.forget) await forget(options, config, deleting);
    else await trim(options, config, deleting, bounds);
  });
}
