import { withDatabase } from '../lib/db/database.js';
import { hasSchema } from '../lib/db/migrations.js';
import type { PipelineHealth } from '../lib/db/reports/health.js';
import { describeAction } from '../lib/status/actions.js';
import { describeFeed } from '../lib/status/feed-problems.js';
import { isFleet } from '../lib/status/fleet.js';
import { describeWatch } from '../lib/status/problems.js';
import { describeLimits, describeScope } from '../lib/status/setup-problems.js';
import {
  areHealthy,
  blankStatus,
  headline,
  type Issue,
  isHealthy,
  issuesOf,
  NO_PIPELINE,
  type PipelineStatus,
  readStatus,
  type Status,
  sharedCauses,
  withoutRepeatedSteps,
  worstFirst,
} from '../lib/status/status.js';
import type { Wording } from '../lib/status/wording.js';
import { formatDuration } from '../lib/support/duration.js';
import { CHECK_FAILED } from '../lib/support/errors.js';
import { formatTime, grouped } from '../lib/support/text.js';
import { type CommonOptions, commandFormat, configOf, stepLines, stepsAsJson } from './cli/context.js';
import { groupHeading, paragraphs, printResult } from './cli/output.js';

function gapsLine(pipelines: PipelineHealth[]): string {
  const sum = (name: `${'open' | 'sent' | 'exhausted'}Gaps`) =>
    grouped(pipelines.reduce((total, health) => total + health[name], 0));
  const label = pipelines.length > 0 && pipelines.every(({ feed }) => feed === 'none') ? 'to send ' : 'gaps    ';
  return `  ${label}  ${sum('openGaps')} open, ${sum('sentGaps')} sent and unconfirmed, ${sum('exhaustedGaps')} exhausted`;
}

function factLines(health: PipelineHealth): string[] {
  const { watermark, watermarkAge, maxInterval, lastRun } = health;
  const scope = describeScope(health);
  const feed = describeFeed(health);
  const watch = describeWatch(health);
  const reach = watermark && `up to ${formatTime(watermark)} UTC, ${formatDuration(watermarkAge ?? 0)} ago`;
  return [
    `  checked   ${reach ?? 'nothing'}; the limit is ${describeLimits(formatDuration(maxInterval), health)}`,
    `  last run  ${lastRun ? `${lastRun.id}, ${lastRun.state}, started ${formatDuration(lastRun.age)} ago` : 'none'}`,
    gapsLine([health]),
    ...(scope ? [`  rule      ${scope}`] : []),
    ...(feed ? [`  feed      ${feed}`] : []),
    ...(watch ? [`  watch     ${watch}`] : []),
  ];
}

function wordingLines(options: CommonOptions, label: string, { cause, next }: Wording, indent = ''): string[] {
  return [`${indent}${label}: ${cause}`, ...stepLines(options, next, `${indent}  `)];
}

const labelOf = ({ isWarning }: Wording) => (isWarning ? 'Warning' : 'Note');

const issueBlocks = (options: CommonOptions, issues: Issue[]) =>
  withoutRepeatedSteps(issues).map((issue) =>
    wordingLines(options, issue.isProblem ? 'Problem' : labelOf(issue), issue, '  '),
  );

function inFull(options: CommonOptions, { statuses, remarks }: Status): string[][] {
  return [
    statuses.length > 1 ? [headline(statuses, remarks)] : [],
    ...worstFirst(statuses).flatMap((status) => {
      const { pipeline, state, health } = status;
      return [
        [`${pipeline}: ${state === 'healthy' ? state : state.toUpperCase()}`, ...(health ? factLines(health) : [])],
        ...issueBlocks(options, issuesOf(status)),
      ];
    }),
  ];
}

function atAGlance(options: CommonOptions, { statuses, remarks }: Status): string[][] {
  return [
    [headline(statuses, remarks), gapsLine(statuses.flatMap(({ health }) => health ?? []))],
    ...sharedCauses(statuses).map(({ pipelines, concerns }) => [
      ...groupHeading(pipelines, statuses.length),
      ...issueBlocks(options, concerns).flat(),
    ]),
    ['For one pipeline in full, add --pipeline NAME; for all of them, --json.'],
  ];
}

function actionLines({ actions, statuses }: Status): string[] {
  const lines = actions.map((each) => {
    const { actedAt, actor, reason } = each;
    return `  ${formatTime(actedAt)}  ${actor}: ${describeAction(each, statuses.length)}${reason ? `: ${reason}` : ''}`;
  });
  return lines.length > 0 ? ['Latest actions (UTC)', ...lines] : [];
}

function describe(options: CommonOptions, status: Status): string[] {
  const { statuses, remarks } = status;
  return paragraphs([
    ...(isFleet(statuses) ? atAGlance(options, status) : inFull(options, status)),
    statuses.length === 0 ? wordingLines(options, 'NEVER RUN', NO_PIPELINE) : [],
    ...remarks.map((remark) => wordingLines(options, labelOf(remark), remark)),
    actionLines(status),
  ]);
}

function asJson(options: CommonOptions, status: PipelineStatus) {
  const { pipeline, health, problems, remarks } = status;
  const withCommands = ({ cause, next }: Wording) => ({ cause, next: stepsAsJson(options, next) });
  return {
    pipeline,
    healthy: isHealthy(status),
    problems: problems.map((each) => ({ problem: each.problem, ...withCommands(each) })),
    notes: remarks.map((each) => ({ ...withCommands(each), warning: each.isWarning ?? false })),
    watermark: health?.watermark ? new Date(health.watermark) : null,
    maxIntervalSeconds: health ? health.maxInterval / 1000 : null,
    fullEverySeconds: health?.layout ? health.fullEvery / 1000 : null,
    unfinished: health ? { open: health.openGaps, sent: health.sentGaps, exhausted: health.exhaustedGaps } : null,
    paused: Boolean(health?.pauseReason),
  };
}

export default async function status(options: CommonOptions): Promise<void> {
  const config = await configOf(options);
  const status = await withDatabase(config, async (db) =>
    (await hasSchema(db)) ? readStatus(db, config, commandFormat(options)) : blankStatus(config),
  );
  const { statuses, quarantined } = status;
  const healthy = areHealthy(statuses);
  const pipelines = statuses.map((status) => asJson(options, status));
  const actions = status.actions.map((action) => ({ ...action, actedAt: new Date(action.actedAt) }));
  printResult(options, { healthy, pipelines, quarantined, actions }, describe(options, status));
  if (!healthy) process.exitCode = CHECK_FAILED;
}
