import type { GapSummary, Tallied } from '../lib/db/reports/gap-summary.js';
import { formatDuration } from '../lib/support/duration.js';
import { count, formatTime, grouped } from '../lib/support/text.js';
import { paragraphs, table } from './cli/output.js';

function tableOf<Row extends Tallied>(
  title: string,
  rows: Row[],
  total: number,
  labelOf: (row: Row) => string,
): string[] {
  const width = Math.max('GAPS'.length, grouped(total).length);
  const cells = rows.map((row) => [
    grouped(row.gaps).padStart(width),
    grouped(row.unfinished).padStart('UNFINISHED'.length),
    labelOf(row),
  ]);
  const rest = rows.reduce((left, { gaps }) => left - gaps, total);
  if (rest > 0) cells.push([grouped(rest).padStart(width), '', 'all others']);
  return table([['GAPS'.padStart(width), 'UNFINISHED', title], ...cells]);
}

export function summaryLines({ gaps, unfinished, byPipeline, byPrefix, byTime, stepSeconds }: GapSummary): string[] {
  if (gaps === 0) return ['No gap matches.'];
  return paragraphs([
    [`${count(gaps, 'gap')}, ${grouped(unfinished)} unfinished`],
    byPipeline.length > 1 ? tableOf('PIPELINE', byPipeline, gaps, ({ pipeline }) => pipeline) : [],
    tableOf('PREFIX', byPrefix, gaps, ({ prefix }) => prefix || '(in no folder)'),
    tableOf(`WRITTEN IN THE ${formatDuration(stepSeconds * 1000)} FROM (UTC)`, byTime, gaps, ({ from }) =>
      formatTime(from),
    ),
  ]);
}
