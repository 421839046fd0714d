-- The upper bounds of the buckets of the latency histogram, in seconds.
CREATE OR REPLACE FUNCTION reconciler.latency_buckets() RETURNS float8[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '{30, 60, 120, 180, 300, 450, 600, 900, 1800, 3600, 14400, 86400, Infinity}'::float8[];
