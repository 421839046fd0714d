import { sql } from 'kysely';
import { endOfPrefix } from '../model/keys.js';
import type { ListedScope } from '../model/scope.js';
import { type Database, row, rows } from './database.js';

/** What a first listing found in one page: the writes that were there before coverage, and are not in the ledger. */
export interface Note {
  firstKey: string;
  lastKey: string;
  hashes: number[];
  /** The listing saw every write of the scope from `firstKey` through `listedUntil`. Both are null if that is unknown. */
  scope: ListedScope | null;
  listedUntil: string | null;
}

const LAST_KEY = endOfPrefix('');

function commonStart(a: string, b: string): string {
  const first = [...a];
  const second = [...b];
  const length = first.findIndex((character, index) => character !== second[index]);
  return length < 0 ? a : first.slice(0, length).join('');
}

export async function insertNote(tx: Database, pipelineId: number, note: Note): Promise<void> {
  const { firstKey, lastKey, hashes, scope, listedUntil } = note;
  await tx
    .insertInto('reconciler.preexisting')
    .values({
      pipeline_id: pipelineId,
      stem: commonStart(firstKey, lastKey),
      first_key: firstKey,
      last_key: lastKey,
      hashes: hashes,
      scope: scope && JSON.stringify(scope),
      listed_until: listedUntil,
    })
    .execute();
}

/** The notes that may hold a key from `first` through `last`. */
export function notesBetween(db: Database, pipelineId: number, first: string, last: string): Promise<Note[]> {
  const overlapping = (stem: unknown) => sql`
    SELECT first_key AS "firstKey", last_key AS "lastKey", to_json(hashes) AS hashes, scope, listed_until AS "listedUntil"
    FROM reconciler.preexisting WHERE pipeline_id = ${pipelineId} AND ${stem} AND first_key <= ${last} AND last_key >= ${first}`;
  const starts = sql`ARRAY(SELECT left(${first}, length) FROM generate_series(0, length(${first}) - 1) length)`;
  return rows(
    db,
    sql<Note>`${overlapping(sql`stem = ANY (${starts})`)} UNION ALL ${overlapping(sql`stem BETWEEN ${first} AND ${last}`)}`,
  );
}

const isWholeListing = sql`stem = '' AND first_key = '' AND (listed_until = ${LAST_KEY}) IS TRUE`;

export async function hadFirstListing(db: Database, pipelineId: number, scope: ListedScope): Promise<boolean> {
  const query = sql<{ had: boolean }>`
    SELECT EXISTS (
      SELECT FROM reconciler.preexisting WHERE pipeline_id = ${pipelineId} AND ${isWholeListing} AND scope = ${JSON.stringify(scope)}
    ) AS had`;
  return (await row(db, query)).had;
}

/** Replaces each page's record of its listed span with one note that covers all keys. */
export async function completeFirstListing(tx: Database, pipelineId: number, scope: ListedScope): Promise<void> {
  const isOfPage = sql`pipeline_id = ${pipelineId} AND scope = ${JSON.stringify(scope)} AND NOT (${isWholeListing})`;
  await sql`
    WITH emptied AS (DELETE FROM reconciler.preexisting WHERE ${isOfPage} AND hashes = '{}')
    UPDATE reconciler.preexisting SET scope = NULL, listed_until = NULL WHERE ${isOfPage} AND hashes <> '{}'`.execute(
    tx,
  );
  if (await hadFirstListing(tx, pipelineId, scope)) return;
  await insertNote(tx, pipelineId, { firstKey: '', lastKey: LAST_KEY, hashes: [], scope, listedUntil: LAST_KEY });
}
