import { allPipelines } from '../../config/load.js';
import type { Config } from '../../config/pipeline.js';
import { withDatabase } from '../../db/database.js';
import { boundsOf, type Meter, poolSize } from '../../engine/job.js';
import { controllerUnder, TaskGroup } from '../../support/concurrency.js';
import { pause } from '../../support/timing.js';
import { Busy, takeTurns, withTimeLimit } from './reconcile.js';
import type { Outcome, RunOptions } from './summary.js';

/** As the CronJob has it. */
const USUAL_TIME_LIMIT_MS = 5 * 60_000;
/** A time limit cannot cut the connections, since turns share them. So this ends a wait for a Postgres that hangs. */
const LEAST_QUERY_TIMEOUT_MS = 30_000;

/** A pipeline's next turn waits for its last. So a turn may take half of the time in which a loss must be found. */
function timeLimitOf({ timeLimit, pipelines }: Config, everyMs: number): number {
  const allowed = pipelines.map(({ maxInterval, grace }) => (maxInterval - grace) / 2);
  return timeLimit ?? Math.max(everyMs, Math.min(USUAL_TIME_LIMIT_MS, ...allowed));
}

/** Gives the outcomes of a turn, or undefined if every pipeline was still busy with an earlier turn. */
export type Turn = (meter: Meter) => Promise<Outcome[] | undefined>;

/**
 * Calls `take` once in each interval, until the signal aborts, with a turn of the pipelines that are idle. A pipeline that is
 * slow skips turns, and delays no other.
 */
export async function repeatTurns(
  settings: Config,
  { everyMs, signal, ...options }: RunOptions & { everyMs: number; signal: AbortSignal },
  take: (turn: Turn) => Promise<void>,
): Promise<void> {
  const config = { ...settings, timeLimit: timeLimitOf(settings, everyMs) };
  const configured = allPipelines(config);
  const stop = controllerUnder(signal);
  const { spareListers } = boundsOf(configured, stop.signal);
  const busy = new Busy();
  const queryTimeoutMs = Math.max(config.timeLimit, LEAST_QUERY_TIMEOUT_MS);
  await withDatabase(
    config,
    async (db) => {
      const turns = new TaskGroup((error) => stop.abort(error));
      const turn: Turn = (meter) =>
        withTimeLimit(config, { ...options, signal: stop.signal }, (end) =>
          takeTurns(db, config, options, { signal: end, meter, spareListers, busy }),
        );
      while (!stop.signal.aborted) {
        turns.add(take(turn));
        await pause(everyMs, stop.signal);
      }
      await turns.ended();
    },
    { size: poolSize(configured), queryTimeoutMs, signal: stop.signal },
  );
}
