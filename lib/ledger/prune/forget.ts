import { sql } from 'kysely';
import { logAction, type Operator } from '../actions.js';
import { unfinishedBackfills } from '../backfills.js';
import { rows, transaction } from '../database.js';
import { leaderLease, senderLease } from '../leases.js';
import { type Deleting, deleteInBatches } from './by-age.js';

/** Whether a process leads, sends or backfills for the pipeline just now. */
export async function isAtWork({ db }: Deleting, id: number): Promise<boolean> {
  const names = [leaderLease(id), senderLease(id)];
  const held = await rows(db, sql`SELECT FROM reconciler.lease WHERE name = ANY (${names}) AND expires_at > now()`);
  return held.length > 0 || (await unfinishedBackfills(db)).some(({ pipelineId, alive }) => pipelineId === id && alive);
}

/** Deletes all that is known of a pipeline. Its own row goes last, so that an interrupted call can be repeated. */
export async function deletePipeline(
  deleting: Deleting,
  { id, name, bucket }: { id: number; name: string; bucket: string },
  operator: Operator,
) {
  const from = (table: string) => deleteInBatches(deleting, table, sql`pipeline_id = ${id}`);
  const deleted = { ledgerRows: await from('ledger'), gaps: await from('gap'), runs: await from('run') };
  for (const table of ['live_key', 'gap_total', 'run_total']) await from(table);
  if (deleting.dryRun || deleting.signal.aborted) return deleted;
  await transaction(deleting.db, async (tx) => {
    await sql`DELETE FROM reconciler.pipeline WHERE id = ${id}`.execute(tx);
    // A reader's checkpoints hold for one set of pipelines only, so nothing would move these again.
    await sql`DELETE FROM reconciler.stream_reader WHERE ${name} = ANY (pipelines)`.execute(tx);
    await logAction(tx, null, 'forget', operator, { pipeline: name, bucket, ...deleted });
  });
  return deleted;
}
