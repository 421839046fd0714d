import { type RawBuilder, sql } from 'kysely';
import { compareKeys } from '../model/keys.js';
import { timeOf } from '../model/order.js';
import { type StoreType, TRAITS } from '../model/traits.js';
import type { LedgerEvent, Write } from '../model/types.js';
import { byKey } from '../support/collections.js';
import { type Database, row, rows } from './database.js';
import { millis, timestamp } from './fragments.js';
import { BY_SEQUENCER, lastInEachOrder, SHORT_HISTORY } from './key-history.js';

// What the ledger has on a batch of writes.

/** An event's time is never before its write's, except for clock skew between a store's nodes. This allows for the skew. */
const SKEW_MS = 300_000;

/** Later times have too many nanoseconds for a bigint. */
const LAST_SEQUENCER_MS = Date.UTC(2262, 0);

/** MinIO's sequencer for this many nanoseconds into a millisecond. Null for a time that no sequencer can hold. */
const sequencerAt = (ms: RawBuilder<unknown>, nanos = 0) =>
  sql`CASE WHEN ${ms} BETWEEN 0 AND ${LAST_SEQUENCER_MS} THEN upper(to_hex(${ms} * 1000000 + ${sql.lit(nanos)})) END`;

/** A batch of this many writes is most of a page, so their ledger rows are adjacent in the index. */
const DENSE_WRITES = 500;
/** A span with more rows than this for each write is cheaper to ask by key. */
const MOST_ROWS_PER_WRITE = 3;

type Wanted = Pick<Write, 'key' | 'versionId' | 'kind' | 'etag' | 'writtenAt'>;

/** For each write, the ledger's events that may be its own, less those that are too old to matter. */
export async function eventsOf(
  db: Database,
  pipelineId: number,
  writes: readonly Wanted[],
  store: StoreType,
): Promise<LedgerEvent[][]> {
  const events = await eventsOfVersions(db, pipelineId, writes);
  if (!TRAITS[store].omitsVersionIds) return events;
  const lacking = writes.filter(
    ({ versionId, kind }, index) => versionId && !events[index]?.some((event) => event.kind === kind),
  );
  const found = await forEachWrite(
    db,
    lacking,
    sql<LedgerEvent>`
      SELECT ${EVENT}, version_id AS "versionId" FROM reconciler.ledger
      WHERE (pipeline_id, key, version_id, etag, kind) = (${pipelineId}, w.key, '', w.etag, w.kind) AND sequencer >= w.lowest
        AND event_time >= reconciler.from_millis(w.written)
      ORDER BY sequencer LIMIT 2`,
  );
  const withoutVersion = new Map(lacking.map((write, index) => [write, found[index]]));
  return writes.map((write, index) => withoutVersion.get(write) ?? events[index] ?? []);
}

/** The events with each write's key and version id. The answer is bounded by the page, however many dead keys lie in its span. */
async function eventsOfVersions(db: Database, pipelineId: number, writes: readonly Wanted[]): Promise<LedgerEvent[][]> {
  if (writes.length === 0) return [];
  return (
    (writes.length >= DENSE_WRITES && (await eventsBySpan(db, pipelineId, writes))) ||
    eventsByKey(db, pipelineId, writes)
  );
}

/**
 * One pass over the index and one row in reply, at a third of the cost. Undefined when the span has too many rows, or the
 * writes are not in key order.
 */
async function eventsBySpan(db: Database, pipelineId: number, writes: readonly Wanted[]) {
  type Row = Required<LedgerEvent> & Pick<Write, 'key'>;
  type Columns = { [Name in keyof Row]: Row[Name][] | null };
  const limit = MOST_ROWS_PER_WRITE * writes.length;
  const found = await row(
    db,
    sql<Columns>`
      SELECT json_agg(key) AS key, json_agg(version_id) AS "versionId", json_agg(kind) AS kind, json_agg(etag) AS etag,
        json_agg(sequencer) AS sequencer, json_agg(${millis('event_time')}::bigint) AS "eventTime",
        json_agg(from_listing) AS "fromListing"
      FROM (
        SELECT * FROM reconciler.ledger
        WHERE pipeline_id = ${pipelineId} AND key BETWEEN ${writes[0]?.key} AND ${writes.at(-1)?.key}
        ORDER BY key LIMIT ${limit}
      ) span`,
  );
  const keys = found.key ?? [];
  if (keys.length === limit) return undefined;
  let first = 0;
  const all = writes.map(({ key, versionId, writtenAt }) => {
    while (first < keys.length && compareKeys(keys[first] as string, key) < 0) first++;
    const events: LedgerEvent[] = [];
    for (let at = first; keys[at] === key; at++) {
      if (found.versionId?.[at] !== versionId) continue;
      const event = {
        kind: found.kind?.[at],
        etag: found.etag?.[at],
        sequencer: found.sequencer?.[at],
        eventTime: found.eventTime?.[at],
        fromListing: found.fromListing?.[at],
      } as LedgerEvent;
      const isRecent = event.eventTime >= writtenAt - SKEW_MS || timeOf(event, 'minio') === writtenAt;
      if (versionId !== '' || isRecent) events.push(event);
    }
    return events;
  });
  // If a write matched any rows, it matched all of its rows. So key order is checked only when some write matched none.
  const isSure =
    all.every(({ length }) => length > 0) ||
    writes.every(({ key }, index) => compareKeys(writes[index - 1]?.key ?? '', key) <= 0);
  return isSure ? all : undefined;
}

const EVENT = sql`kind, etag, sequencer, ${millis('event_time')} AS "eventTime", from_listing AS "fromListing"`;

/** On MinIO, the sequencer of the write `w` holds its time. */
const HAS_ITS_SEQUENCER = sql`sequencer BETWEEN w.lowest AND w.highest`;

/** Runs `select` for each write `w`. */
async function forEachWrite<Row>(db: Database, writes: readonly Wanted[], select: RawBuilder<Row>): Promise<Row[][]> {
  const found = writes.map((): Row[] => []);
  if (writes.length === 0) return found;
  const column = (name: keyof Wanted) => writes.map((write) => write[name]);
  const asking = sql<Row & { place: number }>`
    SELECT w.place, l.* FROM (
      SELECT *, ${sequencerAt(sql`written`)} AS lowest, ${sequencerAt(sql`written`, 999_999)} AS highest
      FROM unnest(${column('key')}::text[], ${column('versionId')}::text[], ${column('kind')}::text[], ${column('etag')}::text[],
        ${column('writtenAt')}::bigint[]) WITH ORDINALITY AS given (key, version_id, kind, etag, written, place)
    ) w CROSS JOIN LATERAL (${select} OFFSET 0) l`;
  for (const each of await rows(db, asking)) found[each.place - 1]?.push(each);
  return found;
}

async function eventsByKey(db: Database, pipelineId: number, writes: readonly Wanted[]): Promise<LedgerEvent[][]> {
  // The event of a write that is dated in the future is older than that date, which its sequencer has on MinIO.
  const found = await forEachWrite(
    db,
    writes,
    sql<LedgerEvent & { isLong: boolean }>`
      SELECT ${EVENT}, version_id = '' AND number > ${SHORT_HISTORY} AS "isLong" FROM (
        SELECT *, row_number() OVER () AS number FROM reconciler.ledger
        WHERE (pipeline_id, key, version_id) = (${pipelineId}, w.key, w.version_id)
        LIMIT CASE WHEN w.version_id = '' THEN ${SHORT_HISTORY + 1}::integer END
      ) first
      WHERE version_id <> '' OR number > ${SHORT_HISTORY}
        OR event_time >= reconciler.from_millis(w.written - ${SKEW_MS}) OR ${HAS_ITS_SEQUENCER}`,
  );
  const busy = writes.filter((_, index) => found[index]?.some(({ isLong }) => isLong));
  const deciding = await decidingEvents(db, pipelineId, busy);
  return writes.map(
    (write, index) => deciding.get(write) ?? found[index]?.map(({ isLong: _, ...event }) => event) ?? [],
  );
}

/**
 * For writes to keys with a long history. A write's own event settles the matter, and on MinIO the index finds it. Failing that,
 * Postgres goes through the key's history once, for its last events and for our own messages about these writes.
 */
async function decidingEvents(db: Database, pipelineId: number, writes: readonly Wanted[]) {
  const own = await forEachWrite(
    db,
    writes,
    sql<LedgerEvent>`
      SELECT ${EVENT} FROM reconciler.ledger
      WHERE (pipeline_id, key, version_id, etag, kind) = (${pipelineId}, w.key, '', w.etag, w.kind) AND ${HAS_ITS_SEQUENCER}
        AND length(sequencer) = length(w.lowest) AND (NOT from_listing OR event_time = reconciler.from_millis(w.written))
      LIMIT 1`,
  );
  const events = new Map(writes.map((write, index) => [write, own[index] ?? []]));
  const unsettled = writes.filter((write) => events.get(write)?.length === 0);
  for (const [key, ofKey] of byKey(unsettled)) {
    const times = ofKey.map(({ writtenAt }) => writtenAt);
    const last = await rows(
      db,
      sql<LedgerEvent>`
        WITH recent AS MATERIALIZED (
          SELECT kind, etag, sequencer, event_time, from_listing FROM reconciler.ledger
          WHERE (pipeline_id, key, version_id) = (${pipelineId}, ${key}, '') AND event_time >= ${timestamp(Math.min(...times) - SKEW_MS)}
        )
        SELECT ${EVENT} FROM (
          ${lastInEachOrder(sql`recent`, [BY_SEQUENCER, sql`event_time`])} UNION (
            SELECT DISTINCT ON (event_time, kind, etag) * FROM recent
            WHERE from_listing AND event_time IN (SELECT reconciler.from_millis(unnest(${times}::bigint[])))
            ORDER BY event_time, kind, etag, sequencer DESC
          )
        ) deciding`,
    );
    for (const write of ofKey) events.set(write, last);
  }
  return events;
}

/**
 * For each write, the highest sequencer of its key among events and re-emits up to `until`, or else ''.
 * Sequencers of unequal length compare as numbers. Where they are times, those before `since` may be left out.
 */
export async function highestSequencers<Own extends Write>(
  db: Database,
  pipelineId: number,
  writes: readonly Own[],
  scope: { unversionedOnly: boolean; since: (write: Own) => number; until: (write: Own) => number | null },
): Promise<string[]> {
  const inScope = scope.unversionedOnly ? sql`version_id = ''` : sql`true`;
  const found = await rows(
    db,
    sql<{ highest: string }>`
      WITH asked AS (
        SELECT key COLLATE "C", coalesce(reconciler.from_millis(until), 'infinity') AS event_time, since, place
        FROM unnest(${writes.map(({ key }) => key)}::text[], ${writes.map(scope.until)}::bigint[], ${writes.map(scope.since)}::bigint[])
          WITH ORDINALITY w (key, until, since, place)
      ), line AS (
        SELECT key, event_time, place, NULL AS rank FROM asked
        UNION ALL
        SELECT name, known.event_time, NULL, lpad(sequencer, 64, '0') || sequencer
        FROM (
          SELECT key AS name, min(event_time) AS earliest, coalesce(${sequencerAt(sql`min(since)`)}, '') AS lowest
          FROM asked GROUP BY key OFFSET 0
        ) keys CROSS JOIN LATERAL (
          -- Events that come before all of a key's writes are summed up first. Sequencers of one length and origin compare as text.
          SELECT max(sequencer) AS sequencer, CASE WHEN event_time > earliest THEN event_time ELSE '-infinity' END AS event_time
          FROM reconciler.ledger WHERE pipeline_id = ${pipelineId} AND key = name AND ${inScope}
            AND (sequencer >= lowest OR octet_length(sequencer) > octet_length(lowest))
          GROUP BY 2, octet_length(sequencer), from_listing
          UNION ALL
          SELECT coalesce((SELECT o.sequencer FROM reconciler.outbox o WHERE o.gap_id = gap.id), sequencer), written_at
          FROM reconciler.gap WHERE pipeline_id = ${pipelineId} AND key = name AND ${inScope}
          OFFSET 0
        ) known
        WHERE sequencer ~ '^[0-9A-F]+$'
      )
      -- One pass over a key's history serves all of its writes.
      SELECT coalesce(substr(highest, 65), '') AS highest
      FROM (SELECT place, max(rank COLLATE "C") OVER (PARTITION BY key ORDER BY event_time) AS highest FROM line) running
      WHERE place IS NOT NULL ORDER BY place`,
  );
  return found.map(({ highest }) => highest);
}
