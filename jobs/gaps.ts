import { isPattern } from '../lib/config/patterns.js';
import type { Config } from '../lib/config/pipeline.js';
import { type Database, readSnapshot, withDatabase } from '../lib/db/database.js';
import { countGaps, type GapFilter, type GapRow, streamGaps } from '../lib/db/reports/gap-search.js';
import { summariseGaps } from '../lib/db/reports/gap-summary.js';
import type { PipelineHealth } from '../lib/db/reports/health.js';
import { stateLabel } from '../lib/model/gap-states.js';
import { registeredPipelines } from '../lib/pipelines/visible.js';
import { describeSpan, uncheckedInSearch } from '../lib/report/report.js';
import { formatDuration } from '../lib/support/duration.js';
import { count, csvLine, formatTime, someNames } from '../lib/support/text.js';
import { type CommonOptions, configOf, nextCommand, wholeNumber } from './cli/context.js';
import { type GapFilterOptions, gapFilterOf, withTypedPrefix } from './cli/filters.js';
import { jsonArray, printNote, printResult, streamLines } from './cli/output.js';
import { summaryLines } from './gap-summary.js';

type Options = CommonOptions & GapFilterOptions & { csv?: boolean; limit?: string; summary?: boolean };
type Pages = AsyncIterable<GapRow[]>;

const SCREENFUL = 50;
const SUMMARY_TIMEOUT_MS = 120_000;

// biome-ignore format: a list reads best as one
const CSV_COLUMNS: (keyof GapRow)[] = [
  'id', 'pipeline', 'bucket', 'key', 'versionId', 'kind', 'etag', 'state', 'origin', 'writtenAt', 'detectedAt',
  'closedAt', 'originalSeenAt', 'attempts', 'lastError', 'reason', 'detectionLatencySeconds', 'latencyIsBound',
  'maxIntervalSeconds', 'breached', 'foundBy', 'withheld', 'isAnnouncement',
];

async function printAsJson(pages: Pages): Promise<void> {
  const array = jsonArray();
  for await (const page of pages) await array.add(page);
  await array.end();
}

async function printAsCsv(pages: Pages): Promise<void> {
  await streamLines([csvLine(CSV_COLUMNS.map((name) => name.replace(/[A-Z]/g, '_$&').toLowerCase()))]);
  for await (const page of pages) await streamLines(page.map((gap) => csvLine(CSV_COLUMNS.map((name) => gap[name]))));
}

function cellsOf(gap: GapRow): string[] {
  const latency = `${gap.latencyIsBound ? '<=' : ''}${formatDuration(gap.detectionLatencySeconds * 1000)}`;
  const remark = gap.state === 'dismissed' ? gap.reason : gap.closedAt === null && (gap.withheld ?? gap.lastError);
  return [
    String(gap.id),
    gap.pipeline,
    stateLabel(gap),
    gap.kind,
    gap.foundBy === 'watch' ? 'watch' : gap.origin,
    formatTime(gap.writtenAt),
    gap.breached ? `${latency} OVER ${formatDuration(gap.maxIntervalSeconds * 1000)}` : latency,
    String(gap.attempts),
    remark ? `${gap.key}  (${remark})` : gap.key,
  ];
}

/** The widths are fixed beforehand, and the key comes last, so that rows can be printed as they are read. */
async function printAsTable(pages: Pages, names: string[]): Promise<void> {
  let line: ((cells: string[]) => string) | undefined;
  for await (const page of pages) {
    if (!line) {
      const widest = Math.max(8, ...names.map(({ length }) => length));
      const widths = [Math.max(2, String(page[0]?.id).length), widest, 10, 7, 9, 19, 17, 5, 0];
      line = (cells) =>
        cells
          .map((cell, at) => cell.padEnd(widths[at] ?? 0))
          .filter((_, at) => at !== 1 || names.length > 1)
          .join('  ');
      await streamLines([
        line(['ID', 'PIPELINE', 'STATE', 'KIND', 'ORIGIN', 'WRITTEN (UTC)', 'FOUND AFTER', 'TRIES', 'KEY']),
      ]);
    }
    await streamLines(page.map(cellsOf).map(line));
  }
  if (!line) printNote('No gap matches.');
}

/** Warns if runs are behind, since an empty list of gaps would then look like good news. */
function warnOfStoppedRuns(options: Options, config: Config, known: PipelineHealth[]): void {
  const configured = config.pipelines.flatMap((each) => (isPattern(each) ? [] : each.name));
  const behind = [...new Set([...known.map(({ pipeline }) => pipeline), ...configured])].filter((name) => {
    const problems = known.find(({ pipeline }) => pipeline === name)?.problems ?? ['never_run'];
    return problems.includes('never_run') || problems.includes('watermark_late');
  });
  if (behind.length === 0) return;
  const status = nextCommand(options, ['status', ...(behind.length === 1 ? ['--pipeline', ...behind] : [])]);
  printNote(`warning: the runs of ${someNames(behind)} are behind, so some gaps may not be found yet. See: ${status}`);
}

const MOST_SPANS = 5;

/** Warns of the unchecked spans that `report` would list. */
async function warnOfUnchecked(db: Database, health: PipelineHealth, filter: GapFilter) {
  if (filter.from === undefined && filter.to === undefined) return;
  const spans = await uncheckedInSearch(db, health, filter);
  if (spans.length === 0) return;
  printNote(`warning: of ${health.pipeline}, not all of this time was checked, or not in time:`);
  for (const span of spans.slice(0, MOST_SPANS)) printNote(`  ${describeSpan(span)}`);
  if (spans.length > MOST_SPANS)
    printNote(`  and ${count(spans.length - MOST_SPANS, 'more span')}, which "report" lists`);
}

async function list(db: Database, options: Options, filter: GapFilter & { pipelines: string[] }, limit: number) {
  const pages = streamGaps(db, filter, limit);
  await (options.json ? printAsJson(pages) : options.csv ? printAsCsv(pages) : printAsTable(pages, filter.pipelines));
  const total = limit === Infinity ? 0 : await countGaps(db, filter);
  if (total > limit)
    printNote(
      `These are the last ${limit} of ${count(total, 'gap')}. For all, add --limit ${total}; to sum them up, --summary`,
    );
}

export default async function gaps(options: Options): Promise<void> {
  const wanted = gapFilterOf(options);
  const isInteractive = process.stdout.isTTY && !options.json && !options.csv;
  const limit =
    options.limit === undefined ? (isInteractive ? SCREENFUL : Infinity) : wholeNumber(options.limit, '--limit');
  const config = await configOf(options);
  await withDatabase(config, async (db) => {
    const pipelines = await registeredPipelines(db, config);
    const filter = await withTypedPrefix(db, wanted, pipelines);
    if (options.summary) {
      const summary = await readSnapshot(db, SUMMARY_TIMEOUT_MS, (snapshot) => summariseGaps(snapshot, filter));
      printResult(options, summary, summaryLines(summary));
    } else await list(db, options, filter, limit);
    warnOfStoppedRuns(options, config, pipelines);
    for (const health of pipelines) await warnOfUnchecked(db, health, wanted);
  });
}
