-- The view `runs` and the metrics show a failed attempt as a run, so it gets a run's id and counts as one.
CREATE OR REPLACE FUNCTION reconciler.count_failed_attempt() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
  NEW.id := nextval('reconciler.run_id_seq');
  INSERT INTO reconciler.run_total AS total VALUES (NEW.pipeline_id, NEW.kind, 'failed', 1)
  ON CONFLICT (pipeline_id, kind, result) DO UPDATE SET runs = total.runs + 1;
  RETURN NEW;
END
$$;

REVOKE ALL ON FUNCTION reconciler.count_failed_attempt FROM PUBLIC;

CREATE OR REPLACE TRIGGER count_failed_attempt BEFORE INSERT ON reconciler.failed_attempt
FOR EACH ROW EXECUTE FUNCTION reconciler.count_failed_attempt();
