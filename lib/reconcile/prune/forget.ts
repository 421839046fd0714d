import type { Config } from '../../config/settings.js';
import type { Operator } from '../../ledger/actions.js';
import { countUnfinished } from '../../ledger/outbox.js';
import { findPipeline } from '../../ledger/pipelines.js';
import type { Deleting } from '../../ledger/prune/by-age.js';
import { deletePipeline, isAtWork } from '../../ledger/prune/forget.js';
import { Failure, UsageError } from '../../support/errors.js';
import { count } from '../../support/text.js';

/** Forgets a retired pipeline. One that is still in use would start its coverage anew, and skip what it had missed. */
export async function forgetPipeline(deleting: Deleting, config: Config, name: string, operator: Operator) {
  const known = await findPipeline(deleting.db, { name });
  if (!known) throw new UsageError(`no pipeline is named ${name}: "bucket-reconciler status" lists them`);
  if (config.pipelines.some((pipeline) => pipeline.name === name))
    throw new UsageError(`pipeline ${name} is still configured: take it out of the settings (S3_BUCKET, or the file)`);
  if (await isAtWork(deleting, known.id)) throw new Failure(`pipeline ${name} is running: stop its jobs first`);
  const { open, sent, exhausted } = await countUnfinished(deleting.db, known.id);
  if (open + sent + exhausted > 0) {
    throw new Failure(
      `pipeline ${name} has ${count(open + sent + exhausted, 'unfinished gap')}: let a run send them, ` +
        `or give them up with "bucket-reconciler gaps dismiss --pipeline ${name}"`,
    );
  }
  return deletePipeline(deleting, known, operator);
}
