import type { SharedSettings } from '../config/shared-settings.js';
import { type FeedState, isStalled, stallOf } from '../db/feeds.js';
import type { Role } from '../db/processes.js';
import type { PipelineHealth } from '../db/reports/health.js';
import { formatDuration } from '../support/duration.js';
import { causeIdOf } from '../support/problem.js';
import { describeProblem } from '../support/problem-text.js';
import { count, stepOf } from '../support/text.js';

// Messages about the ledger's feed, and about the long-running processes: the relay, standing readers and `watch`.

function describeLag({ source, reader, lagMs }: FeedState): string {
  if (lagMs === null) return `${source}, not caught up yet`;
  if (!reader) return `${source}, last read ${formatDuration(lagMs)} ago`;
  return `${source}, ${lagMs < 3000 ? 'caught up' : `${formatDuration(lagMs)} behind`}`;
}

/** The "feed" line of `status`. Undefined if events are pushed into the ledger, so that there is no feed to read. */
export function describeFeed({ feed, feeds }: PipelineHealth): string | undefined {
  if (feed === 'none') return 'none: the job announces every write';
  if (feed === 'table') return "the application's table";
  return feeds.map(describeLag).join('; ') || undefined;
}

const PROCESS_NAMES: Record<Role, string> = { relay: 'A relay', reader: 'A standing reader', watch: '"watch"' };
const SINK_USES: Record<Role, string> = {
  relay: 'The relay forwards to',
  reader: 'A standing reader has the sink',
  watch: '"watch" repairs to',
};

const shown = (value: string | undefined) => (value ? JSON.stringify(value) : 'unset');

function disagreements({ processes, sharedSettings }: PipelineHealth): string[] {
  const all = processes.flatMap(({ role, alive, settings }) =>
    Object.entries(alive ? settings : {}).flatMap(([name, value]) => {
      const ofJob = sharedSettings?.[name as keyof SharedSettings];
      return value === ofJob
        ? []
        : `${PROCESS_NAMES[role]} has ${name} ${shown(value)}, where the job has it ${shown(ofJob)}.`;
    }),
  );
  return [...new Set(all)];
}

export const FEED_WORDINGS = {
  query_mismatch: ({ pipeline, queryMismatch }: PipelineHealth) => ({
    cause: `Nothing is checked or sent, because ${queryMismatch}.`,
    next: [
      stepOf(pipeline, 'try another query with --query', 'check'),
      stepOf(pipeline, 'once it is corrected', 'reconcile'),
    ],
  }),
  feed_stalled({ pipeline, feeds, tableError }: PipelineHealth) {
    const test = stepOf(pipeline, 'test the connections and settings', 'doctor');
    if (tableError)
      return { cause: `Nothing new is checked or repaired, because ${tableError}.`, next: [test], variant: tableError };
    const feed = feeds.find(isStalled) ?? feeds[0];
    const step =
      feed?.isPulled || feed?.reader
        ? test
        : stepOf(pipeline, 'only if something else feeds the ledger now', 'retire-feed');
    const stall = feed && stallOf(feed);
    const cause = `Nothing new is checked or repaired, because ${stall && describeProblem(stall)}.`;
    return { cause, next: [step], variant: stall && causeIdOf(stall) };
  },
  sink_mismatch({ processes, sink }: PipelineHealth) {
    const other = processes.find((each) => each.sink && each.sink !== sink);
    return {
      cause:
        `${SINK_USES[other?.role ?? 'relay']} ${other?.sink}, but the job repairs to ${sink}, so neither gets every event: ` +
        'give both the same sink, and replay what went astray with "backfill --force".',
      variant: other?.role,
      next: [],
    };
  },
  settings_mismatch: (health: PipelineHealth) => ({
    cause: `${disagreements(health).join(' ')} Events can then be left out, or count as delivered too early: give all the same settings.`,
    variant: disagreements(health),
    next: [stepOf(health.pipeline, "if it is the job's settings that have changed", 'reconcile')],
  }),
  events_unsent: ({ pipeline, unsent }: PipelineHealth) => ({
    cause:
      `The relay has stored ${count(unsent?.events ?? 0, 'event')} that the sink has not accepted, the oldest ` +
      `${formatDuration(unsent?.oldestAge ?? 0)} ago.${unsent?.error ? ` Last error: ${unsent.error}.` : ''}`,
    variant: ['unsent', unsent?.error],
    next: [stepOf(pipeline, 'once the sink works, send them now', 'reconcile')],
  }),
};
