import { isPattern } from '../config/patterns.js';
import type { Config } from '../config/pipeline.js';
import type { Database } from '../db/database.js';
import { Unregistered } from '../db/ledger.js';
import { ensureSchema } from '../db/migrations.js';
import { recallRawKeys } from '../db/origins.js';
import { registerPattern } from '../db/patterns.js';
import { registerPipeline } from '../db/pipelines.js';
import { errorCode } from '../support/errors.js';

/** Readies the schema and registers every configured pipeline, which starts its coverage. */
export async function registerAll(db: Database, config: Config): Promise<void> {
  await ensureSchema(db, config);
  for (const pipeline of config.pipelines)
    await (isPattern(pipeline) ? registerPattern(db, pipeline) : registerPipeline(db, pipeline));
  await recallRawKeys(db, config.pipelines);
}

/** SQLSTATEs of a missing schema or table. */
const NO_SCHEMA = ['3F000', '42P01'];

/** If the work finds that the database was restored or made anew, this registers again and repeats it. */
export async function keepingRegistered<T>(db: Database, config: Config, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof Unregistered || NO_SCHEMA.includes(errorCode(error) ?? ''))) throw error;
    await registerAll(db, config);
    return work();
  }
}
