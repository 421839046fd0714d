import type { Database } from '../services/postgres.js';

/** As if the ledger had had an event long ago, so that a test may lose every event. Without a name, for all pipelines. */
export function markFed(db: Pick<Database, 'query'>, pipeline?: string) {
  return db.query(
    `INSERT INTO reconciler.first_event SELECT id, 'created', 'epoch' FROM reconciler.pipeline WHERE name = coalesce($1, name)`,
    [pipeline],
  );
}
