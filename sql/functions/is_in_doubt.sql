-- A latency that is only an upper bound, and is over the limit, may or may not be a breach.
CREATE OR REPLACE FUNCTION reconciler.is_in_doubt(is_bound boolean, latency interval, allowed interval) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN latency > allowed AND is_bound;
