import { allPipelines } from '../../config/load.js';
import { isPattern } from '../../config/patterns.js';
import type { Config, Pattern, Pipeline } from '../../config/pipeline.js';
import { canHaveReader } from '../../config/pipeline.js';
import { type Database, DatabaseFailure, withDatabase } from '../../db/database.js';
import { awaitLease, holding, senderLease } from '../../db/leases.js';
import { Outbox } from '../../db/outbox.js';
import { retryPolicyOf } from '../../db/resends.js';
import { Drain } from '../../engine/drain.js';
import { partialHold, scheduledGate } from '../../engine/gate.js';
import { type Bounds, boundsOf, type Job, Meter, poolSize } from '../../engine/job.js';
import { withJob } from '../../engine/open-job.js';
import { requireFit } from '../../engine/table/examine.js';
import { configuredSource } from '../../feed/sources.js';
import { StandingFeeds } from '../../feed/standing.js';
import { followMembers, listMembers } from '../../pipelines/discover.js';
import { keepingRegistered } from '../../pipelines/register.js';
import { Changes, controllerUnder, TaskGroup } from '../../support/concurrency.js';
import { Failure, Stopped } from '../../support/errors.js';
import { type Address, serve } from '../../support/http-server.js';
import { log } from '../../support/log.js';
import { describeProblem } from '../../support/problem-text.js';
import { Backoff, pause } from '../../support/timing.js';
import { trySink } from '../../transports/destinations.js';
import { DatabaseProbe } from './database-probe.js';
import { Listener } from './listener.js';
import { commitStreamed } from './streamed-writes.js';
import { MOST_BYTES, WaitingRoom } from './waiting-room.js';
import { type Watched, watchRoutes } from './watch-metrics.js';

const TICK_MS = 100;
/** A round is to `watch` what a turn is to `reconcile`: it reads the store's settings anew, and tries again what failed. */
const ROUND_MS = { idle: 10_000, busy: 60_000 };

/**
 * A key with a long history makes a batch slow however small it is. Without a rest, in which the next batch grows, such
 * batches would keep Postgres busy all the time.
 */
const restAfter = (batchMs: number) => (batchMs > TICK_MS ? Math.min(4 * batchMs, 2000) : 0);

/** What the pipelines of a process share. */
interface Watch {
  config: Config;
  db: Database;
  bounds: Bounds;
  probe: DatabaseProbe;
  /** Wakes its waiters on every tick. */
  clock: Changes;
}

/** Commits the gaps among the writes that fall due, and sends them concurrently. True if any gap was left untried. */
async function runRound(job: Job, { probe, clock }: Watch, { room }: Watched): Promise<boolean> {
  const { db, pipeline, pipelineId, signal } = job;
  await requireFit(job);
  const gate = scheduledGate(job);
  const outbox = new Outbox(db, await retryPolicyOf(db, pipelineId, pipeline), { role: 'watch' });
  const drain = new Drain(job, { outbox, gate });
  const began = performance.now();
  const isOver = () =>
    signal.aborted ||
    !probe.isSettled(pipeline.grace) ||
    performance.now() - began > ROUND_MS[drain.hasFinished ? 'idle' : 'busy'];

  async function find(): Promise<void> {
    while (!isOver()) {
      const batchBegan = performance.now();
      if (room.hasDue && (await room.takeDue((writes) => commitStreamed(job, writes))) > 0) drain.wake();
      const restsUntil = performance.now() + restAfter(performance.now() - batchBegan);
      await clock.until(() => (performance.now() < restsUntil ? room.hasFullBatch : room.hasDue) || isOver());
    }
  }
  const all = new TaskGroup(job.abort);
  all.add(find());
  all.add(
    drain.run(async (work) => {
      const lease = await awaitLease(db, senderLease(pipelineId), pipeline.lease, signal);
      if (lease) await holding(db, lease, () => work(lease));
    }),
  );
  all.add(clock.until(isOver).then(() => job.abort(new Stopped('the round is over'))));
  await all.ended().finally(() => {
    const { sent } = drain.tally;
    if (sent > 0) log.info({ pipeline: pipeline.name, sent }, 'sent lost events again');
  });
  const { failed, problem } = drain.tally;
  const halt = probe.unsent.has(pipeline.name) ? (gate.halt ?? (await partialHold(job))) : undefined;
  const why = problem ?? halt?.problem;
  if (why) log.warn({ pipeline: pipeline.name, failed, error: describeProblem(why) }, 'gaps are left unsent');
  return !drain.hasFinished;
}

/** Starts a round whenever there is work. The first registers the pipeline. */
async function keepRepairing(watch: Watch, watched: Watched): Promise<void> {
  const { config, db, bounds, probe, clock } = watch;
  const { pipeline, room, listener, meter } = watched;
  const { signal } = bounds;
  const backoff = new Backoff();
  let isBehind = true;
  const hasWork = () => (isBehind && listener.hasConnected) || room.hasDue || probe.unsent.has(pipeline.name);
  for (;;) {
    await clock.until(() => signal.aborted || (probe.isSettled(pipeline.grace) && hasWork()));
    if (signal.aborted) return;
    try {
      isBehind = await keepingRegistered(db, config, () =>
        withJob(db, pipeline, { ...bounds, meter, register: true, configured: config.configured }, (job) =>
          runRound(job, watch, watched),
        ),
      );
      backoff.reset();
    } catch (error) {
      if (error instanceof Stopped) continue;
      if (!(error instanceof Failure)) throw error;
      if (error instanceof DatabaseFailure) probe.noteAway(error.message);
      else log.error({ pipeline: pipeline.name, error: error.message }, 'cannot repair just now');
      await backoff.wait(signal);
    }
  }
}

/** A feed that the settings name is waited for even before it has registered. */
function feedWatermarkOf(pipeline: Pipeline, probe: DatabaseProbe): number {
  if (!canHaveReader(pipeline)) return Infinity;
  return probe.feedWatermarks.get(pipeline.name) ?? (pipeline.feedSource ? -Infinity : Infinity);
}

/** What the heartbeat reports: the pipelines that are watched, and any others that share their feeds. */
function serving(all: readonly Watched[], feeds: StandingFeeds) {
  const read = new Map(feeds.serving().map(({ entry, source }) => [entry, source]));
  const watched = all.map(({ pipeline, listener }) => ({
    entry: pipeline,
    source: read.get(pipeline),
    problem: listener.problem,
  }));
  for (const { entry } of watched) read.delete(entry);
  return [...watched, ...[...read].map(([entry, source]) => ({ entry, source }))];
}

/** Listens to every pipeline's live stream, and repairs the lost events, until the signal aborts. It moves no watermark. */
export async function runWatch(
  config: Config,
  address: Address,
  stop: AbortSignal,
  mostBytes = MOST_BYTES,
): Promise<void> {
  const pipelines = allPipelines(config);
  for (const pipeline of pipelines) await trySink(pipeline);
  const space = { bytes: mostBytes };
  const all: Watched[] = [];
  const end = controllerUnder(stop);
  const { signal } = end;
  const bounds = boundsOf(pipelines, signal);
  const probe = new DatabaseProbe();
  const clock = new Changes();

  async function keepTime(): Promise<void> {
    while (!signal.aborted) {
      await pause(TICK_MS, signal);
      for (const { pipeline, room } of all) {
        room.pack();
        room.feedWatermark = feedWatermarkOf(pipeline, probe);
      }
      clock.notify();
      // `watch` ends only if the store refuses every pipeline, so that one refused pipeline does not stop the others.
      const isRefused = ({ listener }: Watched) => listener.refusal;
      const refusal = !pipelines.some(isPattern) && all.every(isRefused) && all[0]?.listener.refusal;
      if (refusal) throw refusal;
    }
  }
  async function work(db: Database): Promise<void> {
    const tasks = new TaskGroup((error) => {
      end.abort(new Stopped('watch is ending', { cause: error }));
      clock.notify();
    });
    tasks.add(serve(watchRoutes(all), { address, signal }));
    const feeds = new StandingFeeds(db, config, { entries: config.configured, sourceOf: configuredSource });
    tasks.add(probe.run(config, () => serving(all, feeds), signal));
    tasks.add(clock.until(() => signal.aborted || probe.isSettled(0)).then(() => feeds.run(signal)));
    tasks.add(keepTime());
    async function watchOne(pipeline: Pipeline, own: AbortSignal): Promise<void> {
      const room = new WaitingRoom(pipeline.grace, space);
      const watched = { pipeline, room, listener: new Listener(pipeline, room), meter: new Meter() };
      const its = { ...bounds, signal: own };
      all.push(watched);
      await Promise.all([
        tasks.add(watched.listener.run(its)),
        tasks.add(keepRepairing({ config, db, bounds: its, probe, clock }, watched)),
      ]);
      if (signal.aborted) return;
      all.splice(all.indexOf(watched), 1);
      room.empty();
    }
    function follow(pattern: Pattern): Promise<void> {
      const stops = new Map<Pipeline, ReturnType<typeof controllerUnder>>();
      return followMembers(
        () => listMembers([pattern], bounds),
        signal,
        (members) => {
          for (const [member, stop] of stops) {
            if (members.includes(member)) continue;
            stop.abort(new Stopped('the bucket is gone'));
            stop.detach();
            stops.delete(member);
          }
          for (const member of members.filter((each) => !stops.has(each))) {
            const stop = controllerUnder(signal);
            stops.set(member, stop);
            tasks.add(watchOne(member, stop.signal));
          }
        },
      );
    }
    for (const pipeline of pipelines) tasks.add(isPattern(pipeline) ? follow(pipeline) : watchOne(pipeline, signal));
    await tasks.ended();
  }
  await withDatabase(config, work, { size: poolSize(pipelines), queryTimeoutMs: 30_000, signal });
  const waiting = all.reduce((sum, { room }) => sum + room.count, 0);
  if (waiting > 0) log.info({ waiting }, 'stopped: any loss among the events that waited is left to the next run');
}
