import { allPipelines } from '../config/load.js';
import { isAmong, isPipeline, placesOf } from '../config/patterns.js';
import type { Config, Configured } from '../config/pipeline.js';
import { canHaveReader } from '../config/pipeline.js';
import { refuseSinkAsFeed } from '../config/rules.js';
import { accessOf } from '../config/settings.js';
import { isBroker, type Source, sinkName } from '../config/sinks.js';
import { UsageError } from '../support/errors.js';
import type { Selection } from './standing.js';

// What the flags of `record` mean for each pipeline.

interface Flags {
  queue?: string | undefined;
  stream?: string | undefined;
}

/** The source that a flag names. It uses the access settings of the pipeline whose sink it is, or else of the first pipeline. */
function namedSource(config: Config, { queue, stream }: Flags): Source | undefined {
  const access = accessOf(allPipelines(config)[0] as Configured);
  if (queue) {
    // The pipelines that --pipeline leaves out have consumers too.
    refuseSinkAsFeed(queue, '--queue', config.configured);
    return { ...access, kind: 'sqs', url: queue };
  }
  if (!stream) return undefined;
  const sinks = config.pipelines.map((entry) => placesOf(entry).sink);
  const own = sinks.find((sink) => sink?.kind === 'kinesis' && sink.streamName === stream);
  return { ...(own ? accessOf(own) : access), kind: 'kinesis', streamName: stream };
}

/** Without --queue or --stream, the source is each pipeline's own broker. If `feed` names a source, only that is read. */
export function selectSources(config: Config, flags: Flags): Selection {
  const named = namedSource(config, flags);
  function sourceOf(entry: Configured): Source | undefined {
    const { sink, feedSource } = placesOf(entry);
    if (!canHaveReader(entry)) return undefined;
    if (!named) return [feedSource ?? sink].find(isBroker);
    if (feedSource) return sinkName(feedSource) === sinkName(named) ? feedSource : undefined;
    return isAmong(entry, config.pipelines) ? named : undefined;
  }
  // A pattern's member that --pipeline names is not in `config.configured`, so it is added here.
  const entries = named
    ? [...new Set([...config.configured, ...config.pipelines.filter(isPipeline)])]
    : config.configured;
  const flag = flags.queue ? '--queue' : flags.stream && '--stream';
  const mayBeFed = (entry: Configured) =>
    sourceOf(entry) ?? (named && placesOf(entry).feedSource?.kind === named.kind && !isPipeline(entry));
  if (!config.pipelines.some(mayBeFed)) throw new UsageError(whyNothing(config.pipelines, named));
  return { entries, sourceOf, flag };
}

function whyNothing(entries: readonly Configured[], named: Source | undefined): string {
  if (entries.every(({ confirm }) => confirm === 'consumer'))
    return "under confirm: consumer only the consumer's own records count, so there is nothing to read: stop this reader, or set confirm to sink";
  const unread = ['none', 'table'].find((kind) => entries.every(({ feed }) => feed === kind));
  if (unread) return `feed is ${unread}, so there is nothing to read: stop this reader, or change feed`;
  if (named)
    return `the settings give each pipeline a feed other than ${sinkName(named)}: read that one, or leave feed unset`;
  return "--broker reads a pipeline's own sink, and none is a broker that feeds its ledger: set natsUrl, amqpUrl or kafkaBrokers";
}
