import { sql } from 'kysely';
import type { LedgerEvent, Write } from '../events/types.js';
import { type Database, rows } from './database.js';
import { millis, writeRows } from './fragments.js';

/** An event is stamped when its write happens or later. This much earlier allows for skew between a store's nodes. */
const SKEW_MS = 300_000;

/**
 * For each write, the ledger's events with its key and version id. Asking by key, and leaving out what is too old to
 * matter, keeps the answer bounded by the page however many dead keys or old events lie in its span.
 */
export async function eventsOf(
  db: Database,
  pipelineId: number,
  writes: readonly Pick<Write, 'key' | 'versionId' | 'writtenAt'>[],
): Promise<LedgerEvent[][]> {
  const events = writes.map((): LedgerEvent[] => []);
  if (writes.length === 0) return events;
  const found = await rows(
    db,
    sql<LedgerEvent & { place: number }>`
      SELECT w.place, l.*
      FROM unnest(${writes.map(({ key }) => key)}::text[], ${writes.map(({ versionId }) => versionId)}::text[],
        ${writes.map(({ writtenAt }) => writtenAt - SKEW_MS)}::bigint[]) WITH ORDINALITY AS w (key, version_id, since, place)
      CROSS JOIN LATERAL (
        SELECT kind, etag, sequencer, ${millis('event_time')} AS "eventTime", from_listing AS "fromListing"
        FROM reconciler.ledger
        WHERE (pipeline_id, key, version_id) = (${pipelineId}, w.key, w.version_id)
          AND (version_id <> '' OR event_time >= reconciler.from_millis(w.since))
        OFFSET 0 -- keeps it an index look-up for each key, whatever the statistics say
      ) l`,
  );
  for (const event of found) events[event.place - 1]?.push(event);
  return events;
}

/**
 * For each write, the highest sequencer of its key among events and re-emits up to `until`, or else ''.
 * Sequencers of unequal length compare as numbers.
 */
export async function highestSequencers(
  db: Database,
  pipelineId: number,
  writes: readonly Write[],
  scope: { unversionedOnly: boolean; until: (write: Write) => number | null },
): Promise<string[]> {
  const found = await rows(
    db,
    sql<{ highest: string }>`
      SELECT coalesce((
        SELECT sequencer FROM (
          SELECT key, version_id, sequencer, event_time FROM reconciler.ledger WHERE pipeline_id = ${pipelineId}
          UNION ALL
          SELECT key, version_id, sequencer, written_at FROM reconciler.gap WHERE pipeline_id = ${pipelineId}
        ) known
        WHERE key = w.key AND sequencer ~ '^[0-9A-F]+$' AND (version_id = '' OR NOT ${scope.unversionedOnly})
          AND event_time <= coalesce(reconciler.from_millis((${writes.map(scope.until)}::bigint[])[w.place]), 'infinity')
        ORDER BY lpad(sequencer, 64, '0') DESC LIMIT 1
      ), '') AS highest
      FROM ${writeRows(writes)} ORDER BY w.place`,
  );
  return found.map(({ highest }) => highest);
}
