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
import { USUAL } from '../releases.js';

const PEAK_SPAN_MS = 60_000;
const PEAK_WITHIN_MS = 7 * 86_400_000;

export type CapacityFlags = Partial<Record<keyof CapacityInputs, string>>;
export type Assessment = Awaited<ReturnType<typeof assessCapacity>>;

const flagOf = (name: string) => `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;

/** The numbers that a contract gives. A target that gives up on an event keeps none through an outage. */
export function contractInputs({ capacity, stated }: Contract): Partial<CapacityInputs> {
  const { queueLimit, queueStorage = '', retries = 'unlimited' } = stated;
  if (['memory', 'none'].includes(queueStorage) || retries !== 'unlimited') return { ...capacity, queueLimit: 0 };
  return queueLimit === undefined
    ? capacity
    : { ...capacity, queueLimit: Number(queueLimit) || USUAL.defaultQueueLimit };
}

/** A short outage can fall wholly inside a short burst, so the span is never longer than the outage. */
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
    given.queueLimit = USUAL.defaultQueueLimit;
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

/** Flags beat the contract; the ledger gives a peak that neither has. */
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

/** Keeps the results for the report, if there is a database. It registers no pipeline, which would start its coverage. */
export async function keepResults(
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
