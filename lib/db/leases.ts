import { type RawBuilder, sql } from 'kysely';
import { Failure } from '../support/errors.js';
import { pause } from '../support/timing.js';
import { type Database, limitIdleTime, rows } from './database.js';
import { interval } from './fragments.js';

/** The right to do one piece of long work, until it expires on the database's clock. */
export interface Lease {
  name: string;
  fence: number;
  durationMs: number;
}

export class LeaseLost extends Failure {}

const lost = ({ name }: Lease) => new LeaseLost(`this process stalled past its lease, and another took over (${name})`);

/** Held only while a process starts a scheduled run. */
export const plannerLease = (pipelineId: number) => `plan ${pipelineId}`;
export const senderLease = (pipelineId: number) => `send ${pipelineId}`;
/** Held by the one process that will end a run: that which closed its window, or which works on the backfill. */
export const runLease = (runId: number) => `run ${runId}`;
/** The same name, for a row `r` of `run`. */
export const RUN_LEASE = sql`'run ' || r.id`;

/** How often a process that waits for another's work looks again. */
export const LEASE_POLL_MS = 250;

export function isLeased(name: RawBuilder<unknown> | string): RawBuilder<boolean> {
  return sql`EXISTS (SELECT FROM reconciler.lease WHERE name = ${name} AND expires_at > clock_timestamp())`;
}

const expiry = (durationMs: number) => sql<Date>`clock_timestamp() + ${interval(durationMs)}`;

/**
 * A statement that takes the lease that each row of `names` names, unless it is held, and gives its name and fence. It takes
 * them in order, so that two such statements cannot deadlock.
 */
export const takingLease = (names: RawBuilder<unknown>, durationMs: number) => sql<{ name: string; fence: number }>`
  INSERT INTO reconciler.lease AS l (name, expires_at)
  SELECT wanted.name, ${expiry(durationMs)} FROM ${names} wanted WHERE NOT ${isLeased(sql`wanted.name`)} ORDER BY 1
  ON CONFLICT (name) DO UPDATE SET fence = excluded.fence, expires_at = excluded.expires_at
  WHERE l.expires_at <= clock_timestamp()
  RETURNING name, fence`;

/** A statement that renews a lease, or else ends it. It gives a row only if the lease was still ours. */
export const usingLease = ({ name, fence, durationMs }: Lease, ends: boolean) => sql`
  ${ends ? sql`DELETE FROM reconciler.lease` : sql`UPDATE reconciler.lease SET expires_at = ${expiry(durationMs)}`}
  WHERE name = ${name} AND fence = ${fence} RETURNING fence`;

/** Returns undefined while another process holds the lease. */
export async function acquireLease(db: Database, name: string, durationMs: number): Promise<Lease | undefined> {
  const [won] = await rows(db, takingLease(sql`(SELECT ${name}::text AS name)`, durationMs));
  return won && { ...won, durationMs };
}

/** Waits until the holder ends or dies. Undefined when a signal aborts first. */
export async function awaitLease(
  db: Database,
  name: string,
  durationMs: number,
  ...signals: AbortSignal[]
): Promise<Lease | undefined> {
  while (!signals.some(({ aborted }) => aborted)) {
    const lease = await acquireLease(db, name, durationMs);
    if (lease) return lease;
    await pause(LEASE_POLL_MS, signals[0]);
  }
  return undefined;
}

export async function renewLease(db: Database, lease: Lease): Promise<void> {
  if ((await rows(db, usingLease(lease, false))).length === 0) throw lost(lease);
}

/** Takes a lease away, so that its holder can commit no more. */
export async function revokeLease(db: Database, name: string): Promise<void> {
  await db.deleteFrom('reconciler.lease').where('name', '=', name).execute();
}

/** How long a transaction under this lease may stay idle. */
export const idleLimitOf = ({ durationMs }: Lease) => Math.max(durationMs, 5000);

/** A transaction that commits only while the lease is ours; otherwise it throws LeaseLost. */
export function fenced<T>(db: Database, lease: Lease, work: (tx: Database) => Promise<T>): Promise<T> {
  return db.transaction().execute(async (tx) => {
    const [held] = await rows(tx, sql`${usingLease(lease, false)}, ${limitIdleTime(idleLimitOf(lease))}`);
    if (!held) throw lost(lease);
    return work(tx);
  });
}

/** Renews the lease until the returned function is called. That function releases the lease, unless `hasEnded` is set. */
export function keepLease(db: Database, lease: Lease): (hasEnded?: boolean) => Promise<void> {
  let isKept = true;
  // Failures need no handling here: the next fenced transaction meets them, and an unreleased lease expires.
  const heartbeat = setTimeout(async () => {
    await renewLease(db, lease).catch(() => {});
    if (isKept) heartbeat.refresh();
  }, lease.durationMs / 3);
  return async (hasEnded) => {
    isKept = false;
    clearTimeout(heartbeat);
    if (!hasEnded) await rows(db, usingLease(lease, true)).catch(() => {});
  };
}

/** Renews the lease while the work runs, and releases it afterwards. */
export function holding<T>(db: Database, lease: Lease, work: () => Promise<T>): Promise<T> {
  const release = keepLease(db, lease);
  return work().finally(release);
}
