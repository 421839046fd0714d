-- Keeps a total of ended runs, so that the metrics need not count them.
CREATE OR REPLACE FUNCTION reconciler.count_run() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
  IF NEW.state IS DISTINCT FROM OLD.state THEN
    INSERT INTO reconciler.run_total AS total VALUES (NEW.pipeline_id, NEW.kind, NEW.state, 1)
    ON CONFLICT (pipeline_id, kind, result) DO UPDATE SET runs = total.runs + 1;
  END IF;
  RETURN NULL;
END
$$;

REVOKE ALL ON FUNCTION reconciler.count_run FROM PUBLIC;

CREATE OR REPLACE TRIGGER count_run AFTER INSERT OR UPDATE OF state ON reconciler.run
FOR EACH ROW WHEN (NEW.state IN ('succeeded', 'failed', 'cancelled')) EXECUTE FUNCTION reconciler.count_run();
