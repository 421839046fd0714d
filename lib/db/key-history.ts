import { type RawBuilder, sql } from 'kysely';
import { compareKeys } from '../model/keys.js';
import type { KeyEvent } from '../model/last-event.js';
import type { Write } from '../model/types.js';
import { type Database, row, rows } from './database.js';
import { millis } from './fragments.js';

/** Re-emits that we abandoned, of the keys that meet a condition. They may still have reached the sink. */
const abandonedOfKeys = (pipelineId: number, keyFits: RawBuilder<unknown>) => sql`
  FROM reconciler.gap WHERE pipeline_id = ${pipelineId} AND ${keyFits} AND version_id = '' AND sequencer IS NOT NULL
    AND (state IN ('superseded', 'dismissed')) IS TRUE -- keeps it a look-up by key
`;

/** The events that a consumer has received, or may have, of the key `w.name`. */
const eventsOfKey = (pipelineId: number) => sql`(
  SELECT key, kind, etag, sequencer, event_time, from_listing, source, recorded_at, sender, sent_after
  FROM reconciler.ledger WHERE pipeline_id = ${pipelineId} AND key = w.name AND version_id = ''
  UNION ALL
  SELECT key, kind, CASE WHEN inferred THEN '' ELSE etag END, sequencer, written_at, true, 'unsure', closed_at,
    NULL, NULL
  ${abandonedOfKeys(pipelineId, sql`key = w.name`)}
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
  const events = eventsOfKey(pipelineId);
  const histories = await readHistories(db, keys, sql`SELECT * FROM ${events} e LIMIT ${SHORT_HISTORY + 1}`);
  const long = [...new Set(keys.filter((_, index) => (histories[index]?.length ?? 0) > SHORT_HISTORY))];
  const ends = await readHistories(
    db,
    long,
    lastInEachOrder(events, [sql`recorded_at`, BY_SEQUENCER, sql`event_time`]),
  );
  return keys.map((key, index) => ends[long.indexOf(key)] ?? histories[index] ?? []);
}

/** A span is read in one pass up to this many rows for each write. The keys after those are asked one by one. */
const MOST_ROWS_PER_WRITE = 8;

/** The writes whose key may have an event that is no creation with their etag. Most keys cost one step through the index. */
async function withOtherEvents(db: Database, pipelineId: number, writes: readonly Write[]): Promise<Write[]> {
  const keys = writes.map(({ key }) => key);
  const [first, last] = [-1, 1].map((sign) =>
    keys.reduce((best, key) => (compareKeys(key, best) * sign > 0 ? key : best)),
  );
  const inSpan = sql`key BETWEEN ${first} AND ${last}`;
  const etags = JSON.stringify(Object.fromEntries(writes.map(({ key, etag }) => [key, etag])));
  const limit = MOST_ROWS_PER_WRITE * writes.length;
  const { odd, unreadFrom } = await row(
    db,
    sql<{ odd: string[]; unreadFrom: string | null }>`
      SELECT ARRAY(SELECT DISTINCT key ${abandonedOfKeys(pipelineId, inSpan)}) || array_agg(key) FILTER (
          WHERE version_id = '' AND CASE WHEN kind = 'created' THEN etag ELSE ' ' END <> ${etags}::jsonb ->> key
        ) AS odd,
        CASE WHEN count(*) = ${limit} THEN max(key) END AS "unreadFrom"
      FROM (SELECT * FROM reconciler.ledger WHERE pipeline_id = ${pipelineId} AND ${inSpan} ORDER BY key LIMIT ${limit}) span`,
  );
  const oddKeys = new Set(odd);
  return writes.filter(({ key }) => oddKeys.has(key) || (unreadFrom !== null && compareKeys(key, unreadFrom) >= 0));
}

/**
 * The few objects of a page whose history is worth reading, because their last event, by sequencer or by arrival, may
 * not have the listed etag.
 */
export async function disputedWrites(db: Database, pipelineId: number, writes: readonly Write[]): Promise<Write[]> {
  const odd = writes.length > 0 ? await withOtherEvents(db, pipelineId, writes) : [];
  if (odd.length === 0) return [];
  const agreeing = sql`
    FROM reconciler.ledger WHERE (pipeline_id, key, version_id, etag, kind) = (${pipelineId}, w.name, '', w.etag, 'created')`;
  // The other events may be millions, so each gets only a cheap test against the last ones that agree.
  const found = await rows(
    db,
    sql<{ place: number }>`
      SELECT place FROM unnest(${odd.map(({ key }) => key)}::text[], ${odd.map(({ etag }) => etag)}::text[]) WITH ORDINALITY AS w (name, etag, place)
      LEFT JOIN LATERAL (SELECT sequencer ${agreeing} ORDER BY ${BY_SEQUENCER} DESC LIMIT 1) highest ON true
      LEFT JOIN LATERAL (SELECT recorded_at, sender ${agreeing} ORDER BY recorded_at DESC LIMIT 1) latest ON true
      CROSS JOIN LATERAL (SELECT max(coalesce(sent_after, recorded_at)) AS last_sent ${agreeing}) sent
      WHERE EXISTS (
        SELECT FROM ${eventsOfKey(pipelineId)} e
        WHERE (e.etag <> w.etag OR e.kind <> 'created' OR e.source = 'unsure') AND (
          highest.sequencer IS NULL
          OR CASE WHEN octet_length(e.sequencer) = octet_length(highest.sequencer) THEN e.sequencer >= highest.sequencer
            ELSE lpad(e.sequencer, 64, '0') >= lpad(highest.sequencer, 64, '0') END
          OR e.recorded_at >= CASE WHEN e.sender IS NOT DISTINCT FROM latest.sender THEN latest.recorded_at ELSE sent.last_sent END
        ) OFFSET 0
      ) ORDER BY place`,
  );
  return found.map(({ place }) => odd[place - 1] as Write);
}
