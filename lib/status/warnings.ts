import { DRILL_DUE_MS } from '../db/check-results.js';
import { watchAmong } from '../db/processes.js';
import type { PipelineHealth } from '../db/reports/health.js';
import type { StreamHealth } from '../db/stream-checkpoints.js';
import { formatDuration } from '../support/duration.js';
import { stepOf } from '../support/text.js';
import type { Wording } from './wording.js';

// What the alerts fire on, although the scheduled job keeps its promise. The limits are those of the alert rules.

/** How long a breach or an expiry of records stays a warning. */
export const WARNED_FOR_MS = 3_600_000;
/** A reader may be behind by this share of its stream's retention. */
export const MOST_OF_RETENTION = 0.5;

function ofDrill({ pipeline, drill }: PipelineHealth): Wording | undefined {
  if (!drill || (drill.passed && drill.age <= DRILL_DUE_MS)) return undefined;
  const when = `${formatDuration(drill.age)} ago`;
  return {
    cause: drill.passed ? `The last drill was ${when}.` : `The last drill, ${when}, failed: ${drill.failure}.`,
    variant: ['drill', drill.passed],
    next: [stepOf(pipeline, 'drill again', 'drill')],
  };
}

function ofRelay({ processes, feed }: PipelineHealth): Wording | undefined {
  const relays = processes.filter(({ role }) => role === 'relay');
  if (relays.length === 0) return undefined;
  const { problem } = relays.find((relay) => relay.alive && relay.problem) ?? {};
  if (problem) return { cause: `The relay ${problem}.`, variant: 'relay failing', next: [] };
  if (feed !== 'push' || relays.some(({ alive }) => alive)) return undefined;
  return { cause: 'No relay is running, though one was within the last day.', variant: 'relay absent', next: [] };
}

function ofWatch({ pipeline, processes }: PipelineHealth): Wording | undefined {
  const watch = watchAmong(processes);
  if (!watch || (watch.alive && !watch.problem)) return undefined;
  const trouble = watch.alive
    ? `is not connected to the store: ${watch.problem}`
    : 'has died, or cannot reach Postgres';
  return {
    cause: `Losses wait for the next run, because "watch" ${trouble}.`,
    variant: ['watch', watch.alive],
    next: [stepOf(pipeline, 'test the connections and settings', 'doctor')],
  };
}

function ofBreach({ pipeline, lastBreachAge }: PipelineHealth): Wording | undefined {
  if (lastBreachAge === null || lastBreachAge >= WARNED_FOR_MS) return undefined;
  return {
    cause: `A loss was found later than the limit, ${formatDuration(lastBreachAge)} ago.`,
    variant: 'breach',
    next: [stepOf(pipeline, 'see the losses that were found late', 'gaps --breached')],
  };
}

export function warningsOn(health: PipelineHealth): Wording[] {
  const found = [ofRelay, ofWatch, ofDrill, ofBreach].flatMap((find) => find(health) ?? []);
  return found.map((wording) => ({ ...wording, isWarning: true }));
}

/** `now` is on the database's clock. */
export function warningsOnStream({ stream, lagMs, retentionMs, expiredAt }: StreamHealth, now: number): Wording[] {
  const causes = [
    retentionMs !== null &&
      lagMs > retentionMs * MOST_OF_RETENTION &&
      `The reader of ${stream} is ${formatDuration(lagMs)} behind, and records expire after ${formatDuration(retentionMs)}.`,
    expiredAt !== null &&
      now - expiredAt < WARNED_FOR_MS &&
      `Records of ${stream} may have expired unread, so their events may be sent again.`,
  ];
  return causes.flatMap((cause) => (cause ? { cause, next: [], isWarning: true } : []));
}
