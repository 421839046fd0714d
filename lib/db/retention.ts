import { type RawBuilder, sql } from 'kysely';
import { CLOSED } from '../model/gap-states.js';
import type { KeySpan } from '../model/keys.js';
import type { ClosedGap, LedgerRow } from '../model/needless.js';
import { type Database, row, rows, transaction } from './database.js';
import { isAnyOf, keyInSpan, millis, stateIn, timestamp } from './fragments.js';
import { isLeased, senderLease } from './leases.js';
import { logAction, type Operator } from './operator-actions.js';
import { hasLiveRun, latestRuns } from './runs.js';
import type { DB } from './schema.js';
import { forgetUnusedCheckpoints } from './stream-checkpoints.js';
import { quarantineUnsent } from './unsent-events.js';

type Unqualified<Name> = Name extends `reconciler.${infer Table}` ? Table : never;
type Table = Unqualified<keyof DB>;

/** Rows and gaps of one pipeline from before these times, on the database's clock, are old. */
export interface Cutoffs {
  pipelineId: number;
  /** When the pruning began. */
  now: number;
  /** A version that has been missing since before this time is treated as really gone. */
  absence: number;
  ledger: number;
  evidence: number;
}

const IDENTITY = sql.raw('key, version_id, etag, sequencer, kind');
const IS_CLOSED = stateIn('state', CLOSED);

/** The next old rows of a span, in key order. */
export function oldRows(
  db: Database,
  { pipelineId, ledger }: Cutoffs,
  { span, after, limit }: { span: KeySpan; after: LedgerRow | undefined; limit: number },
): Promise<LedgerRow[]> {
  const isNext = after
    ? sql`(${IDENTITY}) > (${after.key}, ${after.versionId}, ${after.etag}, ${after.sequencer}, ${after.kind})`
    : sql`true`;
  return rows(
    db,
    sql<LedgerRow>`
      SELECT key, version_id AS "versionId", etag, sequencer, kind, from_listing AS "fromListing",
        ${millis('event_time')} AS "eventTime"
      FROM reconciler.ledger
      WHERE pipeline_id = ${pipelineId} AND ${keyInSpan(span)} AND ${isNext}
        AND (recorded_at < ${timestamp(ledger)}) IS TRUE -- so that the index of times is not used for every page
      ORDER BY ${IDENTITY} LIMIT ${limit}`,
  );
}

/** The next old closed gaps of a span, in key order. */
export function oldGaps(
  db: Database,
  { pipelineId, evidence }: Cutoffs,
  { span, after, limit }: { span: KeySpan; after: ClosedGap | undefined; limit: number },
): Promise<ClosedGap[]> {
  return rows(
    db,
    sql<ClosedGap>`
      SELECT id, key, version_id AS "versionId", kind, etag, ${millis('written_at')} AS "writtenAt", state, sequencer
      FROM reconciler.gap
      WHERE pipeline_id = ${pipelineId} AND ${keyInSpan(span)} AND ${IS_CLOSED} AND closed_at < ${timestamp(evidence)}
        AND ${after ? sql`key >= ${after.key} AND (key, id) > (${after.key}, ${after.id})` : sql`true`}
      ORDER BY key, id LIMIT ${limit}`,
  );
}

export interface KeyInUse {
  key: string;
  hasUnfinishedGap: boolean;
  hasRecentEvent: boolean;
  /** Runs have recorded the key as live, or are still deciding whether it was removed. */
  isWatched: boolean;
  /** The versions that its own events say are gone. */
  endedVersions: Set<string>;
}

export async function usesOfKeys(db: Database, { pipelineId, ledger }: Cutoffs, keys: string[]): Promise<KeyInUse[]> {
  const exists = (table: string, condition = sql`true`) => sql`EXISTS (
    SELECT FROM ${sql.table(`reconciler.${table}`)} WHERE (pipeline_id, key) = (${pipelineId}, given.key) AND ${condition} OFFSET 0
  )`;
  const uses = await rows(
    db,
    sql<Omit<KeyInUse, 'endedVersions'> & { ended: string[] }>`
      SELECT key, ${exists('gap', sql`NOT ${IS_CLOSED}`)} AS "hasUnfinishedGap",
        ${exists('ledger', sql`NOT (recorded_at < ${timestamp(ledger)}) IS TRUE`)} AS "hasRecentEvent",
        ${exists('live_key')} AS "isWatched",
        ARRAY(
          SELECT version_id FROM reconciler.ledger WHERE (pipeline_id, key) = (${pipelineId}, given.key) GROUP BY version_id
          -- A version has either a creation or is a delete marker, so a removal of the former is its deletion.
          HAVING CASE WHEN version_id <> '' THEN count(DISTINCT kind) = 2
            ELSE max(event_time) FILTER (WHERE kind = 'removed') = max(event_time) END
        ) AS ended
      FROM unnest(${keys}::text[]) AS given (key)`,
  );
  return uses.map(({ ended, ...use }) => ({ ...use, endedVersions: new Set(ended) }));
}

/** A row that was recorded again in the meantime stays. */
export async function deleteRows(db: Database, { pipelineId, ledger }: Cutoffs, doomed: LedgerRow[]): Promise<number> {
  const column = (name: keyof LedgerRow) => sql`${doomed.map((row) => row[name])}::text[]`;
  const { numAffectedRows } = await sql`
    DELETE FROM reconciler.ledger WHERE ctid = ANY (ARRAY(
      SELECT found.ctid
      FROM unnest(${sql.join((['key', 'versionId', 'etag', 'sequencer', 'kind'] as const).map(column))}) AS d (${IDENTITY})
      CROSS JOIN LATERAL (
        SELECT ctid FROM reconciler.ledger
        WHERE (pipeline_id, ${IDENTITY}) = (${pipelineId}, d.key, d.version_id, d.etag, d.sequencer, d.kind) OFFSET 0
      ) found
    )) AND (recorded_at < ${timestamp(ledger)}) IS TRUE`.execute(db);
  return Number(numAffectedRows);
}

/** A gap that was reopened in the meantime stays. */
export async function deleteGaps(db: Database, { evidence }: Cutoffs, doomed: ClosedGap[]): Promise<number> {
  const { numDeletedRows } = await db
    .deleteFrom('reconciler.gap')
    .where(
      isAnyOf(
        'id',
        doomed.map(({ id }) => id),
      ),
    )
    .where(IS_CLOSED)
    .where('closed_at', '<', timestamp(evidence))
    .executeTakeFirstOrThrow();
  return Number(numDeletedRows);
}

/** Call this before deleting anything, so that no report mistakes a pruned period for a period without losses. */
export async function notePrune(db: Database, { pipelineId, evidence, ledger }: Cutoffs): Promise<void> {
  await db
    .updateTable('reconciler.pipeline')
    .set({ ledger_pruned_before: sql`greatest(ledger_pruned_before, ${timestamp(ledger)})` })
    .set({ pruned_before: sql`greatest(pruned_before, ${timestamp(evidence)})` })
    .where('id', '=', pipelineId)
    .execute();
}

const BATCH = 5000;

export interface Deleting {
  db: Database;
  /** Only counts. */
  dryRun: boolean;
  signal: AbortSignal;
}

/** Deletes the rows `old` of a table that meet a condition, in short transactions, and counts them. */
async function deleteInBatches(
  { db, dryRun, signal }: Deleting,
  table: Table,
  condition: RawBuilder<unknown>,
): Promise<number> {
  const name = sql.table(`reconciler.${table}`);
  const matching = sql`FROM ${name} old WHERE ${condition}`;
  if (dryRun) return (await row(db, sql<{ count: number }>`SELECT count(*) ${matching}`)).count;
  let total = 0;
  for (let deleted = BATCH; deleted === BATCH && !signal.aborted; total += deleted) {
    const query = sql`DELETE FROM ${name} WHERE ctid = ANY (ARRAY(SELECT ctid ${matching} LIMIT ${BATCH}))`;
    deleted = Number((await query.execute(db)).numAffectedRows);
  }
  return total;
}

const ofPipeline = (id: number | null) => (id === null ? sql`pipeline_id IS NULL` : sql`pipeline_id = ${id}`);

/** The latest scheduled run stays, and so does the latest result of each kind of check: health is read from them. */
export async function pruneRecords(deleting: Deleting, pipelineId: number | null, before: number) {
  const ours = ofPipeline(pipelineId);
  const cutoff = timestamp(before);
  const { mayTrimLog } = await row(
    deleting.db,
    sql<{ mayTrimLog: boolean }>`SELECT has_table_privilege('reconciler.operator_action', 'DELETE') AS "mayTrimLog"`,
  );
  const latestId = sql`(SELECT id FROM ${latestRuns(sql`${pipelineId}::integer`, { limit: 1 })} latest)`;
  const isOld = (column: string) => sql`${ours} AND ${sql.ref(column)} < ${cutoff} AND id IS DISTINCT FROM ${latestId}`;
  const runs = await deleteInBatches(
    deleting,
    'run',
    sql`${isOld('finished_at')} AND state NOT IN ('running', 'sending')`,
  );
  return {
    runs: runs + (await deleteInBatches(deleting, 'failed_attempt', isOld('failed_at'))),
    checkResults: await deleteInBatches(
      deleting,
      'check_result',
      sql`${ours} AND checked_at < ${cutoff}
        AND id NOT IN (SELECT max(id) FROM reconciler.check_result WHERE ${ours} GROUP BY kind)`,
    ),
    // A role that may only add to the log leaves it whole.
    operatorActions: mayTrimLog
      ? await deleteInBatches(deleting, 'operator_action', sql`${ours} AND acted_at < ${cutoff}`)
      : 0,
  };
}

/** Call this after a whole listing. An absence that was not seen again means the version is back, or its rows are gone. */
export async function forgetAbsences(deleting: Deleting, { pipelineId, now }: Cutoffs): Promise<void> {
  await deleteInBatches(deleting, 'absence', sql`pipeline_id = ${pipelineId} AND seen_at < ${timestamp(now)}`);
}

/** What belongs to no pipeline. */
export async function pruneShared(deleting: Deleting, before: number) {
  const { checkResults, operatorActions } = await pruneRecords(deleting, null, before);
  return {
    checkResults,
    operatorActions,
    // A message that was never forwarded is the only copy of its event.
    quarantined: await deleteInBatches(
      deleting,
      'quarantined_message',
      sql`purpose = 'record' AND received_at < ${timestamp(before)}`,
    ),
    // The holder of a lease that has only just expired may still renew it.
    leases: await deleteInBatches(deleting, 'lease', sql`expires_at < now() - interval '1 hour'`),
  };
}

/** Whether a process lists, sends or backfills for the pipeline just now. */
export async function isAtWork({ db }: Deleting, id: number): Promise<boolean> {
  const { sending } = await row(db, sql<{ sending: boolean }>`SELECT ${isLeased(senderLease(id))} AS sending`);
  return sending || hasLiveRun(db, id);
}

/** Deletes all that is known of a pipeline. Its own row goes last, so that an interrupted call can be repeated. */
export async function deletePipeline(
  deleting: Deleting,
  { id, name, bucket }: { id: number; name: string; bucket: string },
  operator: Operator,
) {
  const from = (table: Table) => deleteInBatches(deleting, table, sql`pipeline_id = ${id}`);
  await deleteInBatches(deleting, 'outbox', sql`pipeline_id = ${id} AND purpose <> 'original'`);
  const deleted = {
    ledgerRows: await from('ledger'),
    gaps: await from('gap'),
    runs: (await from('run')) + (await from('failed_attempt')),
  };
  for (const table of ['live_key', 'absence', 'first_event', 'event_origin', 'gap_total', 'run_total'] as const)
    await from(table);
  if (deleting.dryRun || deleting.signal.aborted) return deleted;
  await transaction(deleting.db, async (tx) => {
    await quarantineUnsent(tx, id, `the relay had stored it for pipeline ${name}, which was forgotten`);
    await tx.deleteFrom('reconciler.outbox').where('pipeline_id', '=', id).execute();
    await tx.deleteFrom('reconciler.pipeline').where('id', '=', id).execute();
    await forgetUnusedCheckpoints(tx);
    await logAction(tx, null, 'forget', operator, { pipeline: name, bucket, ...deleted });
  });
  return deleted;
}
