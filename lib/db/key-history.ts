import { type RawBuilder, sql } from 'kysely';
import { compareKeys } from '../model/keys.js';
import type { KeyEvent } from '../model/last-word.js';
import type { Write } from '../model/types.js';
import { type Database, rows } from './database.js';
import { millis } from './fragments.js';

/** The events that a consumer has received, or may have, of the keys that meet a condition. */
const eventsOfKeys = (pipelineId: number, keyFits: RawBuilder<unknown>) => sql`(
  SELECT key, kind, etag, sequencer, event_time, from_listing, source, recorded_at, sender, sent_after
  FROM reconciler.ledger WHERE pipeline_id = ${pipelineId} AND ${keyFits} AND version_id = ''
  UNION ALL
  SELECT key, kind, CASE WHEN inferred THEN '' ELSE etag END, sequencer, written_at, true, 'unsure', closed_at,
    NULL, NULL
  FROM reconciler.gap WHERE pipeline_id = ${pipelineId} AND ${keyFits} AND version_id = '' AND sequencer IS NOT NULL
    AND (state IN ('superseded', 'dismissed')) IS TRUE -- keeps it a look-up by key
  OFFSET 0
)`;

/** A history with more events than this is long. Of a long one, only so many are read in each order. */
export const SHORT_HISTORY = 64;

/** Sequencers of unequal length compare as numbers. */
export const BY_SEQUENCER = sql`lpad(sequencer, 64, '0')`;

/** The last of `events` in each of these orders. Whatever is judged of a key is decided by those. */
export function lastInEachOrder(events: RawBuilder<unknown>, orders: RawBuilder<unknown>[]): RawBuilder<unknown> {
  const last = (order: RawBuilder<unknown>) =>
    sql`(SELECT * FROM ${events} e ORDER BY ${order} DESC LIMIT ${SHORT_HISTORY})`;
  return sql.join(orders.map(last), sql` UNION `);
}

/** For each key, the `events` of the key `w.name`. */
async function readHistories(
  db: Database,
  keys: readonly string[],
  events: RawBuilder<unknown>,
): Promise<KeyEvent[][]> {
  const histories = keys.map((): KeyEvent[] => []);
  if (keys.length === 0) return histories;
  const found = await rows(
    db,
    sql<KeyEvent & { place: number }>`
      SELECT place, kind, etag, sequencer, ${millis('event_time')} AS "eventTime", from_listing AS "fromListing", source,
        date_part('epoch', recorded_at) * 1000 AS "recordedAt", sender,
        date_part('epoch', sent_after) * 1000 AS "sentAfter"
      FROM unnest(${keys}::text[]) WITH ORDINALITY AS w (name, place) CROSS JOIN LATERAL (${events}) event`,
  );
  for (const event of found) histories[event.place - 1]?.push(event);
  return histories;
}

/** For each key, its events without a version id. Of a long history it gives only the last, by arrival, sequencer and time. */
export async function historiesOf(db: Database, pipelineId: number, keys: readonly string[]): Promise<KeyEvent[][]> {
  const events = eventsOfKeys(pipelineId, sql`key = w.name`);
  const histories = await readHistories(db, keys, sql`SELECT * FROM ${events} e LIMIT ${SHORT_HISTORY + 1}`);
  const long = [...new Set(keys.filter((_, index) => (histories[index]?.length ?? 0) > SHORT_HISTORY))];
  const ends = await readHistories(
    db,
    long,
    lastInEachOrder(events, [sql`recorded_at`, BY_SEQUENCER, sql`event_time`]),
  );
  return keys.map((key, index) => ends[long.indexOf(key)] ?? histories[index] ?? []);
}

/** For a key where only some rows meet the condition: false only if the last row to arrive surely does not meet it. */
export const mayHaveArrivedLast = (condition: RawBuilder<unknown>) => sql`(
  max(recorded_at) FILTER (WHERE ${condition}) >= CASE WHEN min(coalesce(sender, 0)) = max(coalesce(sender, 0))
    THEN max(recorded_at) FILTER (WHERE NOT (${condition}))
    ELSE max(coalesce(sent_after, recorded_at)) FILTER (WHERE NOT (${condition}))
  END
)`;

/** Whether an event is a sure creation with the etag that the listing shows. Null for a key that is not listed. */
const AGREES = sql`(CASE WHEN kind = 'created' AND source <> 'unsure' THEN etag ELSE ' ' END = etags ->> key)`;

/**
 * The few objects of a page whose history is worth reading, because their last event, by sequencer or by arrival, may
 * not have the listed etag.
 */
export async function disputedWrites(db: Database, pipelineId: number, writes: readonly Write[]): Promise<Write[]> {
  if (writes.length === 0) return [];
  const keys = writes.map(({ key }) => key);
  const [first, last] = [-1, 1].map((sign) =>
    keys.reduce((best, key) => (compareKeys(key, best) * sign > 0 ? key : best)),
  );
  const etags = JSON.stringify(Object.fromEntries(writes.map(({ key, etag }) => [key, etag])));
  // Most keys have no event that disagrees, and cost one step through the index.
  const found = await rows(
    db,
    sql<{ key: string }>`
      WITH listed AS (SELECT ${etags}::jsonb AS etags)
      SELECT odd.key FROM listed, LATERAL (
        SELECT DISTINCT key FROM ${eventsOfKeys(pipelineId, sql`key BETWEEN ${first} AND ${last}`)} event WHERE NOT ${AGREES}
      ) odd
      WHERE (
        SELECT NOT bool_or(agrees) OR ${mayHaveArrivedLast(sql`NOT agrees`)}
          OR max(${BY_SEQUENCER}) FILTER (WHERE NOT agrees) >= max(${BY_SEQUENCER}) FILTER (WHERE agrees)
        FROM (SELECT *, ${AGREES} AS agrees FROM ${eventsOfKeys(pipelineId, sql`key = odd.key`)} event) judged
      )`,
  );
  const disputed = new Set(found.map(({ key }) => key));
  return writes.filter(({ key }) => disputed.has(key));
}
