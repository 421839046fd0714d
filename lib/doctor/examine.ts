import { allPipelines } from '../config/load.js';
import { isPattern } from '../config/patterns.js';
import type { Config, Configured, Pipeline } from '../config/pipeline.js';
import { type Database, openDatabase } from '../db/database.js';
import { recentCreations } from '../db/ledger.js';
import { hasSchema, requireSchema } from '../db/migrations.js';
import { findPipeline } from '../db/pipelines.js';
import { hasWatcher } from '../db/processes.js';
import {
  latestRunCost,
  missingRights,
  type RunTiming,
  readServerFacts,
  recentRunTimings,
  type ServerFacts,
} from '../db/reports/diagnostics.js';
import { type PipelineHealth, readHealth } from '../db/reports/health.js';
import { readRuleReadings } from '../db/rules.js';
import { listMembers } from '../pipelines/discover.js';
import { diagnose } from '../status/problems.js';
import { patientLimit } from '../support/concurrency.js';
import { formatDuration } from '../support/duration.js';
import { problemOf } from '../support/errors.js';
import { describeProblem } from '../support/problem-text.js';
import { commandLine, count, type FormatCommand } from '../support/text.js';
import { openSink } from '../transports/destinations.js';
import { type Check, check, failed, untested } from './check.js';
import { isLarge } from './cost-check.js';
import { feedChecker } from './feed-check.js';
import { checkStore, type StoredState } from './store-checks.js';

/** Allows for the store reporting its time only in whole seconds. */
const SKEW_WARNING_MS = 5000;
/** Beyond this, AWS refuses a signed request. */
const SKEW_FAILURE_MS = 300_000;

const USUAL_SCHEDULE_MS = 300_000;
/** Unsteady runs that start closer together than this are taken as manual, since a CronJob starts at most one a minute. */
const SHORTEST_SCHEDULE_MS = 50_000;
const INTERVALS_NEEDED = 3;

/** Each lead is how far that clock is ahead of this process's; undefined when it could not be read. */
export function checkClocks(leads: { store: number | undefined; database: number | undefined }): Check {
  const read = Object.entries(leads).flatMap(([name, lead]) => (lead === undefined ? [] : { name, lead }));
  const all = [0, ...read.map(({ lead }) => lead)];
  const spread = Math.max(...all) - Math.min(...all);
  if (spread > SKEW_WARNING_MS) {
    const each = read.map(({ name, lead }) => {
      const amount = formatDuration(Math.round(Math.abs(lead) / 1000) * 1000);
      return `the ${name}'s is ${amount} ${lead < 0 ? 'behind' : 'ahead'}`;
    });
    const detail = `against this machine's clock, ${each.join(' and ')}: synchronise them with NTP`;
    return check('clocks', spread >= SKEW_FAILURE_MS ? 'fail' : 'warn', detail, 'skew');
  }
  if (read.length < 2) return check('clocks', 'unverified', 'not tested: it needs the store and the database');
  return check(
    'clocks',
    'pass',
    `this machine, the store and the database agree within ${formatDuration(SKEW_WARNING_MS)}`,
  );
}

/** The median interval between runs, which an outage or a manual run does not distort. */
function measuredSchedule(runs: readonly RunTiming[]): number | undefined {
  const all = runs
    .slice(1)
    .map(({ startedAt }, index) => (runs[index]?.startedAt ?? 0) - startedAt)
    .sort((a, b) => a - b);
  const median = (intervals: number[]) => intervals[Math.floor(intervals.length / 2)] as number;
  // Runs by hand do not keep a steady beat, and those of `reconcile --every` do, however short it is.
  const steady = all.filter((interval) => Math.abs(interval - median(all)) <= median(all) / 10);
  if (steady.length > INTERVALS_NEEDED && steady.length > all.length / 2) return median(steady);
  const long = all.filter((interval) => interval >= SHORTEST_SCHEDULE_MS);
  return long.length >= INTERVALS_NEEDED ? median(long) : undefined;
}

/** At worst a write just misses one run's window, waits for the next run, and is listed last. `runs` are newest first. */
export function checkTiming({ grace, maxInterval }: Pipeline, runs: readonly RunTiming[]): Check {
  const schedule = measuredSchedule(runs);
  const durations = runs.flatMap(({ duration }) => duration ?? []);
  const longest = Math.max(0, ...durations);
  // A CronJob starts no run while the previous one is still running.
  const wait = Math.max(schedule ?? USUAL_SCHEDULE_MS, longest);
  const worst = grace + wait + longest;
  const basis = wait === longest ? 'a run outlasts it' : schedule ? 'measured' : 'assumed: too few runs to measure it';
  const run = durations.length > 0 ? `longest run ${formatDuration(longest)}` : 'run time (not measured yet)';
  const sum = `grace ${formatDuration(grace)} + schedule ${formatDuration(wait)} (${basis}) + ${run} = ${formatDuration(worst)}`;
  const limit = `maxInterval ${formatDuration(maxInterval)}`;
  if (worst > maxInterval)
    return check(
      'timing',
      'fail',
      `${sum}, over ${limit}: run more often, shorten the grace or the run, or raise the limit`,
      basis,
    );
  return check('timing', schedule && durations.length > 0 ? 'pass' : 'unverified', `${sum}, within ${limit}`, basis);
}

interface DatabaseReport {
  checks: Check[];
  /** Undefined if the database cannot be reached. */
  facts?: ServerFacts;
  /** Undefined unless the schema is up to date. */
  db?: Database;
  healthOf?: HealthOf;
}

const RIGHTS = 'database rights';
const RIGHTS_SHOWN = 4;

const databaseIsDown = (error: unknown): DatabaseReport => ({
  checks: [failed('database')(error), ...untested(['schema', RIGHTS], 'the database')],
});

async function checkRights(db: Database, { role, readOnly }: ServerFacts): Promise<Check> {
  if (readOnly) return check(RIGHTS, 'fail', 'the session is read-only: point DATABASE_URL at the primary');
  const missing = await missingRights(db);
  if (missing.length === 0) return check(RIGHTS, 'pass', `${role} may read and write all that a run does`);
  const more = missing.length > RIGHTS_SHOWN ? ` and ${missing.length - RIGHTS_SHOWN} more` : '';
  const lacking = missing.slice(0, RIGHTS_SHOWN).join(', ') + more;
  return check(RIGHTS, 'fail', `${role} lacks ${lacking}: connect as the job's role, or apply cron/roles.sql`);
}

/** An empty database is no failure if the first run may set it up. */
async function schemaProblem(db: Database, { migrate }: Config, facts: ServerFacts, problem: string): Promise<Check> {
  const empty = !(await hasSchema(db).catch(() => true));
  const firstRunCreatesIt = empty && migrate && facts.mayCreateSchema && !facts.readOnly;
  if (!firstRunCreatesIt) return check('schema', 'fail', problem);
  return check('schema', 'warn', `${problem}; the first run would also create it`);
}

async function checkDatabase(db: Database, config: Config, formatCommand: FormatCommand): Promise<DatabaseReport> {
  const facts = await readServerFacts(db);
  const connected = check('database', 'pass', `Postgres ${facts.version}, as ${facts.role}`);
  try {
    await requireSchema(db);
  } catch (error) {
    const problem = describeProblem(problemOf(error), formatCommand);
    return {
      facts,
      checks: [connected, await schemaProblem(db, config, facts, problem), ...untested([RIGHTS], 'the schema')],
    };
  }
  const checks = [connected, check('schema', 'pass', 'up to date'), await checkRights(db, facts)];
  return { facts, db, healthOf: sharedHealth(db), checks };
}

interface Examination {
  /** The checks of the database, and of each pattern. */
  checks: Check[];
  pipelines: { pipeline: string; checks: Check[] }[];
}

/** A person is waiting for the result, so this timeout is shorter than a run's. */
const TIMEOUT_MS = 10_000;
const PIPELINES_AT_ONCE = 32;
/** About a day of runs at the usual schedule, so that a full run is among them. */
const RUNS_MEASURED = 300;

async function checkSink(pipeline: Pipeline): Promise<Check[]> {
  if (pipeline.mode === 'observe' && !pipeline.sink)
    return [check('sink', 'warn', 'there is none, and the mode is observe: gaps are found, and none is sent')];
  const sink = await openSink(pipeline);
  const findings = await sink.inspect().finally(() => sink.close());
  if (findings.some(({ result }) => result === 'unverified')) return findings;
  return [...findings, check('send', 'unverified', 'only a send shows that it is allowed; "drill" makes one')];
}

type HealthOf = (name: string) => Promise<PipelineHealth | undefined>;

/** The view works out every pipeline's health, so it is read once for all. */
function sharedHealth(db: Database): HealthOf {
  let all: Promise<Map<string, PipelineHealth>> | undefined;
  return async (name) => {
    all ??= readHealth(db).then((rows) => new Map(rows.map((health) => [health.pipeline, health])));
    return (await all).get(name);
  };
}

async function checkLedger(db: Database, pipeline: Pipeline, healthOf: HealthOf): Promise<Check> {
  const known = await findPipeline(db, pipeline);
  if (!known)
    return check('ledger', 'warn', 'this database does not know the pipeline; its coverage starts with the first run');
  const health = await healthOf(known.name);
  const unfed =
    health &&
    diagnose(health, commandLine).find(({ problem }) =>
      ['ledger_unfed', 'sink_mismatch', 'settings_mismatch', 'feed_stalled'].includes(problem),
    );
  if (unfed)
    return check('ledger', 'fail', `${unfed.problem}: ${unfed.cause}`, JSON.stringify([unfed.problem, unfed.variant]));
  if (health?.pauseReason)
    return check(
      'ledger',
      'warn',
      `the pipeline is ${health.held ? 'held' : 'paused'}: ${health.pauseReason}`,
      health.held ? 'held' : health.pauseReason,
    );
  return check('ledger', 'pass', `registered for bucket ${known.bucket}`);
}

/** Errors are ignored here, because the check of the ledger reports a failing database. */
async function readStoredState(db: Database | undefined, pipeline: Pipeline, runs: RunTiming[]): Promise<StoredState> {
  const known = db && (await findPipeline(db, pipeline).catch(() => undefined));
  const isWatched = Boolean(known && (await hasWatcher(db, known.name).catch(() => false)));
  const readings = known ? await readRuleReadings(db, known.id).catch(() => []) : [];
  const costOf = (kind: 'window' | 'full') => known && latestRunCost(db, known.id, kind).catch(() => undefined);
  const scheduleMs = measuredSchedule(runs) ?? USUAL_SCHEDULE_MS;
  const costs = { window: await costOf('window'), full: await costOf('full'), scheduleMs };
  // Recent keys are only needed to check a layout, or to propose one.
  const needsKeys = pipeline.layout || isLarge(costs.window ?? costs.full);
  const recent = known && needsKeys ? await recentCreations(db, known.id).catch(() => []) : [];
  return { storeType: known?.storeType, recent, isWatched, readings, costs };
}

async function checkPipeline(configured: Pipeline, all: Pipeline[], database: DatabaseReport): Promise<Check[]> {
  const { db, facts, healthOf } = database;
  const pipeline = { ...configured, storeTimeout: Math.min(configured.storeTimeout, TIMEOUT_MS) };
  // An error is ignored here, because the check of the database reports missing rights.
  const runs = db ? await recentRunTimings(db, pipeline.name, RUNS_MEASURED).catch(() => []) : [];
  const [store, sink, ledger] = await Promise.all([
    readStoredState(db, pipeline, runs).then((known) => checkStore(pipeline, all, known)),
    checkSink(pipeline).catch(failed('sink')),
    db && healthOf ? checkLedger(db, pipeline, healthOf).catch(failed('ledger')) : [],
  ]);
  const clocks = checkClocks({ store: store.clockLead, database: facts?.clockLead });
  return [ledger, store.checks, sink, clocks, checkTiming(pipeline, runs)].flat();
}

async function findMembers(pipeline: Configured): Promise<{ members: Pipeline[]; checks: Check[] }> {
  if (!isPattern(pipeline)) return { members: [pipeline], checks: [] };
  const name = `buckets ${pipeline.buckets}`;
  try {
    const members = await listMembers([{ ...pipeline, storeTimeout: Math.min(pipeline.storeTimeout, TIMEOUT_MS) }]);
    const found =
      members.length > 0
        ? check(name, 'pass', `the pattern takes ${count(members.length, 'bucket')}`)
        : check(name, 'warn', 'the access key sees no bucket that the pattern takes: check both');
    return { members, checks: [found] };
  } catch (error) {
    return { members: [], checks: [failed(name)(error)] };
  }
}

/** Tests all that a run needs. It changes and sends nothing, and one failure hides no other. */
export async function examine(config: Config, formatCommand: FormatCommand = commandLine): Promise<Examination> {
  const found = await Promise.all(allPipelines(config).map(findMembers));
  const all = found.flatMap(({ members }) => members);
  let db: Database | undefined;
  let database: DatabaseReport;
  try {
    db = await openDatabase(config, { connectTimeoutMs: TIMEOUT_MS, queryTimeoutMs: TIMEOUT_MS });
    database = await checkDatabase(db, config, formatCommand);
  } catch (error) {
    database = databaseIsDown(error);
  }
  const checkFeed = feedChecker(config.configured, all);
  const limit = patientLimit(PIPELINES_AT_ONCE, 1000);
  const pipelines = all.map(async (each) => ({
    pipeline: each.name,
    checks: (await limit(() => Promise.all([checkPipeline(each, all, database), checkFeed(each)]))).flat(),
  }));
  return {
    checks: [...database.checks, ...found.flatMap(({ checks }) => checks)],
    pipelines: await Promise.all(pipelines).finally(() => db?.destroy()),
  };
}
