import { DatabaseFailure } from '../db/database.js';
import { LeaseLost } from '../db/leases.js';
import type { Partition } from '../db/ranges.js';
import type { KeySpan } from '../model/keys.js';
import { Outage } from '../model/outage.js';
import { isUnanswered } from '../store/store-error.js';
import { TaskGroup } from '../support/concurrency.js';
import { Failure, problemOf } from '../support/errors.js';
import type { Lister } from './job.js';
import type { Page, PageReader } from './sources.js';

// The pool of workers that reads a source's partitions side by side.

/** Passes a partition's pages on while the pool watches for a stall. It ends early when the job is stopped. */
export type Follow = (pages: AsyncIterable<Page>) => AsyncIterable<Page>;

/** One worker's hold on a partition. */
export interface Claim {
  run(follow: Follow): Promise<void>;
  /** Is called if the work throws an error that concerns only this partition. */
  fail(error: Failure): Promise<void>;
  release?(): Promise<void>;
}

/** Whether the source failed, and not our database or lease. Such an error fails only the partition being read. */
const isPartitionsFault = (error: unknown): error is Failure =>
  error instanceof Failure && !(error instanceof DatabaseFailure || error instanceof LeaseLost);

/** Limits the extra workers for stalled pages, so that a store that is slow everywhere does not get ever more requests. */
const EXTRA_WORKERS_PER_LISTER = 4;

/** Works on partitions until none is left to claim, the store is down, or the job is stopped. */
export async function walk(job: Lister, claimNext: () => Promise<Claim | undefined>, outage: Outage): Promise<void> {
  const { signal, spareListers, meter } = job;
  const workers = new TaskGroup(job.abort);
  let started = 0;
  let extraWorkers = 0;
  let allAreTaken = false;

  async function* follow(pages: AsyncIterable<Page>): AsyncGenerator<Page> {
    let arrived = watchForStall();
    try {
      for await (const page of pages) {
        arrived();
        yield page;
        meter.listed += page.writes.length;
        outage.noteSuccess();
        if (signal.aborted) return;
        addWorker();
        arrived = watchForStall();
      }
    } finally {
      arrived();
    }
  }

  async function workOn(claim: Claim): Promise<void> {
    try {
      await claim.run(follow);
    } catch (error) {
      if (signal.aborted && error === signal.reason) return;
      if (!isPartitionsFault(error)) throw error;
      outage.noteFailure(problemOf(error), !isUnanswered(error));
      await claim.fail(error);
    } finally {
      await claim.release?.();
    }
  }

  /** While a page is overdue, an extra worker reads other partitions. Call the returned function when the wait ends. */
  function watchForStall(): () => void {
    let isStalled = true;
    const timer = setTimeout(() => {
      if (allAreTaken || extraWorkers >= EXTRA_WORKERS_PER_LISTER * job.pipeline.listConcurrency) return;
      extraWorkers++;
      workers.add(keepClaiming(() => isStalled).finally(() => extraWorkers--));
    }, job.patienceMs);
    return () => {
      isStalled = false;
      clearTimeout(timer);
    };
  }

  /** A worker always asks for one more, since the range that it finished may have made a run's last range ready. */
  async function keepClaiming(isNeeded = () => true): Promise<void> {
    while (!signal.aborted && !outage.cause && isNeeded()) {
      const claim = await claimNext();
      allAreTaken ||= !claim;
      if (!claim) return;
      addWorker();
      await workOn(claim);
    }
  }

  /** Workers are added only while there is work for them, since each may open a connection. */
  function addWorker(): void {
    if (allAreTaken || started >= job.pipeline.listConcurrency || spareListers.left <= 0) return;
    started++;
    spareListers.left--;
    workers.add(keepClaiming().finally(() => spareListers.left++));
  }

  started++;
  workers.add(keepClaiming());
  await workers.ended();
}

/**
 * A walk that saves no progress. It throws if it is stopped or a partition fails, but a failure is thrown only after the
 * other partitions have been tried.
 */
export async function walkInMemory(
  job: Lister,
  read: PageReader,
  spans: readonly KeySpan[],
  visit: (page: Page) => Promise<void>,
): Promise<void> {
  const waiting = spans.map((span, index): Partition => ({ ...span, number: index + 1, position: 0 })).values();
  let failure: Failure | undefined;
  async function claimNext(): Promise<Claim | undefined> {
    const { value: partition } = waiting.next();
    if (!partition) return undefined;
    return {
      async run(follow) {
        for await (const page of follow(read(partition))) await visit(page);
      },
      async fail(error) {
        failure ??= error;
      },
    };
  }
  await walk(job, claimNext, new Outage());
  if (failure) throw failure;
  job.signal.throwIfAborted();
}
