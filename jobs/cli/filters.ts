import type { Database } from '../../lib/db/database.js';
import type { GapFilter } from '../../lib/db/reports/gap-search.js';
import type { PipelineHealth } from '../../lib/db/reports/health.js';
import { GAP_STATES, type GapState, WITHHELD } from '../../lib/model/gap-states.js';
import { UsageError } from '../../lib/support/errors.js';
import { parseTime } from '../../lib/support/parse-time.js';
import { formatTime } from '../../lib/support/text.js';
import { wholeNumber } from './context.js';

export interface SpanOptions {
  from?: string;
  to?: string;
  tz: string;
}

/** `--from` and `--to`, either of which may be absent. */
export function spanOf(options: SpanOptions, now = Date.now()): { from: number | undefined; to: number | undefined } {
  const read = (text: string | undefined, flag: string) =>
    text === undefined ? undefined : parseTime(text, flag, now, options.tz);
  const from = read(options.from, '--from');
  const to = read(options.to, '--to');
  if (from !== undefined && to !== undefined && from >= to) {
    throw new UsageError(
      `--from (${formatTime(from)} UTC) must be earlier than --to (${formatTime(to)} UTC), which is not included`,
    );
  }
  return { from, to };
}

export interface GapFilterOptions extends SpanOptions {
  state?: string[];
  id?: string[];
  prefix?: string;
  breached?: boolean;
  withheld?: string;
}

function oneOf<Choice extends string>(allowed: readonly Choice[], text: string, flag: string): Choice {
  const choice = allowed.find((known) => known === text.toLowerCase());
  if (!choice) throw new UsageError(`${flag} is ${JSON.stringify(text)}: here it takes ${allowed.join(', ')}`);
  return choice;
}

export function gapFilterOf(options: GapFilterOptions, allowed: readonly GapState[] = GAP_STATES): GapFilter {
  return {
    states: options.state?.map((text) => oneOf(allowed, text, '--state')),
    withheld: options.withheld === undefined ? undefined : oneOf(WITHHELD, options.withheld, '--withheld'),
    ids: options.id?.map((text) => wholeNumber(text, '--id')),
    prefix: options.prefix || undefined,
    breached: options.breached,
    ...spanOf(options),
  };
}

/** The filter for these pipelines, with its prefix read as the user meant it. */
export async function withTypedPrefix(db: Database, filter: GapFilter, all: PipelineHealth[]) {
  const { readTypedPrefix } = await import('../../lib/explain/typed-prefix.js');
  const { prefix, pipelines } = await readTypedPrefix(db, filter.prefix ?? '', all);
  return { ...filter, prefix: prefix || undefined, pipelines: pipelines.map(({ pipeline }) => pipeline) };
}
