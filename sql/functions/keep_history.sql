-- Notes each former limit, and each span that was checked late, for the report.
CREATE OR REPLACE FUNCTION reconciler.keep_history() RETURNS trigger
LANGUAGE plpgsql
AS $$
BEGIN
  -- A change before the first run has ended is not kept, since the old limit may come from whichever command registered
  -- the pipeline, and not from the scheduled job.
  IF NEW.max_interval <> OLD.max_interval AND OLD.watermark IS NOT NULL THEN
    INSERT INTO reconciler.past_limit VALUES (NEW.id, clock_timestamp(), OLD.max_interval);
  END IF;
  IF NEW.watermark_by_database > coalesce(OLD.watermark_by_database, '-infinity') THEN
    INSERT INTO reconciler.late_check
    SELECT NEW.id, late.*
    -- Spans are on the store's clock. If that clock was ahead, the old watermark overstates what was checked, so it is
    -- capped by the database's time.
    FROM (SELECT NEW.watermark - NEW.watermark_by_database AS skew) clocks, reconciler.late_parts(
      NEW.id,
      greatest(
        least(OLD.watermark, OLD.watermark_by_database + skew + '5 seconds'),
        (SELECT min(c.since) FROM reconciler.coverage c WHERE c.pipeline_id = NEW.id)),
      NEW.watermark, now() + skew) late;
  END IF;
  RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER keep_history AFTER UPDATE OF max_interval, watermark_by_database ON reconciler.pipeline
FOR EACH ROW EXECUTE FUNCTION reconciler.keep_history();
