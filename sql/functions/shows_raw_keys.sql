-- Whether an event's key is plainly not URL-encoded. The TypeScript parser has the same test.
CREATE OR REPLACE FUNCTION reconciler.shows_raw_keys(source text, key text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN strpos(key, ' ') > 0 OR (source NOT IN ('', 'aws:s3') AND key ~ '%(?![0-9A-Fa-f]{2})');
