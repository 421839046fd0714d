import type { Config } from '../config/pipeline.js';
import { readCoverage } from '../db/coverage.js';
import { type Database, databaseNow } from '../db/database.js';
import { historiesOf } from '../db/key-history.js';
import { findPipeline, type PipelineState } from '../db/pipelines.js';
import type { PipelineHealth } from '../db/reports/health.js';
import { type Delivery, deliveriesOfKey, type GapHistory, gapsOfKey } from '../db/reports/history.js';
import { sortByNotes } from '../engine/first-listing.js';
import { type Answer, answersOf } from '../engine/table/ask.js';
import { isCovered, mayBeOfVersion } from '../model/cover.js';
import { matchesFilter } from '../model/filter.js';
import { wrongLastEvent } from '../model/last-event.js';
import type { RowSource } from '../model/rows.js';
import type { Coverage } from '../model/scope.js';
import type { Write } from '../model/types.js';
import { pasteable } from '../status/hints.js';
import { isHidden, versionsOf } from '../store/head.js';
import type { Store } from '../store/store.js';
import { groupBy } from '../support/collections.js';
import { count, formatTime, type Step } from '../support/text.js';
import { respellingsOf } from './key-spelling.js';
import { type KnownWrite, knownWrites } from './known-writes.js';
import { type TimelineEntry, timelineOf } from './timeline.js';
import { isDelivered, type Judgement, judgeKey, judgeWrite, outsideFilter, VERDICT_LABELS } from './verdict.js';

/** The verdict is about the key's newest write of a kind that the pipeline reconciles. */
export interface Explanation extends Judgement {
  pipeline: string;
  bucket: string;
  key: string;
  /** The verdict in words. */
  label: string;
  storeAsked: boolean;
  /** The command that found the judged write's gap. Null if that write has no gap. */
  foundBy: GapHistory['foundBy'] | null;
  /** Another spelling that is known, if nothing is known of the key as given. */
  didYouMean: string | null;
  /** Caveats that must be shown with the verdict. */
  notes: string[];
  timeline: TimelineEntry[];
}

interface KeyVersions {
  writes: Write[];
  hidden: boolean;
}

const MOST_NAMED = 5;
const MOST_WRITES = 200;
/** A write can have an original, a re-emit and a replay. */
const MOST_DELIVERIES = 5 * MOST_WRITES;

async function askStore(store: Store, key: string): Promise<KeyVersions> {
  const writes = await versionsOf(store, key, MOST_WRITES);
  return { writes, hidden: writes.length > 0 && (await isHidden(store, key)) };
}

const explainStep = (purpose: string, pipeline: string, key: string): Step => ({
  purpose,
  args: ['explain', '--pipeline', pipeline, '--', key],
});

function nothingKnown(key: string, health: PipelineHealth, storeAsked: boolean): Judgement {
  if (!matchesFilter(key, health)) return outsideFilter(health);
  const unknown = 'No delivery and no gap of this key is on record';
  const { prunedBefore, coverageStart } = health;
  if (prunedBefore !== null && prunedBefore > coverageStart) {
    const pruned = `Records from before ${formatTime(prunedBefore)} UTC are pruned, so a file that was delivered and deleted by then has left none.`;
    return {
      verdict: 'no_record',
      because: `${unknown}${storeAsked ? ', and the store lacks it' : ''}. ${pruned}`,
      next: [],
    };
  }
  if (storeAsked) return { verdict: 'no_such_key', because: `${unknown}, and the store lacks it.`, next: [] };
  const because = `${unknown}. It does not exist, is not checked yet, or is older than coverage.`;
  return { verdict: 'no_record', because, next: [] };
}

function unseenWrites({ watermark }: PipelineHealth): string {
  const unseen = watermark === null ? 'an undelivered write' : `a write since ${formatTime(watermark)} UTC`;
  return `The store was not asked, so ${unseen}, which no run has checked, may be missing here.`;
}

function notesOn(writes: readonly KnownWrite[], versions: KeyVersions | undefined, undelivered: number): string[] {
  const [newest] = versions?.writes ?? [];
  return [
    versions && writes.length > 0 && newest?.kind !== 'created' && 'The object does not exist now.',
    versions?.hidden &&
      'The store leaves this key out of listings, as MinIO does with a/b while an object a exists. No run sees it.',
    undelivered > 0 && `Not delivered: ${count(undelivered, 'other write')} of this key.`,
    writes.length >= MOST_WRITES && `Only the newest ${MOST_WRITES} writes are shown.`,
  ].filter((note) => typeof note === 'string');
}

/** What all keys of a pipeline share. */
interface PipelineContext {
  db: Database;
  health: PipelineHealth;
  state: PipelineState;
  coverage: Coverage[];
  table: RowSource | undefined;
}

const ROW_NOTES: Partial<Record<Answer, string>> = {
  missing: "The application's table has no row for it.",
  changed: "The application's table has only a row of an earlier write.",
  unproven: "The application's table has a row, but without an etag or a version it may be of an earlier write.",
};

/**
 * Asks the application's table about the creations that the ledger has no `table` delivery for. Returns a delivery for
 * each processed write, and a note if the current write has no matching row.
 */
async function askTable(
  { db, state, table }: PipelineContext,
  store: Store,
  writes: Write[],
  known: Delivery[],
  at: number,
) {
  const isCoveredBy = (write: Write, all: Delivery[]) =>
    isCovered(
      write,
      all.filter(({ versionId }) => mayBeOfVersion(write, versionId, store.type)),
      store.type,
    );
  const asked = writes.filter(
    (write) =>
      write.kind === 'created' &&
      !isCoveredBy(
        write,
        known.filter(({ source }) => source === 'table'),
      ),
  );
  const withState = asked.map((write) => (isCoveredBy(write, known) ? { ...write, state: 'sent' as const } : write));
  const answers = table
    ? await answersOf(
        { db, pipelineId: state.id, predecessorIds: state.predecessorIds, store, table, fedSince: 0 },
        withState,
      )
    : [];
  const deliveries = asked.flatMap(({ versionId, kind, etag, writtenAt: eventTime }, index): Delivery[] =>
    answers[index] === 'processed'
      ? [
          {
            versionId,
            kind,
            etag,
            eventTime,
            sequencer: '',
            fromListing: true,
            replayId: '',
            source: 'table',
            recordedAt: at,
          },
        ]
      : [],
  );
  return { deliveries, notes: answers.flatMap((answer, index) => (asked[index]?.current && ROW_NOTES[answer]) || []) };
}

async function explainSpelling(context: PipelineContext, key: string, store?: Store): Promise<Explanation> {
  const { db, health, state, coverage } = context;
  const { pipeline, bucket } = health;
  const type = store?.type ?? state.storeType ?? 'other';
  const askedAt = await databaseNow(db);
  // Read the store, then gaps, then deliveries, which is the order in which they are written. Otherwise a repair in
  // progress could look like a loss that no run found.
  const versions = store && (await askStore(store, key));
  const gaps = await gapsOfKey(db, state.id, key, MOST_WRITES);
  const deliveries = await deliveriesOfKey(db, state.id, key, MOST_DELIVERIES);
  const byTable =
    context.table && store && (await askTable(context, store, versions?.writes ?? [], deliveries, askedAt));
  deliveries.push(...(byTable?.deliveries ?? []));
  const object = versions?.writes.find(({ kind, versionId, current }) => kind === 'created' && !versionId && current);
  const [history = []] = await historiesOf(db, state.id, object ? [key] : []);
  const circumstances = {
    health,
    coverage,
    appeared: (await sortByNotes({ db, pipelineId: state.id }, health, versions?.writes ?? [])).appeared,
    hidden: versions?.hidden ?? false,
    wrongLastEvent: object && wrongLastEvent(object, history, type, askedAt),
  };

  const evidence = { stored: versions?.writes ?? [], gaps, deliveries };
  const writes = knownWrites(key, evidence, type).slice(0, MOST_WRITES);
  const judge = (write: KnownWrite) => judgeWrite(write, circumstances);
  const { subject, judgement = nothingKnown(key, health, store !== undefined) } = judgeKey(writes, circumstances) ?? {};
  const undelivered = writes.filter(
    (write) => write !== subject && /^(lost|unannounced|dismissed)$/.test(judge(write).verdict),
  );
  // Only the store knows that the key has not been written again.
  const mayBeStale = !store && isDelivered(judgement);
  const askStoreToo = mayBeStale || (!store && judgement.verdict === 'no_record');
  return {
    pipeline,
    bucket,
    key,
    ...judgement,
    next: [...judgement.next, ...(askStoreToo ? [explainStep("with the store's settings", pipeline, key)] : [])],
    label: VERDICT_LABELS[judgement.verdict] + (mayBeStale ? ' (last known write)' : ''),
    storeAsked: store !== undefined,
    foundBy: subject?.gap?.foundBy ?? null,
    didYouMean: null,
    notes: [
      ...(store ? [] : [unseenWrites(health)]),
      ...(byTable?.notes ?? []),
      ...notesOn(writes, versions, undelivered.length),
    ],
    timeline: timelineOf(writes, (write) => VERDICT_LABELS[judge(write).verdict]),
  };
}

const isKnown = ({ timeline }: Explanation) => timeline.length > 0;

/** The explanation with only the steps that work under this configuration. */
export function withPasteableSteps(explanation: Explanation, config: Config): Explanation {
  const { next, elsewhere } = pasteable(explanation.next, config, explanation.pipeline);
  return { ...explanation, because: explanation.because + elsewhere, next };
}

/**
 * Sorts one key's explanations by several pipelines. Those that know the key are shown in full, and `rest` sums up the
 * others. If none knows it, the first stands for all.
 */
export function leadingExplanations(all: readonly Explanation[]): {
  leading: Explanation[];
  others: Explanation[];
  rest: string | undefined;
} {
  const known = all.filter(isKnown);
  const leading = known.length > 0 ? known : [all.find(({ didYouMean }) => didYouMean !== null) ?? all[0] ?? []].flat();
  const others = all.filter((each) => !leading.includes(each));
  const groups = [...groupBy(others, ({ label }) => label)].map(([label, own]) => {
    const names =
      own.length > MOST_NAMED ? count(own.length, 'other pipeline') : own.map(({ pipeline }) => pipeline).join(', ');
    return `${names}: ${label}.`;
  });
  return { leading, others, rest: groups.length > 0 ? `In ${groups.join(' In ')}` : undefined };
}

/**
 * Explains the first of `readings`, the possible spellings of one key, that is known. Without a store, a note says that
 * the answer may be incomplete.
 */
export type Explainer = (readings: readonly [string, ...string[]], store?: Store) => Promise<Explanation>;

/** `health` is the pipeline's row from `readHealth`. */
export async function explainerOf(db: Database, health: PipelineHealth, table?: RowSource): Promise<Explainer> {
  const state = (await findPipeline(db, { name: health.pipeline })) as PipelineState;
  const context = { db, health, state, table, coverage: await readCoverage(db, state.id) };
  return async ([key, ...others], store) => {
    async function firstKnown(keys: readonly string[]): Promise<Explanation | undefined> {
      for (const each of keys) {
        const explanation = await explainSpelling(context, each, store);
        if (isKnown(explanation)) return explanation;
      }
      return undefined;
    }
    const asGiven = await explainSpelling(context, key, store);
    const known = isKnown(asGiven) ? asGiven : await firstKnown(others);
    if (known) return known;
    const { hints, keys } = respellingsOf(key, health.bucket);
    const meant = (await firstKnown(keys))?.key;
    return {
      ...asGiven,
      notes: [...hints, ...asGiven.notes],
      ...(meant && { didYouMean: meant, next: [explainStep('the key that is known', health.pipeline, meant)] }),
    };
  };
}
