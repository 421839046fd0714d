-- Whether an original and a re-emit with the same key, version, etag and kind describe the same write. A false match
-- would make a consumer skip an event, so removals have a stricter test: deleting a delete marker repeats its version
-- id at a later time, and an inferred removal has no time of its own.
CREATE OR REPLACE FUNCTION reconciler.pairs(
  kind text, version_id text, original_sequencer text, original_time timestamptz, listed_time timestamptz
) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE
  WHEN kind = 'removed' THEN version_id <> '' AND original_time < listed_time + interval '2 seconds'
  WHEN version_id <> '' THEN true
  WHEN original_sequencer ~ '^[0-7]?[0-9A-F]{1,15}$'
  THEN reconciler.from_millis(('x' || lpad(original_sequencer, 16, '0'))::bit(64)::bigint / 1000000) = listed_time
  ELSE false
END;
