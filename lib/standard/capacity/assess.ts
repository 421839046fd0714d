import type { Config, Configured } from '../../config/pipeline.js';
import { saveCheckResult } from '../../db/check-results.js';
import { type Database, withDatabase } from '../../db/database.js';
import { ensureSchema, requireSchema } from '../../db/migrations.js';
import { withRegisteredMembers } from '../../db/patterns.js';
import { findPipeline } from '../../db/pipelines.js';
import { busiestSpan } from '../../db/reports/diagnostics.js';
import { formatDuration } from '../../support/duration.js';
import { UsageError } from '../../support/errors.js';
import { count } from '../../support/text.js';
import type { Contract } from '../contract.js';
import {
  CAPACITY_VALUES,
  type CapacityInputs,
  cautionsOf,
  number,
  overflowEffect,
  parseInput,
  planCapacity,
  shortfallsOf,
} from '../queue-plan.js';
import { COMMON_BEHAVIOUR } from '../releases.js';

const PEAK_SPAN_MS = 60_000;
const PEAK_WITHIN_MS = 7 * 86_400_000;

export type CapacityFlags = Partial<Record<keyof CapacityInputs, string>>;
export type Assessment = Awaited<ReturnType<typeof assessCapacity>>;

const flagOf = (name: string) => `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;

/**
 * The inputs that a contract gives. Without a queue on disk and unlimited retries, no event is sure to survive an
 * outage, so the limit counts as 0.
 */
export function contractInputs({ capacity, stated }: Contract): Partial<CapacityInputs> {
  const { queueLimit, queueStorage = '', retries = 'unlimited' } = stated;
  if (['memory', 'none'].includes(queueStorage) || retries !== 'unlimited') return { ...capacity, queueLimit: 0 };
  return queueLimit === undefined
    ? capacity
    : { ...capacity, queueLimit: Number(queueLimit) || COMMON_BEHAVIOUR.defaultQueueLimit };
}

/** Averages over a span no longer than the outage, because a short outage can fall wholly inside a short burst. */
async function measurePeak(db: Database, pipelines: Configured[], maxOutage: number) {
  await requireSchema(db);
  const seconds = Math.max(1, Math.floor(Math.min(maxOutage, PEAK_SPAN_MS) / 1000));
  const names = pipelines.map(({ name }) => name);
  const busiest = await busiestSpan(db, names, { seconds, withinMs: PEAK_WITHIN_MS });
  const within = `${names.join(', ')} in the last ${formatDuration(PEAK_WITHIN_MS)}`;
  if (!busiest) throw new UsageError(`the ledger has no event of ${within} to measure the peak from: give --peak-rate`);
  const ended = new Date(busiest.endedAt).toISOString().replace('.000', '');
  return {
    rate: busiest.events / seconds,
    note: `The peak is from the ledger of ${within}: ${count(busiest.events, 'event')} ÷ ${seconds} s, up to ${ended}.`,
  };
}

async function gatherInputs(config: Config, flags: CapacityFlags, contract?: Contract) {
  const given = { ...(contract && contractInputs(contract)) };
  const notes = [];
  for (const name of Object.keys(CAPACITY_VALUES) as (keyof CapacityInputs)[]) {
    if (flags[name] !== undefined) given[name] = parseInput(name, flags[name], flagOf(name));
  }
  if (flags.queueLimit !== undefined && given.queueLimit === 0) {
    given.queueLimit = COMMON_BEHAVIOUR.defaultQueueLimit;
    notes.push(`A queue_limit of 0 stands for ${number(given.queueLimit)} on the known releases.`);
  }
  const canMeasure = config.databaseUrl && config.pipelines.length > 0;
  const needed = [...(canMeasure ? [] : (['peakRate'] as const)), 'maxOutage', 'drainRate', 'queueLimit'] as const;
  const missing = needed.filter((name) => given[name] === undefined);
  if (missing.length > 0) {
    const place = contract ? contract.path : 'a --contract file';
    const measure = missing[0] === 'peakRate' ? '; with DATABASE_URL and S3_BUCKET set, the peak is measured' : '';
    throw new UsageError(
      `give ${missing.map(flagOf).join(', ')}, or state ${missing.join(', ')} in ${place}${measure}`,
    );
  }
  const inputs = given as CapacityInputs;
  if (given.peakRate === undefined) {
    const { rate, note } = await withDatabase(config, async (db) =>
      measurePeak(db, await withRegisteredMembers(db, config.pipelines), inputs.maxOutage),
    );
    inputs.peakRate = rate;
    notes.push(note);
  }
  return { inputs, notes };
}

/** Flags override the contract. If neither gives the peak rate, it is measured in the ledger. */
export async function assessCapacity(config: Config, flags: CapacityFlags, contract?: Contract) {
  const { inputs, notes } = await gatherInputs(config, flags, contract);
  const plan = planCapacity(inputs);
  return {
    passed: plan.shortfalls.length === 0,
    inputs,
    plan,
    problems: shortfallsOf(inputs, plan),
    overflow: overflowEffect(contract?.stated.overflow),
    atLeastOnce: false,
    notes: [...notes, ...cautionsOf(inputs, plan)],
  };
}

/**
 * Stores the results for `audit --report`, if there is a database. It does not register pipelines, because that would
 * start their coverage.
 */
export async function saveResults(
  config: Config,
  results: Record<'capacity' | 'rehearsal', { passed: boolean } | undefined>,
): Promise<void> {
  if (!config.databaseUrl) return;
  await withDatabase(config, async (db) => {
    await ensureSchema(db, config);
    const ids = new Set<number | undefined>(config.pipelines.length > 0 ? [] : [undefined]);
    for (const pipeline of await withRegisteredMembers(db, config.pipelines))
      ids.add((await findPipeline(db, pipeline))?.id);
    for (const kind of ['capacity', 'rehearsal'] as const) {
      const detail = results[kind];
      if (!detail) continue;
      for (const pipelineId of ids) await saveCheckResult(db, { kind, pipelineId, passed: detail.passed, detail });
    }
  });
}
