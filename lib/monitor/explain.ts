import { matchesFilter } from '../events/keys.js';
import type { Write } from '../events/types.js';
import { readCoverage } from '../ledger/coverage.js';
import type { Database } from '../ledger/database.js';
import type { PipelineHealth } from '../ledger/health.js';
import { deliveriesOfKey, gapsOfKey } from '../ledger/key-history.js';
import { findPipeline, type PipelineState } from '../ledger/pipelines.js';
import { isHidden, versionsOf } from '../store/key-versions.js';
import type { Store } from '../store/store.js';
import { count } from '../support/text.js';
import { type KnownWrite, knownWrites } from './key-writes.js';
import { type TimelineEntry, timelineOf } from './timeline.js';
import { type Judgement, judgeWrite, outsideFilter, VERDICT_LABELS } from './verdict.js';

/** The verdict is of the key's newest write of a kind that the pipeline reconciles. */
export interface Explanation extends Judgement {
  pipeline: string;
  bucket: string;
  key: string;
  /** The verdict in words. */
  label: string;
  storeAsked: boolean;
  /** What qualifies the verdict. Show them with it. */
  notes: string[];
  timeline: TimelineEntry[];
}

interface KeyVersions {
  writes: Write[];
  hidden: boolean;
}

const MOST_WRITES = 200;
/** A write can have an original, a re-emit and a replay. */
const MOST_DELIVERIES = 5 * MOST_WRITES;

async function askStore(store: Store, key: string): Promise<KeyVersions> {
  const writes = await versionsOf(store, key, MOST_WRITES);
  return { writes, hidden: writes.length > 0 && (await isHidden(store, key)) };
}

function nothingKnown(key: string, health: PipelineHealth, storeAsked: boolean): Judgement {
  if (!matchesFilter(key, health)) return outsideFilter(health);
  const unknown = 'No delivery and no gap of this key is on record';
  const spelling = 'Give the key as the store lists it: not URL-encoded, without the bucket or a leading slash.';
  if (storeAsked)
    return { verdict: 'no_such_key', because: `${unknown}, and the store lacks it. ${spelling}`, next: [] };
  return {
    verdict: 'no_record',
    because: `${unknown}. It does not exist, is not checked yet, or is older than coverage.`,
    next: [{ purpose: "with the store's settings", args: ['explain', '--pipeline', health.pipeline, '--', key] }],
  };
}

function notesOn(writes: readonly KnownWrite[], versions: KeyVersions | undefined, undelivered: number): string[] {
  const [newest] = versions?.writes ?? [];
  return [
    !versions && 'The store was not asked, so a write that is neither delivered nor found as a gap does not show.',
    versions && writes.length > 0 && newest?.kind !== 'created' && 'The object does not exist now.',
    versions?.hidden &&
      'The store leaves this key out of listings, as MinIO does with a/b while an object a exists. No run sees it.',
    undelivered > 0 && `Not delivered: ${count(undelivered, 'other write')} of this key.`,
    writes.length >= MOST_WRITES && `Only the newest ${MOST_WRITES} writes are shown.`,
  ].filter((note) => typeof note === 'string');
}

/** Did this file get through? `health` is the pipeline's row from `readHealth`. Without a store, the notes say so. */
export async function explainKey(
  db: Database,
  health: PipelineHealth,
  key: string,
  store?: Store,
): Promise<Explanation> {
  const { pipeline, bucket } = health;
  const { id, storeType } = (await findPipeline(db, { name: pipeline })) as PipelineState;
  // In the order in which they come about, so that a repair in progress cannot look like a loss that no run found.
  const versions = store && (await askStore(store, key));
  const gaps = await gapsOfKey(db, id, key, MOST_WRITES);
  const deliveries = await deliveriesOfKey(db, id, key, MOST_DELIVERIES);
  const circumstances = { health, coverage: await readCoverage(db, id), hidden: versions?.hidden ?? false };

  const evidence = { stored: versions?.writes ?? [], gaps, deliveries };
  const writes = knownWrites(key, evidence, store?.type ?? storeType ?? 'other').slice(0, MOST_WRITES);
  const judge = (write: KnownWrite) => judgeWrite(write, circumstances);
  const reconciled = writes.filter(({ kind }) => health.events.includes(kind));
  // What the store has now is the newest, even when it was back-dated.
  const subject = reconciled.find(({ stored, current }) => stored && current) ?? reconciled[0] ?? writes[0];
  const judgement = subject ? judge(subject) : nothingKnown(key, health, store !== undefined);
  const undelivered = writes.filter((write) => write !== subject && /^(lost|dismissed)$/.test(judge(write).verdict));
  return {
    pipeline,
    bucket,
    key,
    ...judgement,
    label: VERDICT_LABELS[judgement.verdict],
    storeAsked: store !== undefined,
    notes: notesOn(writes, versions, undelivered.length),
    timeline: timelineOf(writes, (write) => VERDICT_LABELS[judge(write).verdict]),
  };
}
