-- `*` is the only wildcard of a filter.
CREATE OR REPLACE FUNCTION reconciler.matches(key text, pattern text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN key LIKE replace(regexp_replace(pattern, '[\\%_]', '\\\&', 'g'), '*', '%');
