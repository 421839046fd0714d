import { onePipeline } from '../../lib/config/load.js';
import type { Config } from '../../lib/config/settings.js';
import type { Database } from '../../lib/ledger/database.js';
import { ensureSchema } from '../../lib/ledger/migrate.js';
import { findPipeline, type PipelineState, registerPipeline } from '../../lib/ledger/pipelines.js';
import { registeredPipelines } from '../../lib/monitor/visible-pipelines.js';
import { UsageError } from '../../lib/support/errors.js';

/** The one pipeline that an action is on. DATABASE_URL is all the configuration that it needs. */
export async function targetPipeline(
  db: Database,
  config: Config,
  named: string | undefined,
): Promise<{ id: number; name: string }> {
  await ensureSchema(db, config);
  if (config.pipelines.length === 0) {
    const names = (await registeredPipelines(db, config, named)).map(({ pipeline }) => pipeline);
    if (names.length > 1)
      throw new UsageError(`there are several pipelines: choose one of ${names.join(', ')} with --pipeline`);
    return (await findPipeline(db, { name: names[0] as string })) as PipelineState;
  }
  const pipeline = onePipeline(config);
  return (await findPipeline(db, pipeline)) ?? { id: await registerPipeline(db, pipeline), name: pipeline.name };
}
