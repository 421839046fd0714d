import { countGaps, type GapFilter, type GapRow, searchGaps } from '../../db/reports/gap-search.js';
import type { PipelineHealth } from '../../db/reports/health.js';
import type { Counted } from '../../db/reports/losses.js';
import { readTypedPrefix } from '../../explain/typed-prefix.js';
import { type GapState, stateLabel } from '../../model/gap-states.js';
import { describeSpan, uncheckedInSearch } from '../../report/report.js';
import { formatDuration } from '../../support/duration.js';
import { UsageError } from '../../support/errors.js';
import { parseTime } from '../../support/parse-time.js';
import { count, formatTime } from '../../support/text.js';
import { readForm } from './form.js';
import { type Content, escapedKey, type Html, html, link } from './html.js';
import { badge, type Column, notice, type Page, type Tone, table } from './layout.js';
import { choiceOf, chosenPipelines, keyInput, keyOf, namesOf, type PageContext, select } from './page-context.js';

const PAGE_SIZE = 50;
const LATEST = 8;
/** Counting reads every match, and the history of gaps can be long enough for the page to time out. */
const MOST_COUNTED = 100_000;

const STATE_TONES: Record<GapState, Tone> = {
  open: 'warn',
  sent: 'warn',
  exhausted: 'bad',
  repaired: 'good',
  late: 'plain',
  superseded: 'plain',
  dismissed: 'plain',
};
const STATES = Object.keys(STATE_TONES) as GapState[];

function keyCell({ pipeline, key, kind, origin, reason, lastError, isAnnouncement }: GapRow): Html {
  const notes = [
    isAnnouncement && 'an announcement',
    kind === 'removed' && 'a removal',
    origin !== 'scheduled' && `found by a ${origin}`,
    reason ?? lastError,
  ];
  const note = notes.filter(Boolean).join('; ');
  return html`<a class="key" href="${link('explain', { pipeline, key })}">${escapedKey(key)}</a>${note && html`<small>${note}</small>`}`;
}

function latencyCell({
  detectionLatencySeconds,
  latencyIsBound,
  origin,
  breached,
  maxIntervalSeconds,
}: GapRow): Content {
  const latency = formatDuration(detectionLatencySeconds * 1000);
  if (latencyIsBound) return html`<span class="soft">at most ${latency}</span>`;
  if (breached)
    return html`<span class="bad">${latency}, over the limit of ${formatDuration(maxIntervalSeconds * 1000)}</span>`;
  // Greyed out, because outside coverage this latency shows only when somebody chose to run a backfill.
  return origin === 'backfill' ? html`<span class="soft">${latency}</span>` : latency;
}

const COLUMNS: Column<GapRow>[] = [
  { label: 'Key', style: 'wide', cell: keyCell },
  { label: 'Pipeline', cell: ({ pipeline }) => pipeline },
  { label: 'State', cell: (gap) => badge(STATE_TONES[gap.state], stateLabel(gap)) },
  { label: 'Written', cell: ({ writtenAt }) => formatTime(writtenAt) },
  { label: 'Found after', style: 'number', cell: latencyCell },
];

const timeInput = ({ query }: PageContext, name: string, label: string, example: string) =>
  html`<label>${label} <input name="${name}" value="${query.get(name)}" placeholder="${example}" size="19"></label>`;

const prefixOf = (context: PageContext) => keyOf(context, 'prefix');

export function searchForm(context: PageContext): Html {
  return html`<form class="row" action="gaps" role="search" aria-label="Search gaps">
    ${keyInput(prefixOf(context), 'A key, or how it starts')}
    ${select(context, 'pipeline', namesOf(context.registered))}
    ${select(context, 'state', STATES)}
    <div class="row">
      ${timeInput(context, 'from', 'Written from', '2h, or yesterday')}
      ${timeInput(context, 'to', 'and before', '2026-03-10 14:00')}
      <label><input type="checkbox" name="breached" ${context.query.has('breached') && html`checked`}> over the limit</label>
      <button>Search gaps</button>
    </div>
  </form>`;
}

function cursorOf({ query }: PageContext): number | undefined {
  const before = query.get('before');
  if (before === null) return undefined;
  if (!/^\d{1,15}$/.test(before)) throw new UsageError(`before is ${before}: expected the id of a gap`);
  return Number(before);
}

/** Accepts the same time formats as the commands. */
function spanOf({ query }: PageContext): Pick<GapFilter, 'from' | 'to'> {
  const now = Date.now();
  const readTime = (name: string) => {
    const text = query.get(name);
    return text ? parseTime(text, name, now) : undefined;
  };
  const from = readTime('from');
  const to = readTime('to');
  if (from !== undefined && to !== undefined && from >= to)
    throw new UsageError(
      `from (${formatTime(from)}) must be earlier than to (${formatTime(to)}), which is not included`,
    );
  return { from, to };
}

export async function latestGaps(context: PageContext): Promise<Html> {
  const gaps = await searchGaps(context.db, { pipelines: namesOf(chosenPipelines(context)) }, { limit: LATEST });
  const all = link('gaps', { pipeline: context.query.get('pipeline') ?? undefined });
  return html`<section class="card" aria-label="Latest gaps">
    <header class="row"><h2>Latest gaps</h2><a class="end" href="${all}">Search all gaps</a></header>
    ${table(COLUMNS, gaps, 'No gap is on record.')}
  </section>`;
}

const isoTime = (time: number | undefined) => (time === undefined ? undefined : new Date(time).toISOString());

const COUNTED_LABELS: Record<Counted, string> = {
  scheduled: 'the losses that runs and watch found',
  announcements: 'announcements',
  reported: 'the gaps that the report counts',
};

const MOST_SPANS = 5;

/** An empty list would look like good news for a time that is not checked, or whose records are gone. */
async function uncheckedNotice(
  { db }: PageContext,
  pipelines: PipelineHealth[],
  { from, to }: GapFilter,
): Promise<Content> {
  const lines = new Set<string>();
  for (const health of pipelines) {
    if (lines.size > MOST_SPANS) break;
    const spans = await uncheckedInSearch(db, health, { from, to });
    for (const span of spans.filter(({ reason }) => reason === 'pruned' || (from ?? to) !== undefined))
      lines.add(`${pipelines.length > 1 ? `${health.pipeline}, ` : ''}${describeSpan(span)}`);
  }
  const shown = [...lines].slice(0, MOST_SPANS).map((line) => html`<p>${line}</p>`);
  const more = lines.size > MOST_SPANS && html`<p>There are more, which <a href="report">the report</a> lists.</p>`;
  return shown.length > 0 && notice('warn', [html`<p>The list may be incomplete for these times:</p>`, shown, more]);
}

export async function gapsPage(context: PageContext): Promise<Page> {
  const state = choiceOf(context, 'state', STATES);
  const counted = choiceOf(context, 'counted', Object.keys(COUNTED_LABELS) as Counted[]);
  const chosen = chosenPipelines(context);
  const { value: period, mistake } = readForm(() => spanOf(context));
  if (!period)
    return {
      status: 400,
      title: 'Gaps',
      body: html`<section class="card" aria-label="Gaps"><h1>Gaps</h1>${searchForm(context)}${mistake}</section>`,
    };
  const { prefix, pipelines } = await readTypedPrefix(context.db, prefixOf(context), chosen);
  const filter = {
    pipelines: namesOf(pipelines),
    states: state && [state],
    prefix,
    breached: context.query.has('breached'),
    counted,
    ...period,
  };
  const before = cursorOf(context);
  const found = await searchGaps(context.db, filter, { before, limit: PAGE_SIZE + 1 });
  const gaps = found.slice(0, PAGE_SIZE);
  const total = await countGaps(context.db, filter, MOST_COUNTED + 1);
  const heading = total > MOST_COUNTED ? `More than ${count(MOST_COUNTED, 'gap')}` : count(total, 'gap');
  // Links carry absolute times, so that a relative time such as 2h does not move from one page to the next.
  const from = isoTime(filter.from);
  const to = isoTime(filter.to);
  const pageBefore = (id?: number) => link('gaps', { ...Object.fromEntries(context.query), from, to, before: id });
  const span = [from && ` from ${formatTime(from)}`, to && ` before ${formatTime(to)}`].filter(Boolean).join(' and');
  const body = html`<section class="card" aria-label="Gaps">
    <header class="row">
      <h1>${heading}${total === 0 && ' on record'}</h1><span class="soft">${span && `written${span}, `}last found first</span>
    </header>
    ${searchForm(context)}
    ${counted && html`<p>These are only ${COUNTED_LABELS[counted]}. <a href="${link('gaps', { ...Object.fromEntries(context.query), counted: undefined })}">Show all gaps</a></p>`}
    ${await uncheckedNotice(context, pipelines, filter)}
    ${table(COLUMNS, gaps, 'No such gap is on record. To learn whether one file got through, use "Explain key".')}
    <nav class="row" aria-label="Pages of gaps">
      ${before !== undefined && html`<a href="${pageBefore()}">Newest gaps</a>`}
      ${found.length > PAGE_SIZE && html`<a href="${pageBefore(gaps.at(-1)?.id)}" rel="next">Older gaps</a>`}
    </nav>
  </section>`;
  return { title: 'Gaps', body };
}
