-- Whether a loss was found later than allowed. A latency that is only an upper bound cannot prove that.
CREATE OR REPLACE FUNCTION reconciler.is_breach(found_by text, backfill_covered boolean, is_bound boolean, latency interval, allowed interval)
RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN latency > allowed AND NOT is_bound AND reconciler.is_promised(found_by, backfill_covered);
