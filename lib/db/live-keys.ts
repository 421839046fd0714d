import { type RawBuilder, sql } from 'kysely';
import type { KeyFilter } from '../model/filter.js';
import type { KeySpan } from '../model/keys.js';
import type { Write } from '../model/types.js';
import type { Glob } from '../support/glob.js';
import { type Database, row } from './database.js';
import { keyInSpan, keyMatchesAny, keyMatchesFilter, millis, timestamp, writeRows } from './fragments.js';
import { underRangesOf } from './ranges.js';
import type { Run } from './runs.js';

export interface ListedPage {
  /** A span that was listed completely. */
  span: KeySpan;
  filter: KeyFilter;
  /** The keys whose deletion the bucket's rule announces. Undefined for all. */
  announced: Glob[] | undefined;
  /** The span's objects that match both `filter` and `announced`. */
  listed: readonly Write[];
  /** When removals were enabled. An older creation does not show that its key was live after that. */
  since: number;
  /** When a run last listed this span, or earlier. */
  listedBefore: number | null;
}

const isInSight = (pipelineId: number, { span, filter, announced }: ListedPage) => sql`pipeline_id = ${pipelineId}
  AND ${keyInSpan(span)} AND ${keyMatchesFilter(filter)} AND ${announced ? keyMatchesAny(announced) : sql`true`}`;

const isUnlisted = (pipelineId: number, page: ListedPage) =>
  sql`${isInSight(pipelineId, page)} AND key NOT IN (SELECT key FROM listed)`;

const listedKeys = ({ listed }: ListedPage) =>
  sql`SELECT key COLLATE "C" FROM json_array_elements_text(${JSON.stringify(listed.map(({ key }) => key))}) given (key)`;

/** For a key where only some rows meet the condition: false only if the last row to arrive surely does not meet it. */
const mayHaveArrivedLast = (condition: RawBuilder<unknown>) => sql`(
  max(recorded_at) FILTER (WHERE ${condition}) >= CASE WHEN min(coalesce(sender, 0)) = max(coalesce(sender, 0))
    THEN max(recorded_at) FILTER (WHERE NOT (${condition}))
    ELSE max(coalesce(sent_after, recorded_at)) FILTER (WHERE NOT (${condition}))
  END
)`;

/** A key that was created and deleted between two runs was never listed, but the consumer has had its creation. */
const deliveredButNeverListed = (pipelineId: number, page: ListedPage) => sql`
  SELECT key FROM reconciler.ledger
  WHERE ${isUnlisted(pipelineId, page)} AND version_id = ''
    AND greatest(event_time, CASE WHEN from_listing AND sequencer <> '' THEN recorded_at END) >= ${timestamp(page.since)}
  GROUP BY key
  -- Which order counts depends on the store and the consumer, so any makes a candidate.
  HAVING 'created' IN ((array_agg(kind ORDER BY event_time DESC, sequencer DESC))[1],
    (array_agg(kind ORDER BY length(sequencer) DESC, sequencer DESC))[1]) OR ${mayHaveArrivedLast(sql`kind = 'created'`)}`;

interface LiveKeyChanges {
  /** Listed objects that are new, or that differ from their `live_key` row. */
  changed: Write[];
  /** Some key that was live is not listed. */
  hasUnlisted: boolean;
}

/** How a span differs from what is on record. Undefined when it does not, which is so for most pages. */
export async function liveKeyChanges(
  db: Database,
  pipelineId: number,
  page: ListedPage,
): Promise<LiveKeyChanges | undefined> {
  const { listed } = page;
  // Reading one row more than the number of listed keys is enough to show that some live key is not listed.
  const { live, hasNeverListed } = await row(
    db,
    sql<{ live: string[] | null; hasNeverListed: boolean }>`
      WITH listed AS (${listedKeys(page)})
      SELECT json_agg(key || ' ' || etag || ' ' || ${millis('written_at')}::bigint) AS live,
        -- The first test reads only the index, which spares most pages the rows of their listed keys.
        EXISTS (SELECT FROM (SELECT key FROM reconciler.ledger WHERE ${isUnlisted(pipelineId, page)} ORDER BY key LIMIT 1) first)
          AND EXISTS (${deliveredButNeverListed(pipelineId, page)}) AS "hasNeverListed"
      FROM (
        SELECT * FROM reconciler.live_key
        WHERE ${isInSight(pipelineId, page)} AND NOT unlisted
        ORDER BY key LIMIT ${listed.length + 1}
      ) known`,
  );
  const known = new Set(live);
  const changed = listed.filter(({ key, etag, writtenAt }) => !known.delete(`${key} ${etag} ${writtenAt}`));
  const hasUnlisted = hasNeverListed || known.size > 0;
  return hasUnlisted || changed.length > 0 ? { changed, hasUnlisted } : undefined;
}

/** Notes which keys of a span are live, and marks those that were seen live before but are not listed now. */
export async function noteLiveKeys(
  tx: Database,
  pipelineId: number,
  page: ListedPage,
  changes: LiveKeyChanges,
): Promise<void> {
  const marking = sql`, listed AS (${listedKeys(page)}), gone AS (
      UPDATE reconciler.live_key SET unlisted = true, live_at = ${timestamp(page.listedBefore)}
      WHERE ${isUnlisted(pipelineId, page)} AND NOT unlisted
    )
    INSERT INTO reconciler.live_key (pipeline_id, key, unlisted)
    SELECT ${pipelineId}, key, true FROM (${deliveredButNeverListed(pipelineId, page)}) unlisted
    ON CONFLICT DO NOTHING`;
  await sql`
    WITH seen AS (
      INSERT INTO reconciler.live_key (pipeline_id, key, etag, written_at)
      SELECT DISTINCT ON (key) ${pipelineId}, key, etag, written_at FROM ${writeRows(changes.changed)}
      ON CONFLICT (pipeline_id, key) DO UPDATE
      SET etag = excluded.etag, written_at = excluded.written_at, unlisted = false, live_at = NULL, absent_since = NULL,
        error = NULL, failing_since = NULL
    ) ${changes.hasUnlisted ? marking : sql`SELECT`}`.execute(tx);
}

/**
 * For a bucket whose versioning was switched on. A listed key needs no more tracking, since its deletion will leave a
 * marker. An unlisted key was deleted before versioning began.
 */
export async function noteUnversionedRemovals(tx: Database, pipelineId: number, page: ListedPage): Promise<void> {
  await noteLiveKeys(tx, pipelineId, page, { changed: [], hasUnlisted: true });
  await sql`
    DELETE FROM reconciler.live_key WHERE ${isInSight(pipelineId, page)} AND key IN (${listedKeys(page)})`.execute(tx);
}

/** Stops watching the keys that match none of these, unless their removal is being decided. */
export async function forgetLiveKeysOutside(db: Database, pipelineId: number, globs: readonly Glob[]): Promise<void> {
  await sql`
    DELETE FROM reconciler.live_key WHERE pipeline_id = ${pipelineId} AND NOT unlisted AND NOT ${keyMatchesAny(globs)}`.execute(
    db,
  );
}

export interface UnlistedKey {
  key: string;
  /** Both are null when no listing has seen the key. */
  etag: string | null;
  writtenAt: number | null;
  liveAt: number | null;
  absentSince: number | null;
  /** Why the last check of the key gave no answer. */
  error: string | null;
}

/**
 * While a sweep is under way, a windowed run takes only the keys under its own prefixes. If it took those that the sweep
 * has passed so far, a flood would slip past `maxRemovals` in slices.
 */
export function unlistedKeys(
  db: Database,
  pipelineId: number,
  run: Pick<Run, 'id' | 'kind'>,
  after: string,
  limit: number,
): Promise<UnlistedKey[]> {
  const underOurRanges = underRangesOf(
    run.id,
    (isUnder) =>
      sql`SELECT key FROM reconciler.live_key WHERE pipeline_id = ${pipelineId} AND unlisted AND ${isUnder} OFFSET 0`,
  );
  const isOurs = sql<boolean>`(
    NOT EXISTS (SELECT FROM reconciler.run WHERE pipeline_id = ${pipelineId} AND state = 'running' AND kind = 'full')
    OR key IN (${underOurRanges})
  )`;
  return db
    .selectFrom('reconciler.live_key')
    .select(['key', 'etag', 'error', millis<number | null>('written_at').as('writtenAt')])
    .select([millis<number | null>('live_at').as('liveAt'), millis<number | null>('absent_since').as('absentSince')])
    .where('pipeline_id', '=', pipelineId)
    .where(sql<boolean>`unlisted`)
    .$if(run.kind === 'window', (query) => query.where(isOurs))
    .where('key', '>', after)
    .orderBy('key')
    .limit(limit)
    .execute();
}

/** What HEAD said of an unlisted key. */
export interface HeadResult {
  key: string;
  /** Null when the store gave no definite answer. */
  present: boolean | null;
  /** On the store's clock. */
  absentSince: number | null;
  error: string | null;
}

/** `at` is on the store's clock. `settled` are keys whose removal was delivered, or that are no longer ours to watch. */
export async function noteHeadResults(
  db: Database,
  pipelineId: number,
  { at, results, settled }: { at: number; results: HeadResult[]; settled: string[] },
): Promise<void> {
  const among = (keys: string[]) => sql`k.pipeline_id = ${pipelineId} AND k.key = ANY (${keys}::text[])`;
  await sql`
    WITH asked AS (
      UPDATE reconciler.live_key k
      SET absent_since = reconciler.from_millis(r."absentSince"), error = r.error,
        live_at = CASE WHEN r.present THEN ${timestamp(at)} ELSE k.live_at END,
        failing_since = CASE WHEN r.error IS NOT NULL THEN coalesce(k.failing_since, now()) END
      FROM json_to_recordset(${JSON.stringify(results)}) AS r (key text, present boolean, "absentSince" bigint, error text)
      WHERE ${among(results.map(({ key }) => key))} AND k.key = r.key AND k.unlisted
    )
    DELETE FROM reconciler.live_key k WHERE ${among(settled)}`.execute(db);
}

/** Call this when removals are no longer inferred: no run would retry the HEAD, so the errors would never clear. */
export async function forgetHeadErrors(db: Database, pipelineId: number): Promise<void> {
  await db
    .updateTable('reconciler.live_key')
    .set({ error: null, failing_since: null })
    .where('pipeline_id', '=', pipelineId)
    .where('failing_since', 'is not', null)
    .execute();
}

/** Marks keys as absent whose deletion came in the live stream. A key stays live if a listing has seen a later write. */
export async function noteDeleted(tx: Database, pipelineId: number, deletions: readonly Write[]): Promise<void> {
  if (deletions.length === 0) return;
  await sql`
    UPDATE reconciler.live_key k SET unlisted = true, absent_since = coalesce(k.absent_since, w.written_at)
    FROM ${writeRows(deletions)} CROSS JOIN LATERAL (
      SELECT ctid AS place, written_at FROM reconciler.live_key WHERE (pipeline_id, key) = (${pipelineId}, w.key)
      FOR UPDATE SKIP LOCKED
    ) known
    WHERE k.ctid = known.place AND (known.written_at > w.written_at) IS NOT TRUE`.execute(tx);
}
