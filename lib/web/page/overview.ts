import { databaseNow } from '../../db/database.js';
import { gapSlots, type RecentRun, recentRuns, runSlots } from '../../db/reports/history.js';
import { breachedLimits, uncheckedSpans } from '../../db/reports/losses.js';
import { describeAction, readActions, type SharedAction } from '../../status/actions.js';
import { isFleet } from '../../status/fleet.js';
import { areHealthy, headline, NO_PIPELINE, type PipelineStatus, unwell, worstFirst } from '../../status/status.js';
import { formatDuration } from '../../support/duration.js';
import { describeProblem } from '../../support/problem-text.js';
import { formatTime, grouped } from '../../support/text.js';
import { axisOf, HATCH, PERIODS, type PeriodName } from './charts.js';
import { fleetSections } from './fleet-view.js';
import { latestGaps } from './gap-list.js';
import { type Content, type Html, html, link } from './html.js';
import { badge, type Column, type Page, pipelineLink, type Tone, table } from './layout.js';
import { choiceOf, type PageContext } from './page-context.js';
import { pipelineCard, wordingNotice } from './pipeline-card.js';

const RUNS_SHOWN = 6;
const MOST_IN_BANNER = 10;
const PERIOD_NAMES = Object.keys(PERIODS) as PeriodName[];

type ShownRun = Omit<RecentRun, 'state'> & { state: RecentRun['state'] | 'stopped'; error: string | null };

const RUN_TONES: Record<ShownRun['state'], Tone> = {
  succeeded: 'good',
  failed: 'bad',
  running: 'plain',
  sending: 'plain',
  cancelled: 'warn',
  stopped: 'warn',
};

/** If a run did not list everything, its count of gaps is only a lower bound. */
function gapsFound({ gaps, windowChecked, state }: ShownRun): string {
  if (windowChecked || state === 'succeeded') return grouped(gaps);
  return gaps > 0 ? `${grouped(gaps)} or more` : 'unknown';
}

const RUN_COLUMNS: Column<ShownRun>[] = [
  {
    label: 'Run',
    style: 'wide',
    cell: ({ id, pipeline, kind, error }) =>
      html`${pipeline} <span class="soft">${kind} run ${id}</span>${error && html`<small class="bad">${error}</small>`}`,
  },
  { label: 'State', cell: ({ state }) => badge(RUN_TONES[state], state) },
  { label: 'Started', cell: ({ startedAt }) => formatTime(startedAt) },
  { label: 'Took', style: 'number', cell: ({ took }) => took !== null && formatDuration(took) },
  { label: 'Listed', style: 'number', cell: ({ listed }) => grouped(listed) },
  { label: 'Gaps', style: 'number', cell: gapsFound },
  { label: 'Sent', style: 'number', cell: ({ sent }) => grouped(sent) },
];

async function runsSection({ db, status, formatCommand }: PageContext, names: string[]): Promise<Html> {
  const runs = (await recentRuns(db, names, Math.ceil(RUNS_SHOWN / names.length))).map(
    (run): ShownRun => ({
      ...run,
      state: status.backfills.some(({ id, alive }) => id === run.id && !alive) ? 'stopped' : run.state,
      error: run.problem && describeProblem(run.problem, formatCommand),
    }),
  );
  return html`<section class="card" aria-label="Recent runs">
    <h2>Recent runs</h2>${table(RUN_COLUMNS, runs, 'No run has started.')}
  </section>`;
}

async function cardSections(
  context: PageContext,
  shown: PipelineStatus[],
  period: PeriodName,
  now: number,
): Promise<Content> {
  const { db, formatCommand } = context;
  const names = shown.flatMap(({ health }) => health?.pipeline ?? []);
  const axis = axisOf(period, now);
  const gaps = await gapSlots(db, names, axis);
  const runs = await runSlots(db, names, { from: axis.from, step: axis.runStep });
  const cards = [];
  for (const status of worstFirst(shown)) {
    const { pipeline, health } = status;
    const own = {
      gaps: gaps.filter((slot) => slot.pipeline === pipeline),
      runs: runs.filter((slot) => slot.pipeline === pipeline),
    };
    const history = health && {
      axis,
      ...own,
      unchecked: await uncheckedSpans(db, pipeline, { from: axis.from, to: now }),
      breachedLimits: own.gaps.some(({ breached }) => breached > 0) ? await breachedLimits(db, pipeline, axis) : [],
    };
    cards.push(pipelineCard(status, history, formatCommand));
  }
  return [HATCH, cards, names.length > 0 && (await runsSection(context, names))];
}

function actionsSection(actions: SharedAction[], pipelines: number): Content {
  const columns: Column<SharedAction>[] = [
    {
      label: 'Action',
      style: 'wide',
      cell: (each) => html`${describeAction(each, pipelines)}${each.reason && html`<small>${each.reason}</small>`}`,
    },
    { label: 'By', cell: ({ actor }) => actor },
    { label: 'When', cell: ({ actedAt }) => formatTime(actedAt) },
  ];
  return (
    actions.length > 0 &&
    html`<section class="card" aria-label="Latest actions"><h2>Latest actions</h2>${table(columns, actions, '')}</section>`
  );
}

function periodLinks(period: PeriodName, pipeline: string | undefined): Html {
  const links = PERIOD_NAMES.map(
    (name) =>
      html`<a href="${link('./', { pipeline, period: name })}" ${name === period && html`aria-current="page"`}>${PERIODS[name].label}</a>`,
  );
  return html`<nav class="periods end" aria-label="Period">${links}</nav>`;
}

/** A page for one pipeline links to the overall status. A page for several names those that are not plainly healthy. */
function bannerDetail(all: PipelineStatus[], shown: PipelineStatus[]): Content {
  if (shown.length < all.length) return html`<a href="./">${headline(all)}</a>`;
  if (all.length === 1) return undefined;
  const names = unwell(all).map(({ pipeline }) => html`<strong>${pipelineLink(pipeline)}</strong>`);
  return [
    names.slice(0, MOST_IN_BANNER),
    names.length > MOST_IN_BANNER && html`<span>and ${names.length - MOST_IN_BANNER} more</span>`,
  ];
}

const STATE_WORDS: Record<PipelineStatus['state'], string> = {
  healthy: 'is healthy',
  warning: 'has a warning',
  unhealthy: 'needs attention',
  'never run': 'needs attention',
};

export async function overviewPage(context: PageContext): Promise<Page> {
  const { status, formatCommand } = context;
  const all = status.statuses;
  const period = choiceOf(context, 'period', PERIOD_NAMES) ?? '24h';
  const chosen = choiceOf(
    context,
    'pipeline',
    all.map(({ pipeline }) => pipeline),
  );
  const shown = all.filter(({ pipeline }) => pipeline === (chosen ?? pipeline));
  const now = await databaseNow(context.db);
  const [first] = shown;
  const isNamed = first && (chosen || (all.length === 1 && first.state !== 'healthy'));
  const title = isNamed ? `${first.pipeline} ${STATE_WORDS[first.state]}` : headline(all, status.remarks);
  const hasWarning = unwell(shown).length > 0 || status.remarks.some(({ isWarning }) => isWarning);
  const actions = chosen ? await readActions(context.db, [chosen]) : status.actions;
  const body = html`<div class="row">
      <h1 class="${!areHealthy(shown) ? 'bad' : hasWarning ? 'warn' : 'good'}">${title}</h1>
      ${bannerDetail(all, shown)}
      <span class="soft">as of ${formatTime(now)}</span>
      ${!isFleet(shown) && periodLinks(period, chosen)}
    </div>
    ${all.length === 0 && wordingNotice('bad', [NO_PIPELINE], formatCommand)}
    ${wordingNotice('warn', status.remarks, formatCommand)}
    ${isFleet(shown) ? fleetSections(shown, formatCommand) : await cardSections(context, shown, period, now)}
    ${actionsSection(actions, shown.length)}
    ${shown.some(({ health }) => health) && (await latestGaps(context))}`;
  return { title, body, reloads: true };
}
