-- The views and the metrics count what `watch` finds together with what scheduled runs find.
CREATE OR REPLACE FUNCTION reconciler.origin_of(found_by text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE found_by WHEN 'watch' THEN 'scheduled' ELSE found_by END;
