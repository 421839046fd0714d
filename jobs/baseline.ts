import { allPipelines } from '../lib/config/load.js';
import type { Config } from '../lib/config/pipeline.js';
import { ensureSchema } from '../lib/db/migrations.js';
import { withJob } from '../lib/engine/open-job.js';
import type { Period } from '../lib/model/window.js';
import { listMembers } from '../lib/pipelines/discover.js';
import { StoreError } from '../lib/store/store-error.js';
import { UsageError } from '../lib/support/errors.js';
import { count, formatTime, grouped } from '../lib/support/text.js';
import { type Adoption, baseline as adoptOlder, assumeDelivered, previewAssumption } from '../lib/tasks/baseline.js';
import { confirm } from './cli/confirm.js';
import {
  actedOnInStore,
  type CommonOptions,
  configOf,
  type OperatorOptions,
  operatorOf,
  stopSignal,
} from './cli/context.js';
import { type SpanOptions, spanOf } from './cli/filters.js';
import { printError, printNote, printResult } from './cli/output.js';
import { clearProgress, withEngine } from './cli/progress.js';

type Options = CommonOptions & OperatorOptions & SpanOptions & { yes?: boolean };

function assumedSpan(options: Options): Period | undefined {
  const { from, to } = spanOf(options);
  if (from === undefined && to === undefined) return undefined;
  if (from === undefined || to === undefined || options.reason === undefined) {
    throw new UsageError('to take a span as delivered, give all of --from, --to and --reason');
  }
  return { from, to };
}

/** Shows what would be taken as delivered, asks, and does it. Nothing is stored before the answer. */
async function assume(options: Options, config: Config, span: Period): Promise<void> {
  const pipelines = await actedOnInStore(config);
  const operator = operatorOf(options);
  const during = `${formatTime(span.from)} to ${formatTime(span.to)} UTC`;
  const results = await withEngine(config, stopSignal(), async (db, bounds) => {
    await ensureSchema(db, config);
    let writes = 0;
    for (const pipeline of pipelines) {
      const preview = await withJob(db, pipeline, { ...bounds, register: false }, (job) =>
        previewAssumption(job, span),
      );
      writes += preview.adopted;
      clearProgress();
      const lines = [
        `${pipeline.name}: take a span as delivered`,
        `  window     ${during}`,
        `  found      ${count(preview.adopted, 'write')} with no event in the ledger, of ${grouped(preview.listed)} listed`,
        ...preview.sampleKeys.map((key) => `             ${key}`),
        `  open gaps  ${grouped(preview.dismissed)}, which would be dismissed`,
      ];
      for (const line of lines) printNote(line);
    }
    printNote('Warning: none of these will be sent, also not those whose notification really was lost.');
    await confirm(options, `Take ${count(writes, 'write')} as delivered?`, 'nothing was changed', bounds.signal);
    const opening = { ...bounds, register: true, configured: config.configured };
    const adoptions = [];
    for (const pipeline of pipelines)
      adoptions.push({
        pipeline: pipeline.name,
        ...(await withJob(db, pipeline, opening, (job) => assumeDelivered(job, span, operator))),
      });
    return adoptions;
  });
  const lines = results.map(
    ({ pipeline, adopted, dismissed }) =>
      `${pipeline}: took ${count(adopted, 'write')} from ${during} as delivered, and dismissed ${count(dismissed, 'open gap')}`,
  );
  printResult(options, { pipelines: results }, lines);
}

async function adopt(options: Options, config: Config): Promise<void> {
  const operator = operatorOf(options);
  const signal = stopSignal();
  const pipelines = await listMembers(allPipelines(config));
  const results: (Adoption & { pipeline: string })[] = [];
  await withEngine(config, signal, async (db, bounds) => {
    await ensureSchema(db, config);
    for (const pipeline of pipelines) {
      try {
        const adoption = await withJob(
          db,
          pipeline,
          { ...bounds, register: true, configured: config.configured },
          (job) => adoptOlder(job, operator),
        );
        results.push({ pipeline: pipeline.name, ...adoption });
      } catch (error) {
        // A pipeline whose store is down does not stop the others.
        if (!(error instanceof StoreError) || pipelines.length === 1) throw error;
        clearProgress();
        printError(`${pipeline.name}: ${error.message}`);
        process.exitCode = error.exitCode;
      }
    }
  });
  const lines = results.map(
    ({ pipeline, listed, adopted }) => `${pipeline}: listed ${count(listed, 'object')} and adopted ${grouped(adopted)}`,
  );
  printResult(options, { pipelines: results }, lines);
}

export default async function baseline(options: Options): Promise<void> {
  const span = assumedSpan(options);
  const config = await configOf(options);
  await (span ? assume(options, config, span) : adopt(options, config));
}
