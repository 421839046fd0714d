-- How many gaps may be sent before the ledger has had any original event from the store.
CREATE OR REPLACE FUNCTION reconciler.unfed_allowance() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 20;
