import type { Delivery, GapHistory } from '../ledger/key-history.js';
import { formatDuration } from '../support/duration.js';
import type { KnownWrite } from './key-writes.js';

export interface TimelineEntry {
  at: Date;
  type: 'write' | 'delivery' | 'gap' | 'send';
  text: string;
}

const entry = (at: number | Date, type: TimelineEntry['type'], text: string) => ({ at: new Date(at), type, text });

const DELIVERED: Record<Delivery['source'], string> = {
  sink: 'accepted by the queue',
  consumer: 'confirmed by the consumer',
  import: 'recorded from a copy of the events',
  adopted: 'adopted by baseline, without an event',
  assumed: 'taken as delivered by an operator, without an event',
};

function deliveryEntry({ source, recordedAt, replayId, fromListing }: Delivery): TimelineEntry {
  if (source === 'adopted' || source === 'assumed') return entry(recordedAt, 'delivery', DELIVERED[source]);
  const what = replayId ? `replay ${replayId}` : fromListing ? 're-emit' : 'original event';
  return entry(recordedAt, 'delivery', `${what} ${DELIVERED[source]}`);
}

function gapEntries(gap: GapHistory): TimelineEntry[] {
  const { id, state, closedAt, sentAt, lastError, reason } = gap;
  const finder = { scheduled: 'a run', backfill: 'a backfill', drill: 'a drill' }[gap.origin];
  const latency = `${gap.latencyIsBound ? 'at most ' : ''}${formatDuration(gap.latency)}`;
  const now = closedAt === null ? `; now ${state}${lastError ? `: ${lastError}` : ''}` : '';
  return [
    entry(gap.detectedAt, 'gap', `gap ${id} found by ${finder}, ${latency} after the write${now}`),
    ...sentAt.map((at) => entry(at, 'send', `re-emit of gap ${id} sent`)),
    ...(closedAt === null
      ? []
      : [entry(closedAt, 'gap', `gap ${id} closed as ${state}${reason ? `: ${reason}` : ''}`)]),
  ];
}

function writeEntry({ writtenAt, kind, etag, versionId, gap }: KnownWrite, outcome: string): TimelineEntry {
  if (gap?.inferred)
    return entry(gap.detectedAt - gap.latency, 'write', `removed at some time after this [${outcome}]`);
  const parts = [kind, etag && `etag ${etag}`, versionId && `version ${versionId}`];
  return entry(writtenAt, 'write', `${parts.filter(Boolean).join(', ')} [${outcome}]`);
}

/** What happened to a key, oldest first. `outcomeOf` labels each write. */
export function timelineOf(writes: readonly KnownWrite[], outcomeOf: (write: KnownWrite) => string): TimelineEntry[] {
  return [
    ...writes.map((write) => writeEntry(write, outcomeOf(write))).reverse(),
    ...writes.flatMap(({ gap }) => (gap ? gapEntries(gap) : [])),
    ...[...new Set(writes.flatMap(({ deliveries }) => deliveries))].map(deliveryEntry),
  ].sort((a, b) => a.at.getTime() - b.at.getTime());
}
