import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { faultyStore } from '../harness/store-faults.js';
import { startWatch } from '../harness/watching.js';
import { run, start } from '../services/binary.js';
import type { Minio } from '../services/minio.js';
import { type Database, startPostgres } from '../services/postgres.js';
import type { Environment, RunningProcess } from '../services/process.js';
import { waitFor } from '../services/wait.js';
import { audit, type Finding, type Stored, versionsIn, type Word, wordsIn } from './audit.js';
import { isForgetful, ONE_NODE } from './fixtures.js';
import { historyOf, timed } from './history.js';
import { type Route, throughRabbit, throughRelay } from './routes.js';
import { dice, KEYS, keepWriting, type Write } from './writers.js';

const GRACE_MS = 1000;
/** A removal needs two turns that send nothing before it, when the first has only finished an older run. */
const QUIET_TURNS = 3;
const MOST_TURNS_TO_SETTLE = 20;

export interface SoakOptions {
  seconds: number;
  seed: number;
  versioned: boolean;
  /** The events go through RabbitMQ, and not through the relay to a queue. */
  broker?: boolean;
  /** Only the faults of that way. */
  breaksOnlyRoute?: boolean;
  /** No fault begins until the last one's node has rejoined. Otherwise MinIO may keep half of a write that it refused. */
  waitsForRejoin?: boolean;
  tell?: (line: string) => void;
}

export type SoakResult = Awaited<ReturnType<typeof soak>>;

/** The seed fixes the writes and the faults, though not how they interleave. */
export async function soak(
  { seconds, seed, versioned, broker, breaksOnlyRoute, waitsForRejoin, tell = () => {} }: SoakOptions,
  plan = ONE_NODE,
) {
  const route = await (broker ? throughRabbit() : throughRelay(plan.relayAddress));
  const fixture = await plan.start(route.target);
  const { nodes, nodesUp } = fixture;
  const [postgres] = await Promise.all([startPostgres(), untilWhole(nodes)]);
  const balance = dice(seed - 1);
  const [db, store, bucket] = await Promise.all([
    postgres.createDatabase(),
    faultyStore(() => nodesUp()[balance(nodesUp().length)].endpoint),
    nodes[0].createBucket(undefined, { versioned }),
  ]);
  const env = {
    ...nodes[0].env,
    ...route.env,
    S3_ENDPOINT: store.url,
    S3_BUCKET: bucket,
    DATABASE_URL: db.url,
    RECONCILER_EVENTS: 'created,removed',
    RECONCILER_GRACE: `${GRACE_MS}ms`,
    RECONCILER_LEASE: '2s',
    RECONCILER_SINK_TIMEOUT: '2s',
    RECONCILER_MAX_REMOVALS: String(KEYS),
  };
  let feeder: RunningProcess | undefined;
  let job: RunningProcess | undefined;
  const watchers: RunningProcess[] = [];
  async function startFeeder() {
    feeder = start(route.feeder.args, { env });
    await feeder.waitForOutput(route.feeder.ready);
  }

  async function takeTurns(isOn: () => boolean) {
    const turns = [];
    while (isOn()) {
      job = start(['reconcile', '--time-limit', '4s'], { env });
      turns.push(await job.exited);
      await sleep(300);
    }
    return turns;
  }

  async function breakThings(isOn: () => boolean) {
    const processes = { feeder: { kill: () => feeder?.kill(), restart: startFeeder }, job: () => job };
    const parts = { store, route: route.faults, postgres, ...processes };
    const faults = Object.entries(breaksOnlyRoute ? route.faults : fixture.faults(parts));
    const roll = dice(seed);
    const names = [];
    while (isOn()) {
      await sleep(roll(2000));
      const [name, fault] = faults[roll(faults.length)];
      const ms = 1000 + roll(6000);
      tell(timed(`${name}, for ${ms} ms`));
      names.push(name);
      await fault(ms);
      if (waitsForRejoin) await untilWhole(nodes);
    }
    tell(timed('the faults have stopped'));
    return names;
  }

  try {
    await run(['migrate'], { env });
    await startFeeder();
    await route.subscribe(nodes[0], bucket);
    // A first fault that outlasts the writes would leave the ledger unfed, and the pipeline would rightly be held.
    await nodes[0].client.putObject(bucket, 'first', 'x');
    await waitFor(async () => (await db.query('SELECT FROM reconciler.deliveries')).length > 0);
    for (const { endpoint } of nodes.slice(0, plan.watchers))
      watchers.push(await startWatch([], { ...env, S3_ENDPOINT: endpoint }));
    const endsAt = performance.now() + seconds * 1000;
    const isOn = () => performance.now() < endsAt;
    const [turns, faults, writes] = await Promise.all([
      takeTurns(isOn),
      breakThings(isOn),
      keepWriting(nodes, bucket, seed, isOn),
    ]);
    const crashes = turns.filter(
      ({ code, signal, stderr }) => /deadlock|TypeError|\n\s+at /.test(stderr) || (signal === null && code > 1),
    );
    tell(timed('the last write has been answered'));
    const { stored, records, settlingTurns, complaints } = await settle(nodes, bucket, route, env, tell);
    const watchEnds = await Promise.all(watchers.map((watcher) => watcher.stop()));
    crashes.push(...watchEnds.filter(({ code, stderr }) => code !== 0 || stderr.includes('deadlock')));
    const [{ foundByWatch }] = await db.query(
      `SELECT count(*)::int AS "foundByWatch" FROM reconciler.gaps WHERE found_by = 'watch'`,
    );
    const words = wordsIn(records);
    const wasForgotten = faults.some(isForgetful) ? await lackedBy(db) : undefined;
    const found = audit({ stored, words, versioned, wasForgotten });
    const faulted = [...found.wrong, ...complaints];
    const unsteady = await unsteadyAmong(faulted, nodes, bucket, writes);
    const wrong = faulted.filter((finding) => !unsteady.includes(finding));
    const apart = { ...found.apart, unsteady };
    const keysToExplain = new Set([...wrong, ...apart.misledByMinio].flatMap(({ key }) => key || []));
    const histories = [];
    for (const key of keysToExplain) histories.push(await historyOf(key, { nodes, bucket, db, writes, words, stored }));
    return {
      counts: {
        writes: writes.length,
        refused: writes.filter(({ refusal }) => refusal).length,
        longestWriteMs: writes.reduce((longest, { began, ended }) => Math.max(longest, ended - began), 0),
        faults: faults.length,
        turns: turns.length,
        wholeTurns: turns.filter(({ code }) => code === 0).length,
        settlingTurns,
        messages: records.length,
        reemits: words.filter(({ gap }) => gap).length,
        foundByWatch,
      },
      problems: [...crashes.map(({ stderr }) => `a process said: ${stderr}`), ...wrong.map(({ text }) => text)],
      apart,
      histories,
    };
  } finally {
    await Promise.all([feeder, job, ...watchers].map((child) => child?.kill()));
    await Promise.all([store.stop(), fixture.stop(), postgres.stop(), route.stop()]);
  }
}

/** A node is healthy with one drive missing. Asked whether it may go down for maintenance, it then says no. */
function untilWhole(nodes: Minio[]) {
  const route = `/minio/health/cluster${nodes.length > 1 ? '?maintenance=true' : ''}`;
  const isWhole = async ({ endpoint }: Minio) => (await fetch(endpoint + route, { method: 'HEAD' })).ok;
  return waitFor(async () => (await Promise.all(nodes.map(isWhole))).every(Boolean), { what: 'all drives' });
}

/** A node that was away can sit on its queue for minutes. The last event must be true without those events, too. */
async function untilQueuesRest(nodes: Minio[], tell: (line: string) => void) {
  let [lengths, changedAt] = ['', 0];
  await waitFor(() => {
    const now = nodes.map((node) => node.queuedEvents());
    if (String(now) !== lengths) [lengths, changedAt] = [String(now), performance.now()];
    return now.every((length) => length === 0) || performance.now() - changedAt > 10_000;
  });
  if (/[1-9]/.test(lengths)) tell(timed(`MinIO's queues do not move, and hold ${lengths} events`));
}

/** Takes turns until several in a row send nothing while every node lists the same. A turn's reads can heal MinIO. */
async function settle(nodes: Minio[], bucket: string, route: Route, env: Environment, tell: (line: string) => void) {
  const complaints: Finding[] = [];
  /** With the key that it names, if any. */
  const complain = (text: string) => complaints.push({ key: /"(folder [^"]+)"/.exec(text)?.[1] ?? '', text });
  async function look() {
    await untilQueuesRest(nodes, tell);
    const listings: Stored[][] = await Promise.all(nodes.map(({ client }) => versionsIn(client, bucket)));
    return { listings, records: await route.records() };
  }

  await untilWhole(nodes);
  tell(timed('every node has all drives'));
  // A reader that has failed for a while tries again only some seconds later.
  await waitFor(async () => !(await run(['status'], { env })).stdout.includes('Nothing new is checked or repaired'));
  let [seen, settlingTurns, quiet] = [await look(), 0, 0];
  for (; quiet < QUIET_TURNS && settlingTurns < MOST_TURNS_TO_SETTLE; settlingTurns++) {
    // The store's clock is known to a second.
    await sleep(GRACE_MS + 1000);
    const { code, stderr } = await run(['reconcile'], { env });
    if (code !== 0) complain(`a turn failed with nothing broken: ${stderr}`);
    const before = seen;
    seen = await look();
    const isStable = seen.listings.every((listing) => isDeepStrictEqual(listing, before.listings[0]));
    const sent = seen.records.length - before.records.length;
    tell(timed(`after a turn: ${sent} more messages, and the listing ${isStable ? 'is the same' : 'has changed'}`));
    quiet = isStable && sent === 0 ? quiet + 1 : 0;
  }
  if (quiet < QUIET_TURNS) complain(`after ${settlingTurns} turns, the queue or the listing still changes`);
  const status = await run(['status'], { env });
  if (status.code !== 0) complain(`it is not healthy: ${status.stdout}`);
  return { stored: seen.listings[0], records: seen.records, settlingTurns, complaints };
}

/** The findings on keys whose HEAD MinIO answers by chance, so that there is no truth to compare with. */
async function unsteadyAmong(findings: Finding[], nodes: Minio[], bucket: string, writes: Write[]): Promise<Finding[]> {
  const unsteady = [];
  for (const finding of findings.filter(({ key }) => key)) {
    const urls = await Promise.all(nodes.map(({ client }) => client.presignedUrl('HEAD', bucket, finding.key, 60)));
    const statuses = new Set();
    for (const url of Array(10).fill(urls).flat()) statuses.add((await fetch(url, { method: 'HEAD' })).status);
    // A turn's own reads can heal the key that it named. A wrong word on a healed key has no excuse.
    const wasNamed =
      finding.text.includes('its HEAD finds it only at times') &&
      writes.findLast(({ keys }) => keys.includes(finding.key))?.refusal;
    if (wasNamed || (statuses.has(200) && statuses.has(404))) unsteady.push(finding);
  }
  return unsteady;
}

async function lackedBy(db: Database) {
  const ledger = await db.query('SELECT key, sequencer FROM reconciler.deliveries');
  const recorded = new Set(ledger.map(({ key, sequencer }) => `${key} ${BigInt(`0x${sequencer}`)}`));
  return ({ key, sequencer }: Word) => !recorded.has(`${key} ${sequencer}`);
}
