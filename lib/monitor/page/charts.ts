import type { GapSlot, RunSlot } from '../../ledger/history.js';
import { formatDuration, parseDuration } from '../../support/duration.js';
import { count } from '../../support/text.js';
import { type Content, type Html, html } from './html.js';
import { type Axis, across, box, gridLine, legend, PLOT_HEIGHT, type Span, spanLabel, timeLabels } from './plot.js';

export interface Series {
  axis: Axis;
  /** The write times that runs have checked. Each window starts before the last one ended, so it has no holes. */
  checked: Span | undefined;
  slots: GapSlot[];
}

/** Checked time gets a solid base line, and all other time is hatched. */
function backdrop({ axis, checked }: Series): Content {
  const unchecked = checked
    ? [
        { from: axis.from, to: checked.from },
        { from: checked.to, to: axis.now },
      ]
    : [{ from: axis.from, to: axis.now }];
  return [
    unchecked.map((span) =>
      box(axis, {
        ...span,
        style: 'unchecked',
        top: 0,
        height: PLOT_HEIGHT + 3,
        title: `Not checked: ${spanLabel(span)}`,
      }),
    ),
    checked &&
      box(axis, { ...checked, style: 'checked', top: PLOT_HEIGHT, height: 3, title: `Checked: ${spanLabel(checked)}` }),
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

/** The least round number that holds `most` and has a whole half. */
function roundTop(most: number): number {
  const unit = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return ([2, 4, 6, 8].find((factor) => factor * unit >= most) ?? 10) * unit;
}

const compact = new Intl.NumberFormat('en-US', { notation: 'compact' });

export function gapChart(series: Series): Html {
  const { axis, slots } = series;
  const top = roundTop(Math.max(...slots.map(({ gaps }) => gaps)));
  // One gap beside a storm must still show.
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
    unchecked: 'not checked',
  });
}

const ROUND_DURATIONS = '30d 7d 2d 1d 12h 6h 3h 2h 1h 30m 15m 5m 1m 10s 1s'.split(' ');

/** The scale is the square root, so that hours of outage leave room to read the minutes under the limit. */
export function latencyChart(series: Series, limit: number): Html {
  const { axis, slots } = series;
  const top = 1.15 * Math.max(limit, ...slots.map(({ worstLatency }) => worstLatency ?? 0));
  const yOf = (latency: number) => Math.round(PLOT_HEIGHT * (1 - Math.sqrt(Math.max(0, latency) / top)));
  const grid = [gridLine(PLOT_HEIGHT, '0')];
  let free = 0;
  for (const label of ROUND_DURATIONS) {
    const y = yOf(parseDuration(label) as number);
    if (y < free || y > PLOT_HEIGHT - 14) continue;
    grid.push(gridLine(y, label));
    free = y + 20;
  }
  const dots = slots.map(({ at, worstLatency, breached }) => {
    if (worstLatency === null) return undefined;
    const x = across(axis, at + axis.step / 2);
    const y = yOf(worstLatency);
    return html`<line class="stem" x1="${x}%" x2="${x}%" y1="${y}" y2="${PLOT_HEIGHT}"/>
      <circle class="${breached > 0 ? 'breached' : 'within'}" cx="${x}%" cy="${y}" r="3.5"><title>${spanLabel({ from: at, to: at + axis.step })}: worst ${formatDuration(worstLatency)}, ${breached} over the limit</title></circle>`;
  });
  const y = yOf(limit);
  const limitLine = html`<line class="limit" x2="100%" y1="${y}" y2="${y}"/>
    <text class="limit-label" x="4" y="${y - 5}">limit ${formatDuration(limit)}</text>`;
  return chart('Worst detection latency, by time of write', [grid, backdrop(series), dots, limitLine], {
    within: 'within the limit',
    breached: 'over the limit',
    unchecked: 'not checked',
  });
}

/** A later run checks the writes of an outage, so only this strip shows that the job itself was away. */
export function runStrip(axis: Axis, slots: RunSlot[]): Html {
  const strip = { top: 0, height: 12 };
  const cells: Content[] = [];
  for (let from = axis.from; from < axis.now; from += axis.runStep) {
    const span = { from, to: Math.min(from + axis.runStep, axis.now) };
    const { complete = 0, failed = 0 } = slots.find(({ at }) => at === from) ?? {};
    const style = failed > 0 ? 'failed' : complete > 0 ? 'checked' : 'unchecked';
    const title = `${spanLabel(span)}: ${count(complete, 'window')} checked, ${count(failed, 'run')} failed`;
    cells.push(box(axis, { ...strip, from, to: from + (span.to - from) * 0.86, style, title }));
  }
  return html`<figure>
    <svg height="30" role="img" aria-label="Scheduled runs over time">
      <text x="-8" y="10" text-anchor="end">Runs</text>${cells}${timeLabels(axis, 26)}
    </svg>
    ${legend({ checked: 'checked their window', failed: 'a run failed', unchecked: 'no complete run' })}
  </figure>`;
}
