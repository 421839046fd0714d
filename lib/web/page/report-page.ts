import type { GapRow } from '../../db/reports/gap-search.js';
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
import { parseTime } from '../../support/parse-time.js';
import { formatTime, grouped } from '../../support/text.js';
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

function reportCard({ formatCommand }: PageContext, report: Report): Html {
  const { pipeline, verdict, unchecked, losses, announcements, from, to } = report;
  const sentences = [reasonsOf(report), ...notesOf(report)].map((sentence) => html`<p>${sentence}</p>`);
  const facts = factsOf(report).map(([label, value]) => html`<div><dt>${label}</dt><dd>${value}</dd></div>`);
  const gaps = link('gaps', { pipeline, from: new Date(from).toISOString(), to: new Date(to).toISOString() });
  const spans = unchecked.map((span) => html`<p>${describeSpan(span)}</p>`);
  return html`<section class="card" aria-label="${pipeline}">
    <header class="row">
      <h2>${pipeline}</h2>${badge(TONES[verdict], REPORT_LABELS[verdict])}
      ${losses + announcements > 0 && html`<a class="end" href="${gaps}">list the gaps</a>`}
    </header>
    ${notice(TONES[verdict], [sentences, nextSteps(stepsOf(report), formatCommand)])}
    <dl class="facts">${facts}</dl>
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
  const usual: [string, string, string?][] = [
    ['24 hours', USUAL_FROM],
    ['7 days', '7d'],
    ['this month', month(0)],
    ['last month', month(1), month(0)],
  ];
  return html`<form class="row" action="report" aria-label="Period">
      <label>from <input name="from" size="19" value="${query.get('from') || USUAL_FROM}" placeholder="2026-03, 2h"></label>
      <label>to <input name="to" size="19" value="${query.get('to')}" placeholder="all that is due"></label>
      ${select(context, 'pipeline', namesOf(context.registered))}
      <button>Report</button>
    </form>
    <p class="row">${usual.map(([label, from, to]) => html`<a href="${link('report', { pipeline, from, to })}">${label}</a>`)}</p>`;
}

export async function reportPage(context: PageContext): Promise<Page> {
  const period = askedPeriod(context);
  const reports = [];
  for (const health of chosenPipelines(context)) reports.push(await readReport(context.db, health, period, MOST_GAPS));
  const worstFirst = ['broken', 'unproven', 'kept'];
  reports.sort((a, b) => worstFirst.indexOf(a.verdict) - worstFirst.indexOf(b.verdict));
  const { statuses } = context.status;
  const neverRun = context.query.get('pipeline') ? [] : statuses.filter(({ health }) => !health);
  const body = html`<h1>Was every loss found in time?</h1>
    <div class="card">${periodForm(context)}</div>
    ${statuses.length === 0 && wordingNotice('bad', [NO_PIPELINE], context.formatCommand)}
    ${neverRun.map((status) => neverRunCard(context, status))}
    ${reports.map((report) => reportCard(context, report))}`;
  return { title: 'Report', body };
}
