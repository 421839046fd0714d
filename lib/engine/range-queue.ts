import pLimit from 'p-limit';
import type { Database } from '../db/database.js';
import { fenced, keepLease, LEASE_POLL_MS, LeaseLost } from '../db/leases.js';
import {
  advanceRange,
  type ClaimedRange,
  claimRanges,
  failRange,
  type PageDone,
  type Queue,
  type RangesLeft,
  rangesLeft,
  rescueRanges,
} from '../db/ranges.js';
import { Outage } from '../model/outage.js';
import { problemOf } from '../support/errors.js';
import { pause } from '../support/timing.js';
import type { Job } from './job.js';
import type { Page, PageReader } from './sources.js';
import { type Claim, walk } from './walk.js';

// The stored ranges of runs are a job queue: any process takes the next one, under a lease, from its last committed page.

/** What is stored in the same transaction as a page's progress. Most pages have none, and their commit is far cheaper. */
type AlsoStore = (tx: Database) => Promise<void>;

/** Is called with each range's pages in order, and must `save` each. Different ranges are visited concurrently. */
export type Visit = (
  page: Page,
  save: (done: Omit<PageDone, 'rest'>, also?: AlsoStore) => Promise<void>,
) => Promise<void>;

/** A range that this process has taken. */
export interface LeasedRange extends ClaimedRange {
  save(done: PageDone, also?: AlsoStore): Promise<void>;
  /** Reads the rest of the range, and visits each page. If `isEnough` says so after a page, the rest stays in the queue. */
  list(read: PageReader, visit: Visit, isEnough?: () => Promise<boolean>): Promise<void>;
}

/** Another process has taken over the range, or its run has ended. */
class RangeGone extends LeaseLost {}

function claimOf(
  { db, pipelineId, store }: Job,
  claimed: ClaimedRange,
  processRange: (range: LeasedRange) => Promise<void>,
  onSave: (done: PageDone) => void,
): Claim {
  const { runId, partition, lease } = claimed;
  const release = keepLease(db, lease);
  let isDone = false;

  async function save(done: PageDone, also?: AlsoStore): Promise<void> {
    const commit = async (tx: Database) => {
      if (
        !(await advanceRange(tx, { pipelineId, runId, number: partition.number, lease }, done, store.takeListCalls()))
      )
        throw new RangeGone();
      await also?.(tx);
    };
    await (also ? db.transaction().execute(commit) : commit(db));
    isDone = !done.rest;
    onSave(done);
  }

  return {
    async run(follow) {
      async function list(read: PageReader, visit: Visit, isEnough?: () => Promise<boolean>): Promise<void> {
        for await (const page of follow(read(partition))) {
          await visit(page, (done, also) => save({ ...done, rest: page.rest }, also));
          if (page.rest && (await isEnough?.())) return;
        }
      }
      try {
        await processRange({ ...claimed, save, list });
      } catch (error) {
        if (!(error instanceof RangeGone)) throw error;
      }
    },
    async fail(failure) {
      try {
        await fenced(db, lease, (tx) => failRange(tx, runId, partition.number, problemOf(failure)));
      } catch (error) {
        if (!(error instanceof LeaseLost)) throw error;
      }
    },
    release: () => release(isDone),
  };
}

interface Worker {
  /** On the database's clock. A range that has failed since then is not tried again. */
  turnBeganAt: number;
  processRange(range: LeasedRange): Promise<void>;
  /** Is called when ranges were freed from a process that has died. */
  onRescue?(): void;
  /** Is called once for each run that stays unfinished, as soon as nothing more can be done for it. */
  onLeave?(left: RangesLeft): Promise<void>;
}

/**
 * Works on the queue until each range is done or has failed, the store is down, or the job is stopped. It waits for the
 * ranges that other processes work on, in case they die. Returns what is left.
 */
export async function workThrough(
  job: Job,
  queue: Queue,
  { turnBeganAt, processRange, onRescue, onLeave }: Worker,
): Promise<RangesLeft[]> {
  const { db, pipeline, signal } = job;
  const outage = new Outage();
  // Claims are made one at a time, because concurrent claims would all compete for the same range.
  const oneAtATime = pLimit(1);
  let rescuedAt = -Infinity;
  // A layout's ranges often take less time than a claim does, so those are claimed several at once. Longer ones are not,
  // since another process could work on them meanwhile.
  let smallInARow = 0;
  const claims: Claim[] = [];

  function noteSize({ rest }: PageDone): void {
    smallInARow = rest ? 0 : smallInARow + 1;
  }

  async function claimNext(): Promise<Claim | undefined> {
    if (claims.length > 0) return claims.shift();
    if (performance.now() - rescuedAt >= LEASE_POLL_MS) {
      rescuedAt = performance.now();
      if (await rescueRanges(db, queue, turnBeganAt)) onRescue?.();
    }
    const count = Math.max(1, Math.min(smallInARow, pipeline.listConcurrency));
    const claimed = await claimRanges(db, queue, count, { turnBeganAt, leaseMs: pipeline.lease });
    claims.push(...claimed.map((range) => claimOf(job, range, processRange, noteSize)));
    return claims.shift();
  }

  const releaseUnused = () => Promise.all(claims.splice(0).map((claim) => claim.release?.()));

  const leftRuns = new Set<number>();
  for (;;) {
    await walk(job, () => oneAtATime(claimNext), outage).finally(releaseUnused);
    const left = await rangesLeft(db, queue, turnBeganAt);
    const mustStop = outage.cause !== undefined || signal.aborted;
    for (const each of left.filter(({ runId, pending }) => (pending === 0 || mustStop) && !leftRuns.has(runId))) {
      leftRuns.add(each.runId);
      await onLeave?.(each);
    }
    if (mustStop || left.every(({ pending }) => pending === 0)) return left;
    await pause(LEASE_POLL_MS, signal);
  }
}
