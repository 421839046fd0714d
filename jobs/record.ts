import { allPipelines } from '../lib/config/load.js';
import { recordFile } from '../lib/intake/record-file.js';
import { registerAll } from '../lib/intake/registry.js';
import { withDatabase } from '../lib/ledger/database.js';
import { Failure, UsageError } from '../lib/support/errors.js';
import { count } from '../lib/support/text.js';
import { type CommonOptions, configOf } from './cli/context.js';
import { printNote, printResult } from './cli/output.js';

const PROBLEMS_SHOWN = 100;

type Options = CommonOptions & { queue?: string; stream?: string; share?: string };

export default async function record(file: string | undefined, options: Options): Promise<void> {
  const { queue, stream, share } = options;
  if ([file, queue, stream].filter(Boolean).length !== 1) {
    throw new UsageError('record reads one source: give a file, - for standard input, --queue URL or --stream NAME');
  }
  if (share !== undefined && !stream) throw new UsageError('--share applies only to --stream: leave it out');
  if (file) return fromFile(file, options);
  const { fromQueue, fromStream } = await import('./record-live.js');
  return queue ? fromQueue(queue, options) : fromStream(stream as string, options);
}

async function fromFile(file: string, options: CommonOptions): Promise<void> {
  const config = await configOf(options);
  const buckets = allPipelines(config).map(({ bucket, prefix }) => `${bucket}/${prefix}`);
  let shown = 0;
  const report = (line: number, problem: string) =>
    shown++ < PROBLEMS_SHOWN && printNote(`${file}, line ${line}: ${problem}`);
  const totals = await withDatabase(config, async (db) => recordFile(db, await registerAll(db, config), file, report));

  const { recorded, duplicates, ignored, unmatched, unreadable } = totals;
  printResult(options, totals, [
    `recorded ${count(recorded, 'event')}; ${duplicates} already known, ${ignored} neither creation nor removal, ` +
      `${unmatched} of no pipeline, ${unreadable} unreadable`,
  ]);
  if (unreadable > 0)
    throw new Failure(
      `${count(unreadable, 'message')} could not be used; the rest is recorded. Mend them and run this again`,
    );
  if (unmatched > 0 && recorded + duplicates + ignored === 0) {
    throw new Failure(`no event in ${file} is of ${buckets.join(' or ')}: check the bucket, prefix and suffix`);
  }
}
