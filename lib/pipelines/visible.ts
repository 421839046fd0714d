import { chooseNames, isChosen } from '../config/choose.js';
import { fits } from '../config/patterns.js';
import type { Config } from '../config/pipeline.js';
import type { Database } from '../db/database.js';
import { requireSchema } from '../db/migrations.js';
import { withRegisteredMembers } from '../db/patterns.js';
import { findPipeline } from '../db/pipelines.js';
import { type PipelineHealth, readHealth } from '../db/reports/health.js';
import { Failure } from '../support/errors.js';
import { someNames } from '../support/text.js';

interface Visible {
  known: PipelineHealth[];
  /** The names of configured pipelines that the database lacks. */
  unregistered: string[];
  /** The names of pipelines in the database that are not configured. Empty with `--pipeline`. */
  unconfigured: string[];
}

/** The pipelines that a command looks at: the configured ones, or else those in the database. It registers none. */
export async function visiblePipelines(db: Database, config: Config): Promise<Visible> {
  await requireSchema(db);
  const all = await readHealth(db);
  if (config.pipelines.length > 0) {
    const expanded = await withRegisteredMembers(db, config.pipelines);
    const pipelines = expanded.filter(({ name }) => isChosen(config.chosen, name));
    // A value may fit a pattern, and yet none of its buckets. It must not pass unnoticed beside one that does.
    const unregistered = (config.chosen ?? []).filter((wanted) => !pipelines.some(({ name }) => fits(wanted, name)));
    for (const pipeline of pipelines) if (!(await findPipeline(db, pipeline))) unregistered.push(pipeline.name);
    const names = new Set(pipelines.map(({ name }) => name));
    const unconfigured = config.chosen ? [] : all.map(({ pipeline }) => pipeline).filter((name) => !names.has(name));
    return { known: all.filter(({ pipeline }) => names.has(pipeline)), unregistered, unconfigured };
  }
  const registered = all.map(({ pipeline }) => pipeline);
  const chosen = new Set(all.length > 0 ? chooseNames(config.chosen, registered) : []);
  const known = all.filter(({ pipeline }) => chosen.has(pipeline));
  return { known, unregistered: [], unconfigured: [] };
}

/** Throws if no pipeline is registered. This is for commands whose empty output could be mistaken for good news. */
export async function registeredPipelines(db: Database, config: Config): Promise<PipelineHealth[]> {
  const { known, unregistered } = await visiblePipelines(db, config);
  if (known.length > 0) return known;
  const subject =
    unregistered.length > 0 ? `pipeline ${someNames(unregistered)} has never run` : 'no pipeline has ever run';
  throw new Failure(`${subject} on this database: check DATABASE_URL, and that the CronJob is there`);
}
