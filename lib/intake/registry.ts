import type { Config, Pipeline } from '../config/settings.js';
import type { Database } from '../ledger/database.js';
import { ensureSchema } from '../ledger/migrate.js';
import { registerPipeline } from '../ledger/pipelines.js';

export type PipelineIds = Map<Pipeline, number>;

/** Readies the schema and registers every configured pipeline, which starts its coverage. */
export async function registerAll(db: Database, config: Config): Promise<PipelineIds> {
  await ensureSchema(db, config);
  const ids: PipelineIds = new Map();
  for (const pipeline of config.pipelines) ids.set(pipeline, await registerPipeline(db, pipeline));
  return ids;
}
