import { UsageError } from '../../lib/support/errors.js';
import { parseTime } from '../../lib/support/parse-time.js';
import { formatTime } from './output.js';

export interface SpanOptions {
  from?: string;
  to?: string;
  tz: string;
}

/** `--from` and `--to`, either of which may be absent. */
export function spanOf(options: SpanOptions, now = Date.now()): { from: number | undefined; to: number | undefined } {
  const read = (text: string | undefined, flag: string) =>
    text === undefined ? undefined : parseTime(text, flag, now, options.tz);
  const [from, to] = [read(options.from, '--from'), read(options.to, '--to')];
  if (from !== undefined && to !== undefined && from >= to) {
    throw new UsageError(
      `--from (${formatTime(from)} UTC) must be earlier than --to (${formatTime(to)} UTC), which is not included`,
    );
  }
  return { from, to };
}
