import type { GapSlot, RunSlot } from '../../db/reports/history.js';
import type { UncheckedSpan } from '../../db/reports/losses.js';
import type { Period } from '../../model/window.js';
import { describeSpan } from '../../report/report.js';
import { formatDuration, parseDuration } from '../../support/duration.js';
import { count, formatTime } from '../../support/text.js';
import { type Content, type Html, html } from './html.js';

// Charts have no viewBox: x is in percent and y in pixels, so that text keeps its size on any screen.

const HOUR = 3_600_000;
const DAY = 24 * HOUR;

/** The periods that a user can choose. `step` is the width of a bar, and `tick` the distance between labels. */
export const PERIODS = {
  '24h': { label: '24 hours', length: DAY, step: HOUR, runStep: HOUR / 4, tick: 6 * HOUR },
  '7d': { label: '7 days', length: 7 * DAY, step: 3 * HOUR, runStep: 2 * HOUR, tick: 2 * DAY },
  '30d': { label: '30 days', length: 30 * DAY, step: 12 * HOUR, runStep: 8 * HOUR, tick: 7 * DAY },
};

export type PeriodName = keyof typeof PERIODS;

export type Axis = Period & (typeof PERIODS)[PeriodName] & { now: number };

/** The axis ends with the bar that contains `now`. */
export function axisOf(name: PeriodName, now: number): Axis {
  const period = PERIODS[name];
  const to = (Math.floor(now / period.step) + 1) * period.step;
  return { ...period, from: to - period.length, to, now };
}

const PLOT_HEIGHT = 96;

function xPercent({ from, length }: Axis, time: number): number {
  return Math.round(Math.min(1, Math.max(0, (time - from) / length)) * 10_000) / 100;
}

/** `25 Dec`. */
const dayOf = (time: number) => new Date(time).toUTCString().slice(5, 11).replace(/^0/, '');
const clockOf = (time: number) => formatTime(time).slice(11, 16);

export const spanLabel = ({ from, to }: Period) => `${dayOf(from)} ${clockOf(from)} to ${dayOf(to)} ${clockOf(to)}`;

interface Box extends Period {
  style: string;
  top: number;
  height: number;
  /** Shown on hover. */
  title: string;
}

function box(axis: Axis, { style, from, to, top, height, title }: Box): Content {
  const x = xPercent(axis, from);
  const width = (xPercent(axis, to) - x).toFixed(2);
  if (Number(width) <= 0) return undefined;
  return html`<rect class="${style}" x="${x}%" width="${width}%" y="${top}" height="${height}"><title>${title}</title></rect>`;
}

function gridLine(y: number, label: string): Html {
  return html`<line class="grid" x2="100%" y1="${y}" y2="${y}"/><text x="-8" y="${y + 4}" text-anchor="end">${label}</text>`;
}

function timeLabels(axis: Axis, y: number): Content {
  const labels = [];
  for (let time = Math.ceil(axis.from / axis.tick) * axis.tick; time < axis.to; time += axis.tick) {
    const label = time % DAY === 0 ? dayOf(time) : clockOf(time);
    labels.push(html`<text x="${xPercent(axis, time)}%" y="${y}" text-anchor="middle">${label}</text>`);
  }
  return labels;
}

/** The fill pattern of the style `unchecked`. Include it once on each page. */
export const HATCH = html`<svg class="defs" width="0" height="0" aria-hidden="true">
  <pattern id="hatch" width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)">
    <rect width="6" height="6"/><line x1="3" x2="3" y2="6"/>
  </pattern>
</svg>`;

/** `entries` maps each CSS class to its label. */
function legend(entries: Record<string, string>): Html {
  const swatches = Object.entries(entries).map(
    ([style, label]) =>
      html`<span><svg width="11" height="11" aria-hidden="true"><rect class="${style}" width="11" height="11" rx="2"/></svg>${label}</span>`,
  );
  return html`<div class="legend">${swatches}</div>`;
}

export interface Series {
  axis: Axis;
  /** The rows of the view `unchecked_spans`, within the axis. */
  unchecked: UncheckedSpan[];
  /** The rest of the axis, since the bucket was made. */
  checked: Period[];
  slots: GapSlot[];
}

/** What is left of a span without these others, which are sorted by their start. */
export function spansBetween({ from, to }: Period, others: readonly Period[]): Period[] {
  const left: Period[] = [];
  for (const other of [...others, { from: to, to }]) {
    if (other.from > from) left.push({ from, to: other.from });
    from = Math.max(from, other.to);
  }
  return left;
}

/** A share of the axis, about three pixels. A shorter span is drawn this wide, or it would leave no mark. */
const LEAST_HATCHED = 0.006;

/** Checked time gets a solid base line. Unchecked time is hatched, on top of that. */
function backdrop({ axis, checked, unchecked }: Series): Content {
  const least = axis.length * LEAST_HATCHED;
  return [
    checked.map((span) =>
      box(axis, { ...span, style: 'checked', top: PLOT_HEIGHT, height: 3, title: `Checked: ${spanLabel(span)}` }),
    ),
    unchecked.map((span) => {
      const from = Math.min(span.from, axis.to - least);
      const drawn = { from, to: Math.max(span.to, from + least) };
      const title = `Not checked in time: ${describeSpan(span)}`;
      return box(axis, { ...drawn, style: 'unchecked', top: 0, height: PLOT_HEIGHT + 3, title });
    }),
    timeLabels(axis, PLOT_HEIGHT + 18),
  ];
}

function chart(caption: string, marks: Content, key: Record<string, string>): Html {
  return html`<figure>
    <figcaption>${caption}</figcaption>
    <svg height="${PLOT_HEIGHT + 22}" role="img" aria-label="${caption}">${marks}</svg>
    ${legend(key)}
  </figure>`;
}

/** The top of the y axis: the smallest round number that is at least `most`, and even, so the middle label is whole. */
function roundTop(most: number): number {
  const unit = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return ([2, 4, 6, 8].find((factor) => factor * unit >= most) ?? 10) * unit;
}

const compact = new Intl.NumberFormat('en-US', { notation: 'compact' });

export function gapChart(series: Series): Html {
  const { axis, slots } = series;
  const top = roundTop(Math.max(...slots.map(({ gaps }) => gaps)));
  // A minimum height keeps a single gap visible beside a very tall bar.
  const heightOf = (gaps: number) => (gaps === 0 ? 0 : Math.max(3, Math.round((gaps / top) * PLOT_HEIGHT)));
  const bars = slots.map(({ at, gaps, unfinished }) => {
    const title = `${spanLabel({ from: at, to: at + axis.step })}: ${count(gaps, 'gap')}, ${unfinished} unfinished`;
    const bar = { from: at + axis.step * 0.12, to: at + axis.step * 0.88, title };
    const closed = heightOf(gaps - unfinished);
    const open = heightOf(unfinished);
    return [
      closed > 0 && box(axis, { ...bar, style: 'closed', top: PLOT_HEIGHT - closed, height: closed }),
      open > 0 && box(axis, { ...bar, style: 'unfinished', top: PLOT_HEIGHT - closed - open, height: open }),
    ];
  });
  const grid = [0, 0.5, 1].map((share) => gridLine(PLOT_HEIGHT * (1 - share), compact.format(top * share)));
  return chart(`Gaps per ${formatDuration(axis.step)}, by time of write`, [grid, backdrop(series), bars], {
    closed: 'closed',
    unfinished: 'unfinished',
    checked: 'checked',
    unchecked: 'not checked in time',
  });
}

const ROUND_DURATIONS = '30d 7d 2d 1d 12h 6h 3h 2h 1h 30m 15m 5m 1m 10s 1s'.split(' ');

/** The scale is the square root, so that hours of outage leave room to read the minutes under the limit. */
export function latencyChart(series: Series, limit: number): Html {
  const { axis, slots } = series;
  const top = 1.15 * Math.max(limit, ...slots.map(({ worstLatency }) => worstLatency ?? 0));
  const yOf = (latency: number) => Math.round(PLOT_HEIGHT * (1 - Math.sqrt(Math.max(0, latency) / top)));
  const grid = [gridLine(PLOT_HEIGHT, '0')];
  let nextFreeY = 0;
  for (const label of ROUND_DURATIONS) {
    const y = yOf(parseDuration(label) as number);
    if (y < nextFreeY || y > PLOT_HEIGHT - 14) continue;
    grid.push(gridLine(y, label));
    nextFreeY = y + 20;
  }
  const dots = slots.map(({ at, worstLatency, breached }) => {
    if (worstLatency === null) return undefined;
    const x = xPercent(axis, at + axis.step / 2);
    const y = yOf(worstLatency);
    return html`<line class="stem" x1="${x}%" x2="${x}%" y1="${y}" y2="${PLOT_HEIGHT}"/>
      <circle class="${breached > 0 ? 'breached' : 'within'}" cx="${x}%" cy="${y}" r="3.5"><title>${spanLabel({ from: at, to: at + axis.step })}: worst ${formatDuration(worstLatency)}, ${breached} over their limit</title></circle>`;
  });
  const y = yOf(limit);
  const limitLine = html`<line class="limit" x2="100%" y1="${y}" y2="${y}"/>
    <text class="limit-label" x="4" y="${y - 5}">limit ${formatDuration(limit)}</text>`;
  return chart('Worst detection latency, by time of write', [grid, backdrop(series), dots, limitLine], {
    within: 'within the limit',
    breached: 'over the limit',
    unchecked: 'not checked in time',
  });
}

export interface RunCell extends Period, Pick<RunSlot, 'complete' | 'failed'> {
  style: 'failed' | 'unchecked' | 'checked';
}

/** The worst that happened in a cell decides its style. Writes from `dueUntil` on need not have been checked yet. */
export function runCells({ axis, unchecked }: Series, slots: RunSlot[], dueUntil: number): RunCell[] {
  const cells: RunCell[] = [];
  for (let from = axis.from; from < axis.now; from += axis.runStep) {
    const to = Math.min(from + axis.runStep, axis.now);
    const { complete = 0, failed = 0 } = slots.find(({ at }) => at === from) ?? {};
    const isMissed = unchecked.some(
      (span) => span.from < to && span.to > from && (span.reason !== 'past_watermark' || span.from < dueUntil),
    );
    cells.push({
      from,
      to,
      complete,
      failed,
      style: failed > 0 ? 'failed' : complete > 0 && !isMissed ? 'checked' : 'unchecked',
    });
  }
  return cells;
}

export function runStrip(axis: Axis, runs: RunCell[]): Html {
  const cells = runs.map(({ from, to, complete, failed, style }) => {
    const title = `${spanLabel({ from, to })}: ${count(complete, 'window')} checked, ${count(failed, 'run')} failed`;
    return box(axis, { top: 0, height: 12, from, to: from + (to - from) * 0.86, style, title });
  });
  return html`<figure>
    <svg height="30" role="img" aria-label="Scheduled runs over time">
      <text x="-8" y="10" text-anchor="end">Runs</text>${cells}${timeLabels(axis, 26)}
    </svg>
    ${legend({ checked: 'all checked in time', failed: 'a run failed', unchecked: 'no complete run, or not all checked in time' })}
  </figure>`;
}
