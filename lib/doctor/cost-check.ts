import { beforeTime } from '../config/layout.js';
import type { Pipeline } from '../config/pipeline.js';
import type { RunCost } from '../db/reports/diagnostics.js';
import { fixedPrefix, matchesFilter } from '../model/filter.js';
import { guessLayout } from '../model/guess-layout.js';
import { isCanary } from '../model/keys.js';
import type { DatedKey } from '../model/recent-keys.js';
import { listPages } from '../store/list.js';
import type { Store } from '../store/store.js';
import { formatDuration } from '../support/duration.js';
import { count, grouped } from '../support/text.js';
import { type Check, check } from './check.js';

export const COST = 'cost';
const LAYOUT = 'layout';
const MONTH_MS = 30 * 86_400_000;
/** A bucket with more objects than this is large: it is not counted to its end, and a layout is worth having. */
const LARGE = 20_000;
const KEYS_KEPT = 1000;

/** The latest runs that listed all their ranges, and how often a turn starts. */
export interface CostHistory {
  window?: RunCost | undefined;
  full?: RunCost | undefined;
  scheduleMs: number;
}

export const isLarge = (cost: RunCost | undefined) => cost !== undefined && cost.listed > LARGE;

const describeCost = ({ listed, listCalls }: RunCost) =>
  `${count(Math.round(listed), 'object')} in ${count(Math.round(listCalls), 'LIST call')}`;

/** With a layout, full runs come on top of the windowed ones. Without one, every run lists everything. */
function costCheck({ layout, fullEvery }: Pipeline, each: RunCost, { full, scheduleMs }: CostHistory): Check {
  const sweep = layout && full;
  const monthly = (name: keyof RunCost) =>
    (each[name] * MONTH_MS) / scheduleMs + (sweep ? (sweep[name] * MONTH_MS) / fullEvery : 0);
  const ofSweep = sweep ? `, and a sweep every ${formatDuration(fullEvery)} lists ${describeCost(sweep)}` : '';
  const month = describeCost({ listed: monthly('listed'), listCalls: monthly('listCalls') });
  return check(
    COST,
    'pass',
    `a run every ${formatDuration(scheduleMs)} lists ${describeCost(each)}${ofSweep}: in a month, ${month}`,
  );
}

/** Lists the start of the bucket. `cost` is undefined if there is more. */
async function sample(store: Store, pipeline: Pipeline): Promise<{ keys: DatedKey[]; cost?: RunCost }> {
  const cost = { listed: 0, listCalls: 0 };
  const keys: DatedKey[] = [];
  for await (const { writes, last } of listPages(store, { prefix: fixedPrefix(pipeline) })) {
    cost.listed += writes.length;
    cost.listCalls++;
    keys.push(...writes.filter((_, index) => index % (LARGE / KEYS_KEPT) === 0));
    if (!last && cost.listed >= LARGE) return { keys };
  }
  return { keys, cost };
}

function layoutCheck(pipeline: Pipeline, keys: readonly DatedKey[]): Check[] {
  const ours = keys.filter(({ key, kind }) => kind === 'created' && !isCanary(key) && matchesFilter(key, pipeline));
  const layout = guessLayout(ours, pipeline);
  if (!layout) return [];
  const filter = beforeTime(layout.template);
  const narrowing =
    filter === pipeline.prefix ? '' : ` Keys that do not start with ${filter} are then no longer checked`;
  const detail = `the keys hold their time, so a run need not list them all: set prefix to "${layout.template}".${narrowing}`;
  return [check(LAYOUT, 'warn', detail.replace(/\.$/, ''))];
}

/** What a run costs, and for a large bucket the `prefix` that would make it cheaper. `recent` are keys from the ledger. */
export async function checkCost(store: Store, pipeline: Pipeline, history: CostHistory, recent: DatedKey[]) {
  const measured = history.window ?? (pipeline.layout ? undefined : history.full);
  const unmeasured = (detail: string) => check(COST, 'unverified', `${detail}: run this again after "reconcile"`);
  if (pipeline.layout)
    return [measured ? costCheck(pipeline, measured, history) : unmeasured('no run has measured it')];
  if (measured && !isLarge(measured)) return [costCheck(pipeline, measured, history)];

  const proposed = layoutCheck(pipeline, recent);
  if (measured && proposed.length > 0) return [costCheck(pipeline, measured, history), ...proposed];
  const { keys, cost = measured } = await sample(store, pipeline);
  if (!cost) return [unmeasured(`every run lists more than ${grouped(LARGE)} objects`), ...layoutCheck(pipeline, keys)];
  return [costCheck(pipeline, cost, history), ...(isLarge(cost) ? layoutCheck(pipeline, keys) : [])];
}
