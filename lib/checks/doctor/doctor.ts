import { allPipelines } from '../../config/load.js';
import type { Config, Pipeline } from '../../config/settings.js';
import { type Database, openDatabase } from '../../ledger/database.js';
import { recentRunTimings } from '../../ledger/diagnostics.js';
import { findPipeline } from '../../ledger/pipelines.js';
import { hasSink, openSink } from '../../sinks/open.js';
import { type Check, check, failed } from './check.js';
import { checkDatabase, type DatabaseReport, databaseIsDown } from './database.js';
import { checkStore } from './store.js';
import { checkClocks, checkTiming } from './timing.js';

export interface Examination {
  /** Of the database. */
  checks: Check[];
  pipelines: { pipeline: string; checks: Check[] }[];
}

/** A person is waiting, so a service that hangs is given up sooner than in a run. */
const PATIENCE_MS = 10_000;
/** A day of runs at the usual schedule, which takes in a full one. */
const RUNS_MEASURED = 300;

async function checkSink(pipeline: Pipeline): Promise<Check[]> {
  if (pipeline.mode === 'observe' && !hasSink(pipeline))
    return [check('sink', 'warn', 'there is none, and the mode is observe: gaps are found, and none is sent')];
  const sink = await openSink(pipeline);
  const findings = await sink.inspect().finally(() => sink.close());
  if (findings.some(({ result }) => result === 'unverified')) return findings;
  return [...findings, check('send', 'unverified', 'only a send shows that it is allowed; "drill" makes one')];
}

async function checkLedger(db: Database, pipeline: Pipeline): Promise<Check> {
  const known = await findPipeline(db, pipeline);
  if (!known)
    return check('ledger', 'warn', 'this database does not know the pipeline; its coverage starts with the first run');
  if (known.pauseReason !== null) return check('ledger', 'warn', `the pipeline is paused: ${known.pauseReason}`);
  return check('ledger', 'pass', `registered for bucket ${known.bucket}`);
}

async function checkPipeline(configured: Pipeline, all: Pipeline[], { db, facts }: DatabaseReport): Promise<Check[]> {
  const pipeline = { ...configured, storeTimeout: Math.min(configured.storeTimeout, PATIENCE_MS) };
  const [store, sink, ledger, runs] = await Promise.all([
    checkStore(pipeline, all),
    checkSink(pipeline).catch(failed('sink')),
    db ? checkLedger(db, pipeline).catch(failed('ledger')) : [],
    // A missing right is reported with the database.
    db ? recentRunTimings(db, pipeline.name, RUNS_MEASURED).catch(() => []) : [],
  ]);
  const clocks = checkClocks({ store: store.clockLead, database: facts?.clockLead });
  return [ledger, store.checks, sink, clocks, checkTiming(pipeline, runs)].flat();
}

/** Tests all that a run needs. It changes and sends nothing, and one failure hides no other. */
export async function examine(config: Config): Promise<Examination> {
  const all = allPipelines(config);
  let db: Database | undefined;
  let database: DatabaseReport;
  try {
    db = await openDatabase(config, { connectTimeoutMs: PATIENCE_MS, queryTimeoutMs: PATIENCE_MS });
    database = await checkDatabase(db, config);
  } catch (error) {
    database = databaseIsDown(error);
  }
  const pipelines = all.map(async (each) => ({
    pipeline: each.name,
    checks: await checkPipeline(each, all, database),
  }));
  return { checks: database.checks, pipelines: await Promise.all(pipelines).finally(() => db?.destroy()) };
}
