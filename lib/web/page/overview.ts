import { databaseNow } from '../../db/database.js';
import { gapSlots, type RecentRun, recentRuns, runSlots } from '../../db/reports/history.js';
import { isFleet } from '../../status/fleet.js';
import { areHealthy, headline, NO_PIPELINE, type PipelineStatus, unhealthy, worstFirst } from '../../status/status.js';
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
  return [
    HATCH,
    worstFirst(shown).map((status) => pipelineCard(status, { axis, gaps, runs }, formatCommand)),
    names.length > 0 && (await runsSection(context, names)),
  ];
}

function periodLinks(period: PeriodName, pipeline: string | undefined): Html {
  const links = PERIOD_NAMES.map(
    (name) =>
      html`<a href="${link('./', { pipeline, period: name })}" ${name === period && html`aria-current="page"`}>${PERIODS[name].label}</a>`,
  );
  return html`<nav class="periods end" aria-label="Period">${links}</nav>`;
}

/**
 * A page for one pipeline links to the overall status. A page for a few pipelines names the unhealthy ones; with many
 * pipelines, the sections below name them.
 */
function bannerDetail(all: PipelineStatus[], shown: PipelineStatus[]): Content {
  if (shown.length < all.length) return html`<a href="./">${headline(all)}</a>`;
  if (all.length === 1 || isFleet(all)) return undefined;
  return unhealthy(all).map(({ pipeline }) => html`<strong>${pipelineLink(pipeline)}</strong>`);
}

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
  const isHealthy = areHealthy(shown);
  const subject = chosen ?? (all.length === 1 && !isHealthy ? all[0]?.pipeline : undefined);
  const title = subject ? `${subject} ${isHealthy ? 'is healthy' : 'needs attention'}` : headline(all);
  const body = html`<div class="row">
      <h1 class="${isHealthy ? 'good' : 'bad'}">${title}</h1>
      ${bannerDetail(all, shown)}
      <span class="soft">as of ${formatTime(now)}</span>
      ${!isFleet(shown) && periodLinks(period, chosen)}
    </div>
    ${all.length === 0 && wordingNotice('bad', [NO_PIPELINE], formatCommand)}
    ${wordingNotice('warn', status.remarks, formatCommand)}
    ${isFleet(shown) ? fleetSections(shown, formatCommand) : await cardSections(context, shown, period, now)}
    ${shown.some(({ health }) => health) && (await latestGaps(context))}`;
  return { title, body, reloads: true };
}
