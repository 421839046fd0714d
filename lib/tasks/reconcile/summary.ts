import type { Configured } from '../../config/pipeline.js';
import type { PlannedRun } from '../../model/window.js';
import { Failure, problemOf, Stopped } from '../../support/errors.js';
import type { Problem } from '../../support/problem.js';
import { describeProblem } from '../../support/problem-text.js';

export interface RunOptions {
  /** List every key, whether or not a full run is due. */
  full?: boolean | undefined;
  /** Store nothing and send nothing. */
  dryRun?: boolean | undefined;
  /** Stops the run once the work in flight is committed. */
  signal?: AbortSignal | undefined;
}

/** A turn has reached its time limit. */
export class TimeIsUp extends Stopped {}

/** What one turn did for one pipeline. Times are ISO 8601, in UTC. */
export interface RunSummary {
  pipeline: string;
  /** The window was checked, and all that was due was sent, unless a person chose otherwise. */
  ok: boolean;
  /** Why it is not ok. */
  error: string | null;
  /** 0, 1 for a failure, or 2 for wrong configuration. */
  exitCode: number;
  dryRun: boolean;
  runId: number | null;
  full: boolean;
  /** Null when the run failed before it had one. A null `from` is no lower bound. */
  window: { from: string | null; to: string } | null;
  listed: number;
  checked: number;
  /** Writes from before coverage that the ledger lacks, which scheduled runs leave alone. */
  beforeCoverage: number;
  /** New gaps. */
  gaps: number;
  sent: number;
  late: number;
  superseded: number;
  dismissed: number;
  /** The pipeline's unfinished gaps after the run, by state. */
  unfinished: { open: number; sent: number; exhausted: number } | null;
  /** Why due gaps were not sent, when a person chose that or has yet to choose. */
  withheld: string | null;
  /** Among the new gaps whose latency is exact. */
  worstLatencySeconds: number | null;
  maxIntervalSeconds: number;
  /** A full run that goes on beside windowed ones is not done, and the next turn takes it up. */
  sweeping: boolean;
  /** A dry run's first gaps. */
  sampleKeys: string[];
}

/** A turn's result before it is put into words. `withholding` is why due gaps were not sent, by a person's choice. */
export interface Outcome extends Omit<RunSummary, 'error' | 'withheld'> {
  problem?: Problem | undefined;
  withholding?: Problem | undefined;
}

export function summaryOf({ problem, withholding, pipeline, ok, ...outcome }: Outcome): RunSummary {
  const error = problem ? describeProblem(problem) : null;
  return { pipeline, ok, error, ...outcome, withheld: withholding ? describeProblem(withholding) : null };
}

export function blankOutcome(pipeline: Configured, dryRun: boolean): Outcome {
  return {
    pipeline: pipeline.name,
    ok: true,
    exitCode: 0,
    dryRun,
    runId: null,
    full: false,
    window: null,
    listed: 0,
    checked: 0,
    beforeCoverage: 0,
    gaps: 0,
    sent: 0,
    late: 0,
    superseded: 0,
    dismissed: 0,
    unfinished: null,
    worstLatencySeconds: null,
    maxIntervalSeconds: pipeline.maxInterval / 1000,
    sweeping: false,
    sampleKeys: [],
  };
}

export function describeWindow({ kind, from, to }: PlannedRun): Pick<RunSummary, 'full' | 'window'> {
  return {
    full: kind === 'full',
    window: { from: from === null ? null : new Date(from).toISOString(), to: new Date(to).toISOString() },
  };
}

export function failureOf(error: unknown): Pick<Outcome, 'ok' | 'problem' | 'exitCode'> {
  return { ok: false, problem: problemOf(error), exitCode: error instanceof Failure ? error.exitCode : 1 };
}
