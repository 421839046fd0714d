import { isPattern } from '../config/patterns.js';
import type { Configured, Pipeline } from '../config/pipeline.js';
import type { Database } from '../db/database.js';
import type { RowSource } from '../model/rows.js';
import type { Scope } from '../model/scope.js';
import type { Store } from '../store/store.js';
import { patientLimit } from '../support/concurrency.js';

/** What a command has done so far, for whoever shows its progress. */
export class Meter {
  listed = 0;
  sent = 0;
  /** The pipelines that are being worked on. */
  readonly atWork = new Set<string>();
}

/** What all of a command's work shares. */
export interface Bounds {
  /** Asks to stop: requests to the store are aborted, and what is in flight is committed. */
  signal: AbortSignal;
  /** Work that makes no progress for this long is stuck, and other work goes on beside it. */
  patienceMs: number;
  /** How many more ranges may be listed at a time, beyond one for each walk. It bounds the memory of many pipelines. */
  spareListers: { left: number };
  meter: Meter;
}

/** What every step of the work on one pipeline needs. */
export interface Job extends Bounds {
  db: Database;
  pipeline: Pipeline;
  pipelineId: number;
  store: Store;
  /** The application's table. Set only under `feed: table`. */
  table: RowSource | undefined;
  /** Nothing may be stored. */
  isDry: boolean;
  scope: Scope;
  /** When the store was asked for the rules in `scope`, on its own clock. */
  rulesReadAt: number;
  /** The time of the first original event in the ledger. Infinity until there is one, and -Infinity if none is expected. */
  fedSince: number;
  /** From this time until `fedSince`, a write without an event may only mean that nothing feeds the ledger. */
  unfedFrom: number;
  /** The pipelines whose work this one took over under a new name. */
  predecessorIds: number[];
  /** When the bucket was created. Set only for a pattern's member, on a store whose creation dates are reliable. */
  bucketCreatedAt?: number | undefined;
  /** A key can be gone without a delete marker: the bucket has no versioning, or had none until lately. */
  infersRemovals: boolean;
  /** Aborts `signal`, for this pipeline alone. */
  abort(reason: unknown): void;
}

/** What it takes to list a bucket, with or without a ledger. */
export type Lister = Bounds & Pick<Job, 'pipeline' | 'store' | 'abort'>;

const PIPELINES_AT_ONCE = 8;
const PATIENCE_MS = 10_000;

const widestListing = (pipelines: readonly Configured[]) =>
  pipelines.reduce((widest, { listConcurrency }) => Math.max(widest, listConcurrency), 1);

export function boundsOf(pipelines: readonly Configured[], signal: AbortSignal, meter = new Meter()): Bounds {
  const spareListers = { left: PIPELINES_AT_ONCE * widestListing(pipelines) };
  return { signal, patienceMs: PATIENCE_MS, spareListers, meter };
}

/** One connection for each range that is listed at a time, one for each pipeline's drain, and two for leases. */
export function poolSize(pipelines: readonly Configured[]): number {
  const atOnce = pipelines.some(isPattern) ? PIPELINES_AT_ONCE : Math.min(pipelines.length, PIPELINES_AT_ONCE);
  // More would only queue inside Postgres.
  return Math.min(widestListing(pipelines), 24) + atOnce + 2;
}

/** Starts pipelines in order, a few at a time. All of them start in the first half of `timeLimitMs`, if there is one. */
export function pipelineLimit(pipelines: number, timeLimitMs: number | undefined) {
  const waves = Math.ceil(pipelines / PIPELINES_AT_ONCE);
  return patientLimit(PIPELINES_AT_ONCE, Math.min(2000, (timeLimitMs ?? Infinity) / 2 / waves));
}
