import { allPipelines } from '../lib/config/load.js';
import { bucketsOf } from '../lib/config/patterns.js';
import { httpUrl, integer } from '../lib/config/values.js';
import { withDatabase } from '../lib/db/database.js';
import { recordFile } from '../lib/feed/record-file.js';
import { registerAll } from '../lib/pipelines/register.js';
import { Failure, UsageError } from '../lib/support/errors.js';
import { count } from '../lib/support/text.js';
import { inputName } from '../lib/support/text-file.js';
import { type CommonOptions, configOf, configWithSink, nextCommand, stopSignal } from './cli/context.js';
import { printNote, printResult } from './cli/output.js';

const PROBLEMS_SHOWN = 100;

type Options = CommonOptions & { queue?: string; stream?: string; broker?: boolean; share?: string };

export default async function record(file: string | undefined, options: Options): Promise<void> {
  const { queue, stream, broker, share } = options;
  if ([file, queue, stream, broker].filter(Boolean).length !== 1) {
    throw new UsageError(
      'record reads one source: give a file, - for standard input, --queue URL, --stream NAME or --broker',
    );
  }
  if (share !== undefined && !stream) throw new UsageError('--share applies only to --stream: leave it out');
  return file ? fromFile(file, options) : fromSource(options);
}

async function fromFile(file: string, options: CommonOptions): Promise<void> {
  const config = await configOf(options);
  const buckets = allPipelines(config).map((entry) => `${bucketsOf(entry)}/${entry.prefix}`);
  let problems = 0;
  // Problems are held back while the file may be of another format altogether, which takes only one error.
  const held: string[] = [];
  let isJson = false;
  const report = (line: number, problem: string, hasReadJson: boolean) => {
    if (problems++ < PROBLEMS_SHOWN) held.push(`${file}, line ${line}: ${problem}`);
    isJson = hasReadJson;
    if (isJson) for (const text of held.splice(0)) printNote(text);
  };
  const totals = await withDatabase(config, (db) =>
    registerAll(db, config).then(() => recordFile(db, config.pipelines, file, report)),
  );

  const { recorded, duplicates, ignored, unmatched, unreadable } = totals;
  if (!isJson && unreadable > 1 && recorded + duplicates + ignored + unmatched === 0) {
    throw new Failure(
      `${inputName(file)} holds no JSON, and record takes only events. To compare a table of processed uploads with the bucket, ` +
        `run "${nextCommand(options, ['check', '--rows', file])}"`,
    );
  }
  for (const text of held) printNote(text);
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

/** Shorter than a queue's visibility timeout, and than the time that Kubernetes gives a pod to stop. */
const TIMEOUTS = { queryTimeoutMs: 20_000 };

async function fromSource(options: Options): Promise<void> {
  const { queue, stream } = options;
  if (queue && !httpUrl.safeParse(queue).success)
    throw new UsageError(
      "--queue takes the queue's URL, with http:// or https://, and with special characters percent-encoded",
    );
  const percent = integer(1, 100).safeParse(options.share?.replace(/%$/, '') ?? '50').data;
  if (!percent) throw new UsageError('--share takes a whole percentage from 1 to 100, such as 25');
  const config = await configWithSink(options);
  const [{ selectSources }, { runReader }] = await Promise.all([
    import('../lib/feed/selection.js'),
    import('../lib/feed/standing.js'),
  ]);
  const selection = { ...selectSources(config, { queue, stream }), share: percent / 100 };
  const stop = stopSignal();
  const totals = await withDatabase(
    config,
    (db) => registerAll(db, config).then(() => runReader(db, config, selection, stop)),
    { ...TIMEOUTS, signal: stop },
  );
  const { recorded, skipped, quarantined } = totals;
  printResult(options, totals, [
    `recorded ${count(recorded, 'event')}; skipped ${count(skipped, 'foreign message')}; ${quarantined} quarantined`,
  ]);
}
