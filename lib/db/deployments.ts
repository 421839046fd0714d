import { sql } from 'kysely';
import { hold } from './brakes.js';
import { type Database, rows, transaction } from './database.js';

// Another installation's MinIO may publish a bucket of the same name to our feed. Its objects are not in our listing, and
// would be announced as removed. Replicated sites and a rebuilt store look the same, so an operator decides.

/** Records a deployment seen in the pipeline's feed. Each deployment after the first puts inferred removals on hold. */
export function noteDeployment(db: Database, name: string, deploymentId: string): Promise<void> {
  return transaction(db, async (tx) => {
    const [noted] = await rows(
      tx,
      sql<{ id: number; deployments: number }>`
        UPDATE reconciler.pipeline SET deployment_ids = deployment_ids || ${deploymentId}::text
        WHERE name = ${name} AND ${deploymentId} <> ALL (deployment_ids)
        RETURNING id, cardinality(deployment_ids) AS deployments`,
    );
    if (noted && noted.deployments > 1)
      await hold(tx, noted.id, 'inferred removals', { code: 'second_deployment', deploymentId });
  });
}

/**
 * Call this before inferring a removal from an event alone. While our store has no writes, the only deployment in the
 * feed may belong to another installation.
 */
export async function checkDeployment(tx: Database, pipelineId: number): Promise<void> {
  const [checked] = await rows(
    tx,
    sql<{ isOurs: boolean }>`
      UPDATE reconciler.pipeline p SET deployment_checked = true
      WHERE id = ${pipelineId} AND NOT deployment_checked AND deployment_ids <> '{}'
      RETURNING EXISTS (
        SELECT FROM reconciler.live_key k JOIN reconciler.ledger l USING (pipeline_id, key, etag)
        WHERE k.pipeline_id = p.id AND k.written_at IS NOT NULL AND l.source = 'import' AND NOT l.from_listing
      ) AS "isOurs"`,
  );
  if (checked?.isOurs === false) await hold(tx, pipelineId, 'inferred removals', { code: 'foreign_events' });
}
