import { formatTime } from '../../support/text.js';
import { type Content, type Html, html } from './html.js';

// Charts have no viewBox. Across they are in percent and down in pixels, so text keeps its size on any screen.

const HOUR = 3_600_000;
const DAY = 24 * HOUR;

/** What a reader can choose. `step` is the width of a bar, and `tick` the distance between labels. */
export const PERIODS = {
  '24h': { label: '24 hours', length: DAY, step: HOUR, runStep: HOUR / 4, tick: 6 * HOUR },
  '7d': { label: '7 days', length: 7 * DAY, step: 3 * HOUR, runStep: 2 * HOUR, tick: 2 * DAY },
  '30d': { label: '30 days', length: 30 * DAY, step: 12 * HOUR, runStep: 8 * HOUR, tick: 7 * DAY },
};

export type PeriodName = keyof typeof PERIODS;

export interface Span {
  from: number;
  to: number;
}

export type Axis = Span & (typeof PERIODS)[PeriodName] & { now: number };

/** It ends with the bar that is being filled now. */
export function axisOf(name: PeriodName, now: number): Axis {
  const period = PERIODS[name];
  const to = (Math.floor(now / period.step) + 1) * period.step;
  return { ...period, from: to - period.length, to, now };
}

export const PLOT_HEIGHT = 96;

export function across({ from, length }: Axis, time: number): number {
  return Math.round(Math.min(1, Math.max(0, (time - from) / length)) * 10_000) / 100;
}

/** `25 Dec`. */
const dayOf = (time: number) => new Date(time).toUTCString().slice(5, 11).replace(/^0/, '');
const clockOf = (time: number) => formatTime(time).slice(11, 16);

export const spanLabel = ({ from, to }: Span) => `${dayOf(from)} ${clockOf(from)} to ${dayOf(to)} ${clockOf(to)}`;

export interface Box extends Span {
  style: string;
  top: number;
  height: number;
  /** Shown on hover. */
  title: string;
}

export function box(axis: Axis, { style, from, to, top, height, title }: Box): Content {
  const x = across(axis, from);
  const width = (across(axis, to) - x).toFixed(2);
  if (Number(width) <= 0) return undefined;
  return html`<rect class="${style}" x="${x}%" width="${width}%" y="${top}" height="${height}"><title>${title}</title></rect>`;
}

export function gridLine(y: number, label: string): Html {
  return html`<line class="grid" x2="100%" y1="${y}" y2="${y}"/><text x="-8" y="${y + 4}" text-anchor="end">${label}</text>`;
}

export function timeLabels(axis: Axis, y: number): Content {
  const labels = [];
  for (let time = Math.ceil(axis.from / axis.tick) * axis.tick; time < axis.to; time += axis.tick) {
    const label = time % DAY === 0 ? dayOf(time) : clockOf(time);
    labels.push(html`<text x="${across(axis, time)}%" y="${y}" text-anchor="middle">${label}</text>`);
  }
  return labels;
}

/** Once on a page, for the style `unchecked`. */
export const HATCH = html`<svg class="defs" width="0" height="0" aria-hidden="true">
  <pattern id="hatch" width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)">
    <rect width="6" height="6"/><line x1="3" x2="3" y2="6"/>
  </pattern>
</svg>`;

/** Takes labels by style. */
export function legend(entries: Record<string, string>): Html {
  const swatches = Object.entries(entries).map(
    ([style, label]) =>
      html`<span><svg width="11" height="11" aria-hidden="true"><rect class="${style}" width="11" height="11" rx="2"/></svg>${label}</span>`,
  );
  return html`<div class="legend">${swatches}</div>`;
}
