import { type RawBuilder, sql } from 'kysely';
import type { SharedSettings } from '../config/shared-settings.js';
import { type Database, row, transaction } from './database.js';
import { NOW } from './fragments.js';

// What relays, standing readers and `watch` report about themselves. The view `pipelines` compares these reports with
// the job's settings.

export type Role = 'relay' | 'reader' | 'watch';

export interface Process {
  id: string;
  role: Role;
  stopped: boolean;
}

/** What a process does for a pipeline, or for the buckets that a pattern is yet to get. */
export interface Served {
  pipeline: string;
  sink: string;
  settings: Partial<SharedSettings>;
  /** The source that the process reads as the feed. */
  source?: string | undefined;
  /** What is going wrong with a relay's sends, or why `watch` receives no events. For `watch` it is empty while its stream works. */
  problem?: string | undefined;
}

/** False when the database does not know the process. */
export async function renewProcess(db: Database, { id, stopped }: Process): Promise<boolean> {
  const renewing = db.updateTable('reconciler.process').set({ stopped, seen_at: NOW }).where('id', '=', id);
  return (await renewing.executeTakeFirstOrThrow()).numUpdatedRows > 0;
}

export function registerProcess(db: Database, process: Process, served: readonly Served[]): Promise<void> {
  const { id } = process;
  return transaction(db, async (tx) => {
    await sql`
      DELETE FROM reconciler.process WHERE id = ${id} OR id IN (
        SELECT id FROM reconciler.process WHERE seen_at < now() - interval '1 day' FOR UPDATE SKIP LOCKED
      )`.execute(tx);
    await tx
      .insertInto('reconciler.process')
      .values({ ...process, seen_at: NOW })
      .execute();
    await sql`
      INSERT INTO reconciler.process_pipeline (process_id, pipeline, sink, settings, source, problem)
      SELECT ${id}, * FROM json_to_recordset(${JSON.stringify(served)})
        AS (pipeline text, sink text, settings jsonb, source text, problem text)
      ON CONFLICT DO NOTHING`.execute(tx);
  });
}

/** Call this when the job changes its sink, so that a stopped relay that used the old sink is not reported as a mismatch. */
export async function forgetEndedRelays(db: Database, pipeline: string, sink: string): Promise<void> {
  await sql`
    DELETE FROM reconciler.process_pipeline s USING reconciler.process r
    WHERE r.id = s.process_id AND r.role = 'relay' AND s.pipeline = ${pipeline} AND s.sink = ${sink}
      AND NOT reconciler.is_alive(r.stopped, r.seen_at)`.execute(db);
}

export interface ProcessState extends Pick<Served, 'sink' | 'settings'> {
  role: Role;
  alive: boolean;
  problem: string | null;
}

/** The pipeline's processes of the last day: the living first, and then by their last heartbeat. A `watch` or a reader that stopped in good order is left out. */
export const processesOf = (name: RawBuilder<unknown> | string) => sql<ProcessState[]>`(
  SELECT coalesce(json_agg(
    json_build_object('role', r.role, 'alive', alive, 'sink', s.sink, 'settings', s.settings, 'problem', s.problem)
    ORDER BY alive DESC, s.problem, r.seen_at DESC
  ), '[]')
  FROM reconciler.process_pipeline s JOIN reconciler.process r ON r.id = s.process_id, reconciler.is_alive(r.stopped, r.seen_at) alive
  WHERE s.pipeline = ${name} AND r.seen_at > now() - interval '1 day' AND (r.role = 'relay' OR NOT r.stopped)
)`;

/** The healthiest `watch` process, given the order of `processesOf`. */
export const watchAmong = (processes: readonly ProcessState[]) =>
  processes.find(({ role, problem }) => role === 'watch' && problem !== null);

export async function hasWatcher(db: Database, name: string): Promise<boolean> {
  const { processes } = await row(db, sql<{ processes: ProcessState[] }>`SELECT ${processesOf(name)} AS processes`);
  return watchAmong(processes) !== undefined;
}
