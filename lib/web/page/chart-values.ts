import type { Period } from '../../model/window.js';
import { describeSpan } from '../../report/report.js';
import { formatDuration } from '../../support/duration.js';
import { formatTime, grouped } from '../../support/text.js';
import { type RunCell, type Series, spanLabel } from './charts.js';
import { type Html, html, link } from './html.js';
import { type Column, folded, table } from './layout.js';

// What a card's charts show on hover, as tables: for the keyboard, for touch and for screen readers.

/** Merges adjacent cells that have the same colour in the strip of runs into one row. */
function stretchesOf(cells: RunCell[]): RunCell[] {
  const stretches: RunCell[] = [];
  for (const cell of cells) {
    const last = stretches.at(-1);
    if (last?.style === cell.style) {
      last.to = cell.to;
      last.complete += cell.complete;
      last.failed += cell.failed;
    } else stretches.push({ ...cell });
  }
  return stretches;
}

const RUN_COLUMNS: Column<RunCell>[] = [
  { label: 'Runs started', style: 'wide', cell: spanLabel },
  { label: 'Checked their window', style: 'number', cell: ({ complete }) => grouped(complete) },
  { label: 'Failed', style: 'number', cell: ({ failed }) => grouped(failed) },
];

export function chartValues(pipeline: string, { axis, slots, checked, unchecked }: Series, runs: RunCell[]): Html {
  const gapsOf = ({ from, to }: Period) =>
    html`<a href="${link('gaps', { pipeline, from: formatTime(from), to: formatTime(to), counted: 'scheduled' })}">${spanLabel({ from, to })}</a>`;
  const columns: Column<Series['slots'][number]>[] = [
    { label: 'Written', style: 'wide', cell: ({ at }) => gapsOf({ from: at, to: at + axis.step }) },
    { label: 'Gaps', style: 'number', cell: ({ gaps }) => grouped(gaps) },
    { label: 'Unfinished', style: 'number', cell: ({ unfinished }) => grouped(unfinished) },
    {
      label: 'Worst latency',
      style: 'number',
      cell: ({ worstLatency: worst }) => worst !== null && formatDuration(worst),
    },
    { label: 'Over the limit', style: 'number', cell: ({ breached }) => grouped(breached) },
  ];
  return folded(`values:${pipeline}`, 'The charts as tables', [
    html`<p>Writes that runs have checked: ${checked.map(spanLabel).join(', ') || 'none'}.</p>`,
    unchecked.map((span) => html`<p>${describeSpan(span)}</p>`),
    table(
      columns,
      slots.filter(({ gaps }) => gaps > 0),
      'No gap was found in this period.',
    ),
    table(RUN_COLUMNS, stretchesOf(runs), 'No run has started.'),
  ]);
}
