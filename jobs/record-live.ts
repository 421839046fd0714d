import { allPipelines } from '../lib/config/load.js';
import type { Pipeline } from '../lib/config/settings.js';
import { httpUrl, integer } from '../lib/config/values.js';
import { recordQueue, refuseOwnSink } from '../lib/intake/record-queue.js';
import { refuseOverlap, StreamRecorder } from '../lib/intake/record-stream.js';
import { registerAll } from '../lib/intake/registry.js';
import { withDatabase } from '../lib/ledger/database.js';
import { UsageError } from '../lib/support/errors.js';
import { count } from '../lib/support/text.js';
import { type CommonOptions, configOf, stopSignal } from './cli/context.js';
import { printResult } from './cli/output.js';

/** Less than a queue's visibility timeout, and than the time that Kubernetes gives a pod to stop. */
const TIMEOUTS = { queryTimeoutMs: 20_000 };

export async function fromQueue(url: string, options: CommonOptions): Promise<void> {
  if (!httpUrl.safeParse(url).success) throw new UsageError("--queue takes the queue's URL, with http:// or https://");
  const config = await configOf(options);
  const [settings] = allPipelines(config) as [Pipeline];
  // The pipelines that --pipeline leaves out have consumers too.
  refuseOwnSink(url, (options.pipeline ? await configOf({ ...options, pipeline: undefined }) : config).pipelines);
  const source = await (await import('../lib/sinks/queue-source.js')).openQueueSource(settings, url);
  const stop = stopSignal();
  const totals = await withDatabase(
    config,
    async (db) => recordQueue(db, await registerAll(db, config), source, stop),
    TIMEOUTS,
  ).finally(source.close);
  printResult(options, totals, [`recorded ${count(totals.recorded, 'event')}; ${totals.quarantined} quarantined`]);
}

export async function fromStream(name: string, options: CommonOptions & { share?: string }): Promise<void> {
  const percent = integer(1, 100).safeParse(options.share?.replace(/%$/, '') ?? '50').data;
  if (!percent) throw new UsageError('--share takes a whole percentage from 1 to 100, such as 25');
  const config = await configOf(options);
  refuseOverlap(allPipelines(config));
  const settings = config.pipelines.find(({ streamName }) => streamName === name) ?? (config.pipelines[0] as Pipeline);
  const source = await (await import('../lib/sinks/stream-source.js')).openStreamSource(settings, name, percent / 100);
  const stop = stopSignal();
  const totals = await withDatabase(
    config,
    async (db) => new StreamRecorder(db, await registerAll(db, config), source, stop).run(settings.lease),
    TIMEOUTS,
  ).finally(source.close);
  printResult(options, totals, [
    `recorded ${count(totals.recorded, 'event')}; skipped ${count(totals.skipped, 'foreign record')}`,
  ]);
}
