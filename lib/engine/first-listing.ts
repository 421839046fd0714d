import { readCoverage } from '../db/coverage.js';
import { gapStatesOf } from '../db/findings.js';
import { type Note, notesBetween } from '../db/preexisting.js';
import { isUnfinished, wouldSend } from '../model/gap-states.js';
import { compareKeys, endOfPrefix, type KeySpan } from '../model/keys.js';
import { listedScopeOf, placer, type Scope, wouldHaveNoted } from '../model/scope.js';
import type { Write } from '../model/types.js';
import { digestOf } from '../support/digest.js';
import { compareWithLedger } from './compare.js';
import type { Job } from './job.js';

// A write dated before coverage start either existed already, or arrived later with an old time, as the files of a tar
// do. The first listing of a key notes the writes that existed, so that later listings can recognize new arrivals.

/**
 * A short hash is enough, since it is compared only with the few thousand hashes of its own page. The hashes are stored,
 * so this function must never change.
 */
export function hashOf({ key, versionId, kind, etag, writtenAt }: Write): number {
  return digestOf(
    [key, versionId, etag],
    writtenAt | 0,
    Math.floor(writtenAt / 2 ** 32) ^ (kind === 'created' ? 0x5bd1e995 : 0),
  );
}

export interface OlderWrites {
  /** A first listing saw them. */
  noted: Write[];
  /** The first listing of their key did not see them. */
  appeared: Write[];
  /** Their key has had no first listing yet. */
  unseen: Write[];
}

const isBetween = (key: string, first: string, last: string) =>
  compareKeys(first, key) <= 0 && compareKeys(key, last) <= 0;

/** `writes` are in key order. */
export async function sortByNotes(
  { db, pipelineId }: Pick<Job, 'db' | 'pipelineId'>,
  { rules }: Pick<Scope, 'rules'>,
  writes: readonly Write[],
): Promise<OlderWrites> {
  const sorted: OlderWrites = { noted: [], appeared: [], unseen: [] };
  const first = writes[0];
  const last = writes.at(-1);
  if (!first || !last) return sorted;
  const notes = await notesBetween(db, pipelineId, first.key, last.key);
  const known = new Set(notes.flatMap(({ hashes }) => hashes));
  const wasListed = (write: Write) =>
    notes.some(
      ({ scope, firstKey, listedUntil }) =>
        scope && isBetween(write.key, firstKey, listedUntil ?? '') && wouldHaveNoted(scope, write, rules),
    );
  for (const write of writes) {
    if (known.size > 0 && known.has(hashOf(write))) sorted.noted.push(write);
    else (wasListed(write) ? sorted.appeared : sorted.unseen).push(write);
  }
  return sorted;
}

/** Those of the writes that the pipeline would still have had to send under a former name. */
async function leftBy(predecessorId: number, job: Job, scope: Scope, writes: readonly Write[]): Promise<Write[]> {
  const { db } = job;
  const former = { ...job, pipelineId: predecessorId };
  const place = placer({ ...scope, coverage: await readCoverage(db, predecessorId) }, -Infinity);
  const { missing } = await compareWithLedger(former, writes);
  const appeared = new Set((await sortByNotes(former, scope, missing)).appeared);
  const lost = missing.filter((write) => place(write) === 'expected' || appeared.has(write));
  const states = await gapStatesOf(db, predecessorId, lost);
  return lost.filter((_, index) => wouldSend(states[index]) || isUnfinished(states[index]));
}

/** `writes` are in key order, are not in the ledger, and are dated before their coverage or their rule. */
export async function sortOlder(job: Job, scope: Scope, writes: readonly Write[]): Promise<OlderWrites> {
  const { bucketCreatedAt, predecessorIds } = job;
  const { noted, appeared, unseen } = await sortByNotes(job, scope, writes);
  // If the bucket was created within coverage, none of its objects can predate coverage, whatever their times.
  const place = placer(scope, -Infinity);
  const isInNewBucket = (write: Write) =>
    bucketCreatedAt !== undefined && place({ ...write, writtenAt: bucketCreatedAt }) === 'expected';
  const lost = new Set(predecessorIds.length === 0 ? unseen.filter(isInNewBucket) : []);
  for (const id of unseen.length > 0 ? predecessorIds : [])
    for (const write of await leftBy(id, job, scope, unseen)) lost.add(write);
  return { noted, appeared: [...appeared, ...lost], unseen: unseen.filter((write) => !lost.has(write)) };
}

const lower = (a: string, b: string) => (compareKeys(a, b) <= 0 ? a : b);
const higher = (a: string, b: string) => (compareKeys(a, b) <= 0 ? b : a);

/** What a first listing stores of one page, if anything. `unseen` are in key order. */
export function noteOf({ store }: Job, scope: Scope, span: KeySpan, unseen: readonly Write[]): Note | undefined {
  const hashes = unseen.map(hashOf);
  const first = unseen[0]?.key;
  const last = unseen.at(-1)?.key;
  // If the store does not list in key order, a page proves nothing about other keys between its first and last.
  if (!store.traits.listsInOrder)
    return first && last ? { firstKey: first, lastKey: last, hashes, scope: null, listedUntil: null } : undefined;
  // No key holds NUL, so this is the first that can follow `after`.
  const firstKey = higher(span.prefix, span.after ? `${span.after}\u0001` : '');
  const listedUntil = lower(span.until ?? endOfPrefix(span.prefix), endOfPrefix(span.prefix));
  const lastKey = higher(higher(firstKey, listedUntil), last ?? '');
  return { firstKey, lastKey, hashes, scope: listedScopeOf(scope), listedUntil };
}
