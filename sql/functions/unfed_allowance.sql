-- How many gaps are sent before the ledger has had any event of the store's own.
CREATE OR REPLACE FUNCTION reconciler.unfed_allowance() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 20;
