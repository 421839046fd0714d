import pLimit from 'p-limit';
import { type Database, DatabaseFailure } from '../db/database.js';
import { fenced, keepLease, LEASE_POLL_MS, LeaseLost } from '../db/leases.js';
import { advanceRange, claimRange, failRange, type PageDone, type Partition, rangesLeft } from '../db/ranges.js';
import type { KeySpan } from '../model/keys.js';
import { Outage } from '../model/outage.js';
import { isUnanswered } from '../store/store-error.js';
import { TaskGroup } from '../support/concurrency.js';
import { Failure } from '../support/errors.js';
import { pause } from '../support/timing.js';
import type { Job, Lister } from './job.js';
import type { Page, Reader } from './sources.js';

/** Commits that a page is done, together with whatever `work` stores. Most pages need no `work`, and their commit is far cheaper. */
type Save = (done: Omit<PageDone, 'rest'>, work?: (tx: Database) => Promise<void>) => Promise<void>;

/** Is called with each partition's pages in order. Different partitions are visited concurrently. */
export type Visit = (page: Page, save: Save) => Promise<void>;

/** One process's hold on a partition. */
interface Claim {
  partition: Partition;
  /** Keeps the hold for as long as the work takes. */
  during(work: () => Promise<void>): Promise<void>;
  saver(page: Page): Save;
  fail(error: Failure): Promise<void>;
}

/** Gives a partition that nobody works on and that has not failed, if there is one. */
type Claimer = () => Promise<Claim | undefined>;

/** Whether the source failed, and not our database or lease. Such an error fails only the partition being read. */
const isPartitionsFault = (error: unknown): error is Failure =>
  error instanceof Failure && !(error instanceof DatabaseFailure || error instanceof LeaseLost);

/** Limits the extra workers for stalled pages, so that a store that is slow everywhere does not get ever more requests. */
const STAND_INS_PER_LISTER = 4;

/** Reads partitions until none is left to claim, the store is down, or the job is stopped. */
async function walk(job: Lister, read: Reader, claimNext: Claimer, visit: Visit, outage: Outage): Promise<void> {
  const { signal, spareListers, meter } = job;
  const workers = new TaskGroup(job.abort);
  let started = 0;
  let extraWorkers = 0;
  let allAreTaken = false;

  async function readPartition(claim: Claim): Promise<void> {
    let arrived = watchForStall();
    try {
      for await (const page of read(claim.partition)) {
        arrived();
        await visit(page, claim.saver(page));
        meter.listed += page.writes.length;
        outage.noteSuccess();
        if (signal.aborted) return;
        addWorker();
        arrived = watchForStall();
      }
    } catch (error) {
      if (signal.aborted && error === signal.reason) return;
      if (!isPartitionsFault(error)) throw error;
      outage.noteFailure(error.message, !isUnanswered(error));
      await claim.fail(error);
    } finally {
      arrived();
    }
  }

  /** While a page is overdue, an extra worker reads other partitions. Call the returned function when the wait ends. */
  function watchForStall(): () => void {
    let isStalled = true;
    const timer = setTimeout(() => {
      if (allAreTaken || extraWorkers >= STAND_INS_PER_LISTER * job.pipeline.listConcurrency) return;
      extraWorkers++;
      workers.add(work(() => isStalled).finally(() => extraWorkers--));
    }, job.patienceMs);
    return () => {
      isStalled = false;
      clearTimeout(timer);
    };
  }

  async function work(isNeeded = () => true): Promise<void> {
    while (!allAreTaken && !signal.aborted && !outage.cause && isNeeded()) {
      const claim = await claimNext();
      allAreTaken ||= !claim;
      if (!claim) return;
      addWorker();
      await claim.during(() => readPartition(claim));
    }
  }

  /** Workers are added only while there is work for them, since each may open a connection. */
  function addWorker(): void {
    if (allAreTaken || started >= job.pipeline.listConcurrency || spareListers.left <= 0) return;
    started++;
    spareListers.left--;
    workers.add(work().finally(() => spareListers.left++));
  }

  started++;
  workers.add(work());
  await workers.ended();
}

/**
 * A walk that saves no progress. It throws if it is stopped or a partition fails, but a failure is thrown only after the
 * other partitions have been tried.
 */
export async function walkInMemory(
  job: Lister,
  read: Reader,
  spans: readonly KeySpan[],
  visit: (page: Page) => Promise<void>,
): Promise<void> {
  const waiting = spans.map((span, index): Partition => ({ ...span, number: index + 1, position: 0 })).values();
  let failure: Failure | undefined;
  const claimNext: Claimer = async () => {
    const { value: partition } = waiting.next();
    return (
      partition && {
        partition,
        during: (work) => work(),
        saver: () => async () => {},
        async fail(error) {
          failure ??= error;
        },
      }
    );
  };
  await walk(job, read, claimNext, visit, new Outage());
  if (failure) throw failure;
  job.signal.throwIfAborted();
}

class RangeGone extends LeaseLost {}

function leasedClaims({ db, pipeline, pipelineId }: Job, runId: number, turnBeganAt: number): Claimer {
  // Claims are made one at a time, because concurrent claims would all compete for the same range.
  const inTurn = pLimit(1);
  return async () => {
    const claimed = await inTurn(() => claimRange(db, runId, { turnBeganAt, leaseMs: pipeline.lease }));
    if (!claimed) return undefined;
    const { partition, lease } = claimed;
    const { number } = partition;
    let isDone = false;
    return {
      partition,
      async during(work) {
        const release = keepLease(db, lease);
        try {
          await work();
        } catch (error) {
          // RangeGone means that another process has taken over the range, or that the run has ended.
          if (!(error instanceof RangeGone)) throw error;
        } finally {
          await release(isDone);
        }
      },
      saver:
        ({ rest }) =>
        async (done, work) => {
          const commit = async (tx: Database) => {
            if (!(await advanceRange(tx, { pipelineId, runId, number, lease }, { ...done, rest })))
              throw new RangeGone();
            await work?.(tx);
          };
          await (work ? db.transaction().execute(commit) : commit(db));
          isDone = !rest;
        },
      fail: ({ message }) =>
        fenced(db, lease, (tx) => failRange(tx, runId, number, message)).catch((error) => {
          if (!(error instanceof LeaseLost)) throw error;
        }),
    };
  };
}

/**
 * Continues a run's ranges from their last committed page. Any number of processes may do so at once. Unless `onlyHelps`
 * is set, it waits for the ranges that other processes list, and takes over those of a process that died.
 */
export async function walkRun(
  job: Job,
  read: Reader,
  { runId, turnBeganAt, onlyHelps }: { runId: number; turnBeganAt: number; onlyHelps?: boolean },
  visit: Visit,
): Promise<{ isWhole: boolean; error: string | null }> {
  const outage = new Outage();
  for (;;) {
    await walk(job, read, leasedClaims(job, runId, turnBeganAt), visit, outage);
    const { left, pending, error } = await rangesLeft(job.db, runId, turnBeganAt);
    if (pending === 0 || onlyHelps || outage.cause || job.signal.aborted) return { isWhole: left === 0, error };
    await pause(LEASE_POLL_MS, job.signal);
  }
}
