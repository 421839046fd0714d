import type { GapRow } from '../../db/reports/gap-search.js';
import { type Estate, estateFacts, estateHeadline, sumUp } from '../../report/estate.js';
import {
  type AskedPeriod,
  describeSpan,
  factsOf,
  notesOf,
  REPORT_LABELS,
  type Report,
  readReport,
  reasonsOf,
  stepsOf,
} from '../../report/report.js';
import { NO_PIPELINE, type PipelineStatus } from '../../status/status.js';
import { formatDuration } from '../../support/duration.js';
import { UsageError } from '../../support/errors.js';
import { parseMonth, parseTime } from '../../support/parse-time.js';
import { formatTime, grouped } from '../../support/text.js';
import { readForm } from './form.js';
import { type Content, escapedKey, type Html, html, link } from './html.js';
import { badge, type Column, nextSteps, notice, type Page, type Tone, table } from './layout.js';
import { chosenPipelines, namesOf, type PageContext, select } from './page-context.js';
import { wordingNotice } from './pipeline-card.js';

const MOST_GAPS = 20;
const USUAL_FROM = '24h';

const TONES: Record<Report['verdict'], Tone> = { kept: 'good', broken: 'bad', unproven: 'warn' };

const duration = (seconds: number) => formatDuration(seconds * 1000);

const COLUMNS: Column<GapRow>[] = [
  {
    label: 'Key',
    style: 'wide',
    cell: ({ pipeline, key, kind }) =>
      html`<a class="key" href="${link('explain', { pipeline, key })}">${escapedKey(key)}</a>${kind === 'removed' && html`<small>a removal</small>`}`,
  },
  { label: 'State', cell: ({ state }) => state },
  { label: 'Written', cell: ({ writtenAt }) => formatTime(writtenAt) },
  { label: 'Found by', cell: ({ foundBy }) => foundBy },
  {
    label: 'Found after',
    style: 'number',
    cell: (gap) => `${gap.latencyIsBound ? 'at most ' : ''}${duration(gap.detectionLatencySeconds)}`,
  },
  { label: 'Limit', style: 'number', cell: ({ maxIntervalSeconds }) => duration(maxIntervalSeconds) },
];

function gapTable(title: string, gaps: GapRow[], total: number): Content {
  const share = total > gaps.length && `, the slowest ${gaps.length} of ${grouped(total)}`;
  return gaps.length > 0 && html`<div><h3>${title}${share}</h3>${table(COLUMNS, gaps, '')}</div>`;
}

const factList = (facts: [string, string][]) =>
  html`<dl class="facts">${facts.map(([label, value]) => html`<div><dt>${label}</dt><dd>${value}</dd></div>`)}</dl>`;

function reportCard({ formatCommand }: PageContext, report: Report): Html {
  const { pipeline, verdict, unchecked, losses, announcements, from, to } = report;
  const sentences = [reasonsOf(report), ...notesOf(report)].map((sentence) => html`<p>${sentence}</p>`);
  const gaps = link('gaps', {
    pipeline,
    from: new Date(from).toISOString(),
    to: new Date(to).toISOString(),
    counted: 'reported',
  });
  const spans = unchecked.map((span) => html`<p>${describeSpan(span)}</p>`);
  return html`<section class="card" aria-label="${pipeline}">
    <header class="row">
      <h2>${pipeline}</h2>${badge(TONES[verdict], REPORT_LABELS[verdict])}
      ${losses + announcements > 0 && html`<a class="end" href="${gaps}">list the gaps</a>`}
    </header>
    ${notice(TONES[verdict], [sentences, nextSteps(stepsOf(report), formatCommand)])}
    ${factList(factsOf(report))}
    ${spans.length > 0 && html`<div><h3>Not checked, or not in time</h3>${spans}</div>`}
    ${gapTable('Breaches', report.breachedGaps, report.breaches)}
    ${gapTable('In doubt', report.doubtfulGaps, report.inDoubt)}
  </section>`;
}

function neverRunCard({ formatCommand }: PageContext, { pipeline, problems }: PipelineStatus): Html {
  return html`<section class="card" aria-label="${pipeline}">
    <header class="row"><h2>${pipeline}</h2>${badge(TONES.unproven, REPORT_LABELS.unproven)}</header>
    ${wordingNotice(TONES.unproven, problems, formatCommand)}
  </section>`;
}

function askedPeriod({ query }: PageContext): AskedPeriod {
  const start = query.get('from') || USUAL_FROM;
  const end = query.get('to');
  const month = end ? undefined : parseMonth(start);
  if (month) return month;
  const now = Date.now();
  const from = parseTime(start, 'from', now);
  const to = end ? parseTime(end, 'to', now) : undefined;
  if (from >= (to ?? now))
    throw new UsageError(`from must be earlier than ${end ? 'to, which is not included' : 'now'}`);
  return { from, to };
}

function periodForm(context: PageContext): Html {
  const { query } = context;
  const pipeline = query.get('pipeline') ?? undefined;
  const month = (ago: number) => {
    const now = new Date();
    return new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - ago)).toISOString().slice(0, 7);
  };
  const usual: [string, string][] = [
    ['24 hours', USUAL_FROM],
    ['7 days', '7d'],
    ['this month', `${month(0)}-01`],
    ['last month', month(1)],
  ];
  return html`<form class="row" action="report" aria-label="Period">
      <label>from <input name="from" size="19" value="${query.get('from') || USUAL_FROM}" placeholder="2026-03, 2h"></label>
      <label>to <input name="to" size="19" value="${query.get('to')}" placeholder="all that is due"></label>
      ${select(context, 'pipeline', namesOf(context.registered))}
      <button>Report</button>
    </form>
    <p class="row">${usual.map(([label, from]) => html`<a href="${link('report', { pipeline, from })}">${label}</a>`)}</p>`;
}

function estateCard(estate: Estate): Html {
  return html`<section class="card" aria-label="All pipelines">
    <h2 class="${TONES[estate.verdict]}">${estateHeadline(estate)}</h2>${factList(estateFacts(estate))}
  </section>`;
}

export async function reportPage(context: PageContext): Promise<Page> {
  const { query, status } = context;
  const chosen = chosenPipelines(context);
  const { value: period, mistake } = readForm(() => askedPeriod(context));
  const title = html`<h1>Was every loss found and sent in time?</h1>`;
  const form = html`<div class="card">${periodForm(context)}${mistake}</div>`;
  if (!period) return { status: 400, title: 'Report', body: [title, form] };
  const reports = [];
  for (const health of chosen) reports.push(await readReport(context.db, health, period, MOST_GAPS));
  const neverRun = query.get('pipeline') ? [] : status.statuses.filter(({ health }) => !health);
  const estate = sumUp(reports, neverRun.length);
  const links = estate.onlyNamed.map(
    (pipeline) => html`<a href="${link('report', { ...Object.fromEntries(query), pipeline })}">${pipeline}</a>`,
  );
  const body = html`${title}
    ${reports.length + neverRun.length > 1 && estateCard(estate)}
    ${form}
    ${status.statuses.length === 0 && wordingNotice('bad', [NO_PIPELINE], context.formatCommand)}
    ${estate.shown.map((report) => reportCard(context, report))}
    ${links.length > 0 && html`<section class="card" aria-label="Also not kept"><h2>Also not kept</h2><p class="row">${links}</p></section>`}
    ${neverRun.map((each) => neverRunCard(context, each))}`;
  return { title: 'Report', body };
}
