-- Whether the promise was kept in some period. `breaches` counts the losses that were found or sent too late.
CREATE OR REPLACE FUNCTION reconciler.verdict(breaches bigint, in_doubt bigint, is_checked boolean) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN breaches > 0 THEN 'broken' WHEN in_doubt > 0 OR NOT is_checked THEN 'unproven' ELSE 'kept' END;
