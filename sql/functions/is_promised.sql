-- The promise holds for what a run finds, and for what a backfill finds within coverage.
CREATE OR REPLACE FUNCTION reconciler.is_promised(origin text, backfill_covered boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN origin = 'scheduled' OR backfill_covered;
