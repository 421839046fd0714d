-- The promise holds for what a run or `watch` finds, and for what a backfill finds within coverage.
CREATE OR REPLACE FUNCTION reconciler.is_promised(found_by text, backfill_covered boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN found_by IN ('scheduled', 'watch') OR backfill_covered;
