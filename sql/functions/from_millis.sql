CREATE OR REPLACE FUNCTION reconciler.from_millis(millis bigint) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN to_timestamp(millis / 1000.0::float8);
