import { parseLayout } from '../config/layout.js';
import type { PipelineHealth } from '../db/reports/health.js';
import { describeFilter } from '../model/filter.js';
import type { Withheld } from '../model/gap-states.js';
import type { DateMisfit } from '../model/recent-keys.js';
import { describeRule, targetIdOf } from '../model/rules.js';
import { announcesRemovals, awaitsRule, currentRules } from '../model/scope.js';
import { formatDuration } from '../support/duration.js';
import { count, type Step, stepOf } from '../support/text.js';

// Messages for problems that come from the set-up, which no run can fix.

export const describeRules = ({ rules }: PipelineHealth) => currentRules(rules).map(describeRule).join('; ');

/** The "rule" line of `status`. Undefined if no rule is known, so that only the settings apply. */
export function describeScope(health: PipelineHealth): string | undefined {
  if (health.rules.periods.length === 0) return undefined;
  const { events } = health;
  const settings = describeFilter(health);
  const leavesRemovals = !events.includes('removed') && announcesRemovals(health.rules);
  return [
    describeRules(health),
    settings !== '*' && `only ${settings} is checked`,
    leavesRemovals && 'removals are not checked before the ledger has had one, or if "events" leaves them out',
  ]
    .filter(Boolean)
    .join('; ');
}

function describeOffset(minutes: number): string {
  const hours = Math.floor(Math.abs(minutes) / 60);
  const rest = Math.abs(minutes) % 60;
  return `UTC${minutes < 0 ? '-' : '+'}${String(hours).padStart(2, '0')}:${String(rest).padStart(2, '0')}`;
}

export function describeMisfit({ key, offsetMinutes }: DateMisfit, template: string): string {
  if (offsetMinutes === undefined) {
    const remedy = parseLayout(template)?.id
      ? 'correct the prefix, or raise overlap if ids are made long before their write'
      : 'correct the dates in the prefix';
    return (
      `Most recent keys, such as ${JSON.stringify(key)}, do not fit the prefix ${template}, ` +
      `so only a full run finds their losses: ${remedy}.`
    );
  }
  return (
    `The dates in recent keys, such as ${JSON.stringify(key)}, are those of ${describeOffset(offsetMinutes)}, ` +
    "so runs list the wrong folders and find losses late: set timeZone to the writer's zone."
  );
}

/** Why a withheld gap is not sent, and how to release it. Each text follows a sentence about the gap or gaps. */
export const WITHHOLDINGS: Record<Withheld, string> = {
  ledger_unfed:
    'The ledger had no event when they were written, so the consumer has probably had them. ' +
    'Send them with "resume", or give them up with "gaps dismiss".',
  target_ambiguous:
    "Only some of the bucket's targets announce them, and nothing says which target is this pipeline's. " +
    'Name it in minioTarget.',
  removals_undecided:
    'A removal that left no delete marker can only be inferred, and a degraded store can make that false. ' +
    'To have such removals sent, set events to created,removed. To leave all removals alone, set it to created.',
  replicas_undecided:
    'MinIO marks the objects as replicas. It never announces a replica, but does announce a copy of one, which looks the same. ' +
    'To have them sent, set replicas to emit. To give them up, set it to dismiss.',
};

const seeWithheld = (pipeline: string, cause: Withheld) => stepOf(pipeline, 'see them', `gaps --withheld ${cause}`);

function undecided(cause: Withheld, noun: string, more: (health: PipelineHealth) => string = () => '') {
  return (health: PipelineHealth) => ({
    cause: `Not sent: ${count(health.withheld[cause] ?? 0, noun)}. ${WITHHOLDINGS[cause]}${more(health)}`,
    next: [seeWithheld(health.pipeline, cause)],
  });
}

/** Advice and commands for a held pipeline. If it is held for several reasons, the first case below applies. */
export function stepsForHold({ pipeline, withheld, brakes, rules, queryMismatch }: PipelineHealth): {
  advice: string;
  next: Step[];
} {
  if (queryMismatch) return { advice: ' A query that fits ends that.', next: [] };
  const resume = (purpose: string) => stepOf(pipeline, purpose, 'resume');
  const listGaps = stepOf(pipeline, 'see what would be sent', 'gaps --state open');
  if (awaitsRule(rules, brakes)) {
    const advice =
      ' Its gaps are sent once it has one. If the bucket is not meant for this consumer, name it in excludeBuckets. ' +
      'If it has a rule for another target, check minioTarget.';
    const next = [
      listGaps,
      resume('to send its writes without a rule'),
      stepOf(pipeline, 'or, once it is excluded, give them up', 'gaps dismiss --state open --reason', 'excluded'),
      stepOf(pipeline, 'and forget it', 'prune --forget --reason', 'excluded'),
    ];
    return { advice, next };
  }
  if (withheld.ledger_unfed && brakes.flood === null && brakes.removals === null) {
    const dismiss = stepOf(
      pipeline,
      'or give them up',
      'gaps dismiss --withheld ledger_unfed --reason',
      'delivered before the ledger was fed',
    );
    const next = [seeWithheld(pipeline, 'ledger_unfed'), resume('let the next run send them'), dismiss];
    return {
      advice: ' The consumer has probably had those. Writes after the first event are repaired as usual.',
      next,
    };
  }
  const advice = brakes.flood === null ? ' Only inferred removals wait.' : '';
  return { advice, next: [listGaps, resume('if the losses are real, let the next run send them')] };
}

export const SETUP_WORDINGS: Record<
  string,
  (health: PipelineHealth) => { cause: string; next: Step[]; variant?: unknown }
> = {
  ledger_unfed: ({ feed }) => ({
    cause:
      feed === 'table'
        ? 'The query has never matched a row, so every write looks lost. Check its conditions, and which database it runs on.'
        : "The ledger has never had one of the store's own events, so every write looks lost. Feed it in one of four ways: " +
          'set feedQuery to ask the application\'s own table; make "relay" the target of the store\'s webhook; set feed to sink, or feedQueueUrl, so that each turn reads the events; ' +
          'or have the consumer record each event, with record_delivery or POST /deliveries. ' +
          'If the store sends no events at all, set feed to none. docs/reference/feeds.md shows each.',
    variant: feed === 'table',
    next: [],
  }),
  rule_missing: (health) => ({
    cause:
      `The bucket's notification rule is gone, so the store no longer announces to its target. Runs go by the last rules ` +
      `(${describeRules(health)}). Add the rule again, on MinIO with "mc event add". ` +
      "If it was not this pipeline's, or another target has taken its place, name the right one in minioTarget.",
    next: [stepOf(health.pipeline, 'once it is back', 'reconcile')],
  }),
  filter_mismatch: ({ pipeline, filterMismatch }) => ({
    cause: `The filter is not what was meant, because ${filterMismatch}.`,
    next: [stepOf(pipeline, 'once it is corrected', 'reconcile')],
  }),
  dates_mismatch: ({ pipeline, dates }) => ({
    cause: dates ? describeMisfit(dates.misfit, dates.template) : '',
    variant: dates?.misfit.offsetMinutes,
    next: [stepOf(pipeline, 'once it is corrected', 'reconcile --full')],
  }),
  target_ambiguous: undecided('target_ambiguous', 'gap', (health) => {
    const targets = new Set(currentRules(health.rules).map(({ target }) => targetIdOf(target)));
    return ` The targets are ${[...targets].join(' and ')}.`;
  }),
  removals_undecided: undecided('removals_undecided', 'lost removal'),
  replicas_undecided: undecided('replicas_undecided', 'gap'),
};

/** The promise's bounds. `limit` is `maxInterval`, in words. */
export function describeLimits(
  limit: string,
  { layout, fullEvery }: Pick<PipelineHealth, 'layout' | 'fullEvery'>,
): string {
  return layout ? `${limit} for keys that fit ${layout}, and ${formatDuration(fullEvery)} more for the rest` : limit;
}
