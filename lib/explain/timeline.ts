import type { Delivery, GapHistory } from '../db/reports/history.js';
import { stateLabel } from '../model/gap-states.js';
import { formatDuration } from '../support/duration.js';
import type { KnownWrite } from './known-writes.js';
// Tells a key's writes, gaps, sends and deliveries in the order in which they happened.

export interface TimelineEntry {
  at: Date;
  type: 'write' | 'delivery' | 'gap' | 'send';
  text: string;
}

const entry = (at: number | Date, type: TimelineEntry['type'], text: string) => ({ at: new Date(at), type, text });

const DELIVERED: Record<Delivery['source'], string> = {
  sink: 'accepted by the sink',
  consumer: 'confirmed by the consumer',
  table: "found processed in the application's table",
  import: 'recorded from a copy of the events',
  adopted: 'adopted by baseline, without an event',
  assumed: 'taken as delivered by an operator, without an event',
};

function deliveryEntry({ source, recordedAt, replayId, fromListing }: Delivery, resendLabel: string): TimelineEntry {
  if (source === 'adopted' || source === 'assumed' || source === 'table')
    return entry(recordedAt, 'delivery', DELIVERED[source]);
  const what = replayId ? `replay ${replayId}` : fromListing ? resendLabel : 'original event';
  return entry(recordedAt, 'delivery', `${what} ${DELIVERED[source]}`);
}

function gapEntries(gap: GapHistory): TimelineEntry[] {
  const { id, state, closedAt, sentAt, lastError, reason } = gap;
  const finder =
    gap.origin === 'drill' ? 'a drill' : { reconcile: 'a run', backfill: 'a backfill', watch: 'watch' }[gap.foundBy];
  const over = gap.breached ? `, over the limit of ${formatDuration(gap.limit)}` : '';
  const latency = `${gap.latencyIsBound ? 'at most ' : ''}${formatDuration(gap.latency)}`;
  const now = closedAt === null ? `; now ${state}${lastError ? `: ${lastError}` : ''}` : '';
  const name = `${gap.isAnnouncement ? 'announcement' : 'gap'} ${id}`;
  return [
    entry(gap.detectedAt, 'gap', `${name} found by ${finder}, ${latency} after the write${over}${now}`),
    ...sentAt.map((at) => entry(at, 'send', `${gap.isAnnouncement ? '' : 're-emit of '}${name} sent`)),
    ...(closedAt === null
      ? []
      : [entry(closedAt, 'gap', `${name} closed as ${stateLabel(gap)}${reason ? `: ${reason}` : ''}`)]),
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
    ...[...new Map(writes.flatMap(({ deliveries, gap }) => deliveries.map((each) => [each, gap] as const)))].map(
      ([delivery, gap]) => deliveryEntry(delivery, gap?.isAnnouncement ? 'announcement' : 're-emit'),
    ),
  ].sort((a, b) => a.at.getTime() - b.at.getTime());
}
