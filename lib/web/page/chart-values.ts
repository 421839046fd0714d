import type { RunSlot } from '../../db/reports/history.js';
import { formatDuration } from '../../support/duration.js';
import { formatTime, grouped } from '../../support/text.js';
import { type Axis, type Series, type Span, spanLabel } from './charts.js';
import { type Html, html, link } from './html.js';
import { type Column, folded, table } from './layout.js';

// What a card's charts show on hover, as tables: for the keyboard, for touch and for screen readers.

type Stretch = Span & Pick<RunSlot, 'complete' | 'failed'>;

const outcomeOf = ({ complete, failed }: Stretch) => (failed > 0 ? 'failed' : complete > 0 ? 'checked' : 'away');

/** Merges adjacent slots that have the same colour in the strip of runs into one row. */
function stretchesOf(axis: Axis, slots: RunSlot[]): Stretch[] {
  const stretches: Stretch[] = [];
  for (let from = axis.from; from < axis.now; from += axis.runStep) {
    const { complete = 0, failed = 0 } = slots.find(({ at }) => at === from) ?? {};
    const next = { from, to: Math.min(from + axis.runStep, axis.now), complete, failed };
    const last = stretches.at(-1);
    if (last && outcomeOf(last) === outcomeOf(next)) {
      last.to = next.to;
      last.complete += complete;
      last.failed += failed;
    } else stretches.push(next);
  }
  return stretches;
}

const RUN_COLUMNS: Column<Stretch>[] = [
  { label: 'Runs started', style: 'wide', cell: spanLabel },
  { label: 'Checked their window', style: 'number', cell: ({ complete }) => grouped(complete) },
  { label: 'Failed', style: 'number', cell: ({ failed }) => grouped(failed) },
];

export function chartValues(pipeline: string, { axis, slots, checked }: Series, runs: RunSlot[]): Html {
  const gapsOf = ({ from, to }: Span) =>
    html`<a href="${link('gaps', { pipeline, from: formatTime(from), to: formatTime(to) })}">${spanLabel({ from, to })}</a>`;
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
    html`<p>Writes that runs have checked: ${checked ? spanLabel(checked) : 'none'}.</p>`,
    table(
      columns,
      slots.filter(({ gaps }) => gaps > 0),
      'No gap was found in this period.',
    ),
    table(RUN_COLUMNS, stretchesOf(axis, runs), 'No run has started.'),
  ]);
}
