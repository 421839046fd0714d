import type { Config } from '../../lib/config/pipeline.js';
import { type Database, withDatabase } from '../../lib/db/database.js';
import { type Bounds, boundsOf, Meter, poolSize } from '../../lib/engine/job.js';
import { formatDuration } from '../../lib/support/duration.js';
import { count, grouped } from '../../lib/support/text.js';
import { printNote } from './output.js';

const BAR_WIDTH = 24;
const CLEAR_LINE = '\r\x1b[K';

/** For a command that a person waits for, which reports its progress more often than the scheduled job. */
export const PROGRESS_EVERY_MS = 2000;

/** What to show just now. With a fraction, a terminal gets a bar. */
export interface Status {
  text: string;
  fraction?: number;
}

const isLive = () => process.stderr.isTTY && process.env.TERM !== 'dumb';

/** Erases the progress line. Call this before printing anything while progress is shown. */
export function clearProgress(): void {
  if (isLive()) process.stderr.write(CLEAR_LINE);
}

/** Shows progress on stderr while the work goes on: one line that is redrawn on a terminal, and plain lines elsewhere. */
export async function withProgress<T>(status: () => Status, work: Promise<T>, lineEveryMs = 10_000): Promise<T> {
  const draw = () => {
    const { text, fraction } = status();
    if (!isLive()) return printNote(text);
    const filled = Math.floor(Math.min(1, fraction ?? 0) * BAR_WIDTH);
    const bar = fraction === undefined ? '' : `[${'#'.repeat(filled).padEnd(BAR_WIDTH, '-')}] `;
    // A line that wraps could not be redrawn.
    process.stderr.write(CLEAR_LINE + (bar + text).slice(0, (process.stderr.columns || 80) - 1));
  };
  const timer = setInterval(draw, isLive() ? 100 : lineEveryMs);
  try {
    return await work;
  } finally {
    clearInterval(timer);
    clearProgress();
  }
}

/** Runs a command's work with a meter, whose readings are its progress. */
export function withMeter<T>(work: (meter: Meter) => Promise<T>): Promise<T> {
  const meter = new Meter();
  const began = performance.now();
  const status = () => {
    const names = [...meter.atWork];
    const at = names.length > 3 ? count(names.length, 'pipeline') : names.join(', ') || 'Postgres';
    const done = `${count(meter.listed, 'write')} listed, ${grouped(meter.sent)} sent`;
    return { text: `after ${formatDuration(performance.now() - began)}: ${done}; at work on ${at}` };
  };
  return withProgress(status, work(meter));
}

/**
 * Sets up a command that lists buckets: a database pool of the right size, the shared bounds, and a progress display.
 */
export function withEngine<T>(
  config: Config,
  signal: AbortSignal,
  work: (db: Database, bounds: Bounds) => Promise<T>,
): Promise<T> {
  const { pipelines } = config;
  return withMeter((meter) =>
    withDatabase(config, (db) => work(db, boundsOf(pipelines, signal, meter)), { size: poolSize(pipelines), signal }),
  );
}
