import { onePipeline } from '../../lib/config/load.js';
import type { Config } from '../../lib/config/settings.js';
import type { Database } from '../../lib/ledger/database.js';
import { ensureSchema } from '../../lib/ledger/migrate.js';
import { findPipeline, registerPipeline } from '../../lib/ledger/pipelines.js';
import { UsageError } from '../../lib/support/errors.js';

/** The one pipeline that an action is on. With `--pipeline`, DATABASE_URL is all the configuration that it needs. */
export async function targetPipeline(
  db: Database,
  config: Config,
  named: string | undefined,
): Promise<{ id: number; name: string }> {
  await ensureSchema(db, config);
  if (config.pipelines.length === 0 && named !== undefined) {
    const known = await findPipeline(db, { name: named });
    if (!known) throw new UsageError(`no pipeline is named ${named}: "bucket-reconciler status" lists them`);
    return known;
  }
  const pipeline = onePipeline(config);
  return (await findPipeline(db, pipeline)) ?? { id: await registerPipeline(db, pipeline), name: pipeline.name };
}
