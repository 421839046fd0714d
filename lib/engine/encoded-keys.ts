import { adoptWrites, forgetKeys, recentCreations } from '../db/ledger.js';
import { eventsOf } from '../db/ledger-lookups.js';
import { encodingsOf, formDecode } from '../model/keys.js';
import type { LedgerEvent, Write } from '../model/types.js';
import { isGone, lookUpLimit } from '../store/head.js';
import { onObjectsFault } from '../store/store-error.js';
import type { Job } from './job.js';

// EventBridge gives keys as they are, and they are recorded so. But AWS does not document that, and its own Python library
// decodes them. So a write that the ledger lacks is also looked for under its encoded key.

/** How soon after its write an event must have come, to count under another spelling. */
const LONGEST_DELAY_MS = 5000;

function isOf(write: Write, { kind, etag, eventTime, fromListing }: LedgerEvent): boolean {
  const isInTime = eventTime >= write.writtenAt && eventTime <= write.writtenAt + LONGEST_DELAY_MS;
  return !fromListing && kind === write.kind && etag === write.etag && (write.versionId !== '' || isInTime);
}

/** Whether the text cannot be an encoded key. */
function isPlainlyRaw(text: string): boolean {
  const decoded = formDecode(text);
  return (
    decoded === undefined || (decoded === text ? /[^\w.~/!*'()-]/.test(text) : !encodingsOf(decoded).includes(text))
  );
}

const usesEventBridge = ({ pipeline, scope }: Job) =>
  pipeline.envelope === 'eventbridge' ||
  scope.rules.periods.some(({ targets }) => targets.flat().some(({ target }) => target === 'EventBridge'));

/** Those of the writes whose event was recorded under an encoded key. The ledger is corrected, unless the job is dry. */
export async function recordedEncoded(job: Job, writes: readonly Write[]): Promise<Set<Write>> {
  const { db, pipelineId, store } = job;
  if (writes.length === 0 || !usesEventBridge(job)) return new Set();
  const spelt = writes.flatMap((write) => encodingsOf(write.key).map((key) => ({ ...write, key, write })));
  const events = await eventsOf(db, pipelineId, spelt, store.type);
  // If the encoded key was removed, or keys are known to come raw, the match is an object that was renamed.
  const matches = spelt.filter(({ write }, index) => {
    const own = events[index] ?? [];
    return own.some((event) => isOf(write, event)) && own.every(({ kind }) => kind === write.kind);
  });
  const recent = matches.length > 0 ? await recentCreations(db, pipelineId, 'originals') : [];
  const isRaw = recent.some(({ key }) => isPlainlyRaw(key));
  const limit = lookUpLimit();
  // If an object has the encoded key, the event is that object's.
  const isFree = (key: string) => limit(() => isGone(store, key)).catch(onObjectsFault(false));
  const free = isRaw ? [] : await Promise.all(matches.map(({ key }) => isFree(key)));
  const found = matches.filter((_, index) => free[index]);
  const delivered = found.map(({ write }) => write);
  if (!job.isDry) {
    await adoptWrites(db, pipelineId, 'assumed', delivered);
    // A creation of a key that does not exist would be taken for a lost removal.
    await forgetKeys(db, pipelineId, found);
  }
  return new Set(delivered);
}
