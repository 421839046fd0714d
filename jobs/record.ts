import { allPipelines } from '../lib/config/load.js';
import type { Pipeline } from '../lib/config/settings.js';
import { httpUrl, integer } from '../lib/config/values.js';
import { withDatabase } from '../lib/db/database.js';
import { recordFile } from '../lib/intake/record/record-file.js';
import { registerAll } from '../lib/intake/route.js';
import { brokerOf } from '../lib/sinks/destinations.js';
import { Failure, UsageError } from '../lib/support/errors.js';
import { count } from '../lib/support/text.js';
import { type CommonOptions, configOf, stopSignal } from './cli/context.js';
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
  if (file) return fromFile(file, options);
  if (broker) return fromBrokers(options);
  return queue ? fromQueue(queue, options) : fromStream(stream as string, options);
}

async function fromFile(file: string, options: CommonOptions): Promise<void> {
  const config = await configOf(options);
  const buckets = allPipelines(config).map(({ bucket, prefix }) => `${bucket}/${prefix}`);
  let shown = 0;
  const report = (line: number, problem: string) =>
    shown++ < PROBLEMS_SHOWN && printNote(`${file}, line ${line}: ${problem}`);
  const totals = await withDatabase(config, (db) =>
    registerAll(db, config).then(() => recordFile(db, config.pipelines, file, report)),
  );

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

/** Less than a queue's visibility timeout, and than the time that Kubernetes gives a pod to stop. */
const TIMEOUTS = { queryTimeoutMs: 20_000 };

async function fromQueue(url: string, options: CommonOptions): Promise<void> {
  if (!httpUrl.safeParse(url).success)
    throw new UsageError(
      "--queue takes the queue's URL, with http:// or https://, and with special characters percent-encoded",
    );
  const config = await configOf(options);
  const [settings] = allPipelines(config) as [Pipeline];
  const { openQueueSource, recordQueue, refuseOwnSink } = await import('../lib/intake/record/record-queue.js');
  // The pipelines that --pipeline leaves out have consumers too.
  refuseOwnSink(url, (options.pipeline ? await configOf({ ...options, pipeline: undefined }) : config).pipelines);
  const source = await openQueueSource(settings, url);
  const stop = stopSignal();
  const totals = await withDatabase(
    config,
    (db) => registerAll(db, config).then(() => recordQueue(db, config, source, stop)),
    TIMEOUTS,
  ).finally(source.close);
  printResult(options, totals, [`recorded ${count(totals.recorded, 'event')}; ${totals.quarantined} quarantined`]);
}

async function fromStream(name: string, options: CommonOptions & { share?: string }): Promise<void> {
  const percent = integer(1, 100).safeParse(options.share?.replace(/%$/, '') ?? '50').data;
  if (!percent) throw new UsageError('--share takes a whole percentage from 1 to 100, such as 25');
  const config = await configOf(options);
  const { refuseOverlap, StreamRecorder } = await import('../lib/intake/record/record-stream.js');
  refuseOverlap(allPipelines(config));
  const settings = config.pipelines.find(({ streamName }) => streamName === name) ?? (config.pipelines[0] as Pipeline);
  const source = await (await import('../lib/intake/record/stream-source.js')).openStreamSource(
    settings,
    name,
    percent / 100,
  );
  const stop = stopSignal();
  const totals = await withDatabase(
    config,
    (db) => registerAll(db, config).then(() => new StreamRecorder(db, config, source, stop).run(settings.lease)),
    TIMEOUTS,
  ).finally(source.close);
  printResult(options, totals, [
    `recorded ${count(totals.recorded, 'event')}; skipped ${count(totals.skipped, 'foreign record')}`,
  ]);
}

async function fromBrokers(options: CommonOptions): Promise<void> {
  const config = await configOf(options);
  if (!allPipelines(config).some(brokerOf))
    throw new UsageError(
      "--broker reads a pipeline's own sink, and none is a broker: set natsUrl, amqpUrl or kafkaBrokers",
    );
  const { recordBrokers } = await import('../lib/intake/record/record-broker.js');
  const stop = stopSignal();
  const totals = await withDatabase(
    config,
    (db) => registerAll(db, config).then(() => recordBrokers(db, config, stop)),
    TIMEOUTS,
  );
  printResult(options, totals, [
    `recorded ${count(totals.recorded, 'event')}; skipped ${count(totals.skipped, 'foreign message')}`,
  ]);
}
