import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, onTestFinished } from 'vitest';
import { onePipeline } from '../../lib/config/load.js';
import { boundsOf } from '../../lib/engine/job.js';
import { withJob } from '../../lib/engine/open-job.js';
import { parseNotification } from '../../lib/messages/parse.js';
import { describeProblem } from '../../lib/support/problem-text.js';
import { prunePipeline } from '../../lib/tasks/prune.js';
import { failureOf } from '../../lib/tasks/reconcile/summary.js';
import { takeTurn } from '../../lib/tasks/reconcile/turn.js';
import type { EngineFixture } from './engine-fixture.js';
import { stateAfter } from './ordering-consumer.js';
import { faultyStore, storeError } from './store-faults.js';
import { dated } from './subscribed.js';
import { nextMillisecond, type TappedBucket } from './tapped-minio.js';

// Few keys and contents, so that writes collide.
const key = fc.constantFrom('a', 'a', 'b c/é', 'b c/é', 'z');
/** An `unrecorded` event reaches the consumer, but not the ledger. */
const fate = fc.constantFrom('delivered', 'delivered', 'lost', 'lost', 'duplicated', 'delayed', 'unrecorded');

/** When the writer says that it wrote, in days from now. */
const stamp = fc.constantFrom(0, 0, -400, 400);

/** Each rule with the keys that MinIO announces under it. */
const RULES = [
  ...Array(3).fill({ rule: {}, keys: ['a', 'b c/é', 'z'] }),
  { rule: { prefix: 'a' }, keys: ['a'] },
  { rule: { prefix: 'b*/' }, keys: ['b c/é'] },
  { rule: { events: ['s3:ObjectCreated:*'] }, keys: ['a', 'b c/é', 'z'] },
];

/** What can be wrong with one key, for as long as the history says. */
const POISONS = ['HEAD 403', 'HEAD hangs', 'sink 500', 'sink hangs'];

/** A creation or a delete marker is repaired by the next whole turn. An inferred removal needs a second one. */
const TURNS_TO_REPAIR = 2;

const step = fc.oneof(
  { weight: 9, arbitrary: fc.record({ put: key, content: fc.constantFrom('A', 'B'), fate, stamp }) },
  { weight: 1, arbitrary: fc.record({ hot: key }) },
  { weight: 4, arbitrary: fc.record({ remove: key, fate }) },
  { weight: 2, arbitrary: fc.record({ release: fc.nat() }) },
  { weight: 2, arbitrary: fc.record({ run: fc.constantFrom('whole', 'with the sink down') }) },
  { weight: 2, arbitrary: fc.record({ crashAtQuery: fc.integer({ min: 1, max: 120 }) }) },
  { weight: 2, arbitrary: fc.constant({ prune: true }) },
  { weight: 3, arbitrary: fc.record({ poison: key, fault: fc.constantFrom(...POISONS, 'none') }) },
  { weight: 2, arbitrary: fc.record({ deadlineAtRequest: fc.integer({ min: 1, max: 6 }), thenHangs: fc.boolean() }) },
  { weight: 1, arbitrary: fc.record({ slowMs: fc.constantFrom(0, 30) }) },
);

const HANG_LIMITS = { timeLimit: '2500ms', sinkTimeout: '1s' };

export const histories = fc.record({
  versioned: fc.integer({ min: 0, max: 3 }).map((roll) => roll === 3),
  confirm: fc.constantFrom('sink', 'consumer'),
  // Less can be asked of a key that was stamped, so most histories have none.
  usesStamps: fc.constantFrom(false, false, true),
  subscription: fc.constantFrom(...RULES),
  steps: fc.array(step, { minLength: 1, maxLength: 24, size: 'max' }),
});
type History = typeof histories extends fc.Arbitrary<infer T> ? T : never;

/** Highest first. */
function sequencersOf(key: string, records: unknown[]): bigint[] {
  return parseNotification({ Records: records })
    .filter((event) => event.key === key)
    .map(({ sequencer }) => BigInt(`0x${sequencer}`))
    .sort((a, b) => Number(b - a));
}

/** A run whose process dies at its nth query: what it committed stays, and its leases run out. */
async function crashingRun(fixture: EngineFixture, atQuery: number, isPoisoned: boolean): Promise<void> {
  let queries = 0;
  const db = fixture.db.withPlugin({
    transformQuery({ node }) {
      if (++queries >= atQuery) throw new Error('crashed');
      return node;
    },
    transformResult: async ({ result }) => result,
  });
  const pipeline = onePipeline(await fixture.config());
  const bounds = { ...boundsOf([pipeline], new AbortController().signal), register: true };
  const { problem } = await withJob(db, pipeline, bounds, (job) => takeTurn(job, { forceFull: false })).catch(
    failureOf,
  );
  const error = problem ? describeProblem(problem) : null;
  // A turn with fewer queries ends by itself, and then tells of a poisoned key.
  if (error && isPoisoned && queries < atQuery) expect(error).toMatch(/\b(403|500)\b/);
  else expect([null, 'crashed']).toContain(error);
  await fixture.database.query('UPDATE reconciler.lease SET expires_at = now()');
}

/**
 * Plays a history against a real MinIO and Postgres. Within TURNS_TO_REPAIR, a consumer that orders by sequencer must
 * have the state of every key that is not poisoned, whatever is wrong with the others. Once all are healed it must have
 * the bucket's state and know of every version, and one more turn must send nothing. All that goes for what the bucket's
 * rule announces, and the consumer must hear of nothing else.
 */
export async function checkHistory(
  { versioned, confirm, subscription: { rule, keys: announced }, usesStamps, steps }: History,
  tappedBucket: (options: { versioned: boolean }) => Promise<TappedBucket>,
  engineFixture: (source: TappedBucket, settings: Record<string, string>) => Promise<EngineFixture>,
): Promise<void> {
  const source = await tappedBucket({ versioned });
  await source.setRules([rule]);
  const announcesRemovals = !('events' in rule);
  const front = await faultyStore(source.endpoint);
  onTestFinished(front.stop);
  const fixture = await engineFixture({ ...source, endpoint: front.url }, { confirm, events: 'created,removed' });
  const poisoned = new Map<string, string>();
  let slowMs = 0;
  /** Hears of each request to the store, and may make it hang. */
  let onRequest = (): boolean => false;
  front.meddle(async ({ key }) => {
    if (onRequest() || poisoned.get(key) === 'HEAD hangs') return 'hang';
    if (slowMs > 0) await sleep(slowMs);
    return poisoned.get(key) === 'HEAD 403' ? storeError(403, 'AccessDenied') : undefined;
  });
  /** A turn has no time limit, unless only that can end it. */
  const limit = () => ([...poisoned.values()].some((fault) => fault.endsWith('hangs')) ? HANG_LIMITS : {});
  const bucket: Record<string, string> = {};
  const [events, consumed, delayed] = [[], [], []];
  let sinkIsUp = true;

  /** A consumer that records acts on first deliveries only, so a wrong "duplicate" shows as a loss. */
  async function arrive(record) {
    const first = await fixture.deliver(record, confirm);
    if (first || confirm === 'sink') consumed.push(record);
  }
  fixture.sink.behave(async ({ body }) => {
    if (!sinkIsUp) return { status: 401 };
    const [record] = JSON.parse(body).Records;
    const fault = poisoned.get(parseNotification(record)[0].key);
    if (fault?.startsWith('sink')) return fault === 'sink hangs' ? 'hang' : { status: 500 };
    if (confirm === 'sink') consumed.push(record);
    else await arrive(record);
    return {};
  });
  async function meet(fate: string, record) {
    events.push(record);
    if (fate === 'delivered' || fate === 'duplicated') await arrive(record);
    if (fate === 'delayed' || fate === 'duplicated') delayed.push(record);
    // Unless the ledger or a listing has seen a key, its removal cannot be inferred.
    if (fate === 'unrecorded' && (versioned || record.eventName.includes('Removed'))) consumed.push(record);
  }

  /** Keys whose sequencers no longer tell the order of their writes. */
  const stamped = new Set<string>();
  async function put(key: string, content: string, fate: string, days = 0) {
    const headers = days === 0 ? {} : dated(Date.now() + days * 86_400_000);
    if (!announced.includes(key)) return source.putExactly(key, content, headers);
    if (days !== 0) stamped.add(key);
    bucket[key] = createHash('md5').update(content).digest('hex');
    await meet(fate, await source.put(key, content, headers));
  }
  /** Every run finds the key within its grace, and all its events are lost. */
  async function rewriteUntilHeard(key: string) {
    const heard = () => sequencersOf(key, consumed).length;
    await fixture.run();
    const before = heard();
    for (let writes = 0; heard() === before; writes++) {
      expect(writes, 'writes of a hot key that the consumer has not heard of').toBeLessThan(200);
      await put(key, `hot ${writes}`, 'lost');
      await fixture.run({ grace: '200ms' });
    }
  }

  // Before the first listing, an old time makes an old object.
  if (usesStamps) await fixture.run();
  for (const each of steps) {
    if ('put' in each) {
      await put(each.put, each.content, each.fate, usesStamps ? each.stamp : 0);
    } else if ('hot' in each) {
      if (announced.includes(each.hot) && poisoned.size === 0) await rewriteUntilHeard(each.hot);
    } else if ('remove' in each) {
      if (announced.includes(each.remove) && !(each.remove in bucket)) continue;
      const isAnnounced = announcesRemovals && each.remove in bucket;
      delete bucket[each.remove];
      if (isAnnounced) await meet(each.fate, await source.remove(each.remove));
      else await source.client.removeObject(source.bucket, each.remove).then(nextMillisecond);
    } else if ('release' in each) {
      for (const record of delayed.splice(each.release % delayed.length, 1)) await arrive(record);
    } else if ('poison' in each) {
      if (each.fault === 'none') poisoned.delete(each.poison);
      else poisoned.set(each.poison, each.fault);
    } else if ('slowMs' in each) {
      slowMs = each.slowMs;
    } else if ('deadlineAtRequest' in each) {
      const deadline = new AbortController();
      let requests = 0;
      onRequest = () => {
        if (++requests === each.deadlineAtRequest) deadline.abort();
        return deadline.signal.aborted && each.thenHangs;
      };
      await fixture.tryRun(limit(), { signal: deadline.signal });
      onRequest = () => false;
    } else if ('run' in each) {
      sinkIsUp = each.run === 'whole';
      await (sinkIsUp && poisoned.size === 0 ? fixture.run() : fixture.tryRun(limit()));
      sinkIsUp = true;
    } else if ('timeLimit' in limit()) {
      // Neither of the two below has a time limit.
    } else if ('prune' in each) {
      await fixture.withJob((job) => prunePipeline(job, { keepLedger: 0, keepEvidence: 0 }, false));
    } else {
      await crashingRun(fixture, each.crashAtQuery, poisoned.size > 0);
    }
  }

  const settle = async () => {
    // What a turn finds while something hangs waits for the end of that turn, and so is sent by the next.
    const turns = TURNS_TO_REPAIR + Number('timeLimit' in limit());
    for (let turn = 0; turn < turns; turn++) await (poisoned.size === 0 ? fixture.run() : fixture.tryRun(limit()));
    // The latest of several versions is the one with the latest stamp. Without removals, nothing corrects an order.
    const isJudged = (key: string) =>
      !poisoned.has(key) &&
      (announcesRemovals || key in bucket) &&
      !(stamped.has(key) && (versioned || !announcesRemovals));
    const sound = (state: object) => Object.fromEntries(Object.entries(state).filter(([key]) => isJudged(key)));
    expect(sound(stateAfter(consumed)), "the consumer's state").toEqual(sound(bucket));
    // The same bytes written again change no state, but must be heard of all the same.
    for (const key of Object.keys(sound(bucket)).filter((each) => !stamped.has(each))) {
      const [last, before = 0n] = sequencersOf(key, events);
      expect(sequencersOf(key, consumed)[0], `the consumer's state since write ${last}`).toBeGreaterThan(before);
    }
  };
  await settle();
  if (poisoned.size > 0) {
    poisoned.clear();
    await settle();
  }
  if (delayed.length > 0) {
    for (const record of delayed) await arrive(record);
    await settle();
  }
  const isUnannounced = ({ key, kind }) => !announced.includes(key) || (kind === 'removed' && !announcesRemovals);
  expect(parseNotification({ Records: fixture.sent() }).filter(isUnannounced)).toEqual([]);
  const versionsOf = (records) => new Set(records.map(({ s3 }) => s3.object.versionId));
  if (versioned) expect(versionsOf(consumed)).toEqual(versionsOf(events));
  expect(await fixture.run()).toMatchObject({ gaps: 0, sent: 0, unfinished: { open: 0, sent: 0, exhausted: 0 } });
}

/** Seeded and quick by default. TEST_MODEL_RUNS makes it long, with a new seed unless TEST_MODEL_SEED gives one. */
export function modelParameters(quickRuns: number) {
  const { TEST_MODEL_RUNS: runs, TEST_MODEL_SEED: seed } = process.env;
  return { numRuns: Number(runs ?? quickRuns), seed: Number(seed ?? (runs ? Date.now() : 1)) };
}
