import { transaction } from '../db/database.js';
import { adoptWrites, countUnsentIn, dismissSpan } from '../db/ledger.js';
import { logAction, type Operator } from '../db/operator-actions.js';
import { completeFirstListing } from '../db/preexisting.js';
import { compareWithLedger } from '../engine/compare.js';
import { sortOlder } from '../engine/first-listing.js';
import type { Job } from '../engine/job.js';
import { rangesOfPrefix } from '../engine/partition.js';
import { LISTING, readerOf } from '../engine/sources.js';
import { walkInMemory } from '../engine/walk.js';
import { announcedSince } from '../model/rules.js';
import { listedScopeOf, passesFilter, placer, prefixToList } from '../model/scope.js';
import type { Write } from '../model/types.js';
import { isInWindow, type Period } from '../model/window.js';

export interface Adoption {
  listed: number;
  /** Writes that the ledger lacked, and now takes as delivered. */
  adopted: number;
  /** Open gaps that will not be sent. */
  dismissed: number;
}

/** Hands `take` the wanted writes of each page that the ledger lacks, and adds up the counts that it gives. */
async function walkLacking(job: Job, isWanted: (write: Write) => boolean, take: (lacking: Write[]) => Promise<number>) {
  const { scope } = job;
  const counts = { listed: 0, adopted: 0 };
  const ranges = await rangesOfPrefix(job, prefixToList(scope, scope.rules.periods));
  await walkInMemory(job, readerOf(job, LISTING, scope.filter), ranges, async ({ writes }) => {
    const adopted = await take((await compareWithLedger(job, writes.filter(isWanted))).missing);
    counts.listed += writes.length;
    counts.adopted += adopted;
  });
  return counts;
}

/** Records the writes that existed before coverage as delivered. It hides no later loss, even one with an old time. */
export async function baseline(job: Job, operator: Operator): Promise<Adoption> {
  const { db, pipelineId, scope } = job;
  const place = placer(scope, -Infinity);
  async function adopt(lacking: Write[]): Promise<number> {
    const { noted, unseen } = await sortOlder(job, scope, lacking);
    return adoptWrites(db, pipelineId, 'adopted', [...noted, ...unseen]);
  }
  const adoption = { ...(await walkLacking(job, (write) => place(write) === 'older', adopt)), dismissed: 0 };
  await transaction(db, async (tx) => {
    await completeFirstListing(tx, pipelineId, listedScopeOf(scope));
    await logAction(tx, pipelineId, 'baseline', operator, adoption);
  });
  return adoption;
}

const isOfSpan =
  ({ scope }: Job, span: Period) =>
  (write: Write) =>
    isInWindow(write, span) &&
    passesFilter(write, scope.filter) &&
    announcedSince(scope.rules, write, write.writtenAt) !== 'none';

const SAMPLE_SIZE = 5;

/** What `assumeDelivered` would do, with the first few keys. It stores nothing. */
export async function previewAssumption(job: Job, span: Period): Promise<Adoption & { sampleKeys: string[] }> {
  const sampleKeys: string[] = [];
  const counts = await walkLacking(job, isOfSpan(job, span), async (lacking) => {
    sampleKeys.push(...lacking.slice(0, SAMPLE_SIZE - sampleKeys.length).map(({ key }) => key));
    return lacking.length;
  });
  return { ...counts, dismissed: await countUnsentIn(job.db, job.pipelineId, span), sampleKeys };
}

/** After a restore from backup: records the writes of a time span as delivered, because the operator says they were. */
export async function assumeDelivered(job: Job, span: Period, operator: Operator): Promise<Adoption> {
  const { db, pipelineId } = job;
  // The action is logged first, because even an interrupted run of it changes what the ledger claims.
  const bounds = { from: new Date(span.from), to: new Date(span.to) };
  const dismissed = await transaction(db, async (tx) => {
    await logAction(tx, pipelineId, 'assume delivered', operator, bounds);
    return dismissSpan(tx, pipelineId, span, `assumed delivered: ${operator.reason}`);
  });
  const assume = (lacking: Write[]) => adoptWrites(db, pipelineId, 'assumed', lacking);
  return { ...(await walkLacking(job, isOfSpan(job, span), assume)), dismissed };
}
