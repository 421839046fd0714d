-- Stores with a new gap when its event was lost, and the maxInterval that was in force then, whatever settings its finder has.
CREATE OR REPLACE FUNCTION reconciler.judge_gap() RETURNS trigger
LANGUAGE plpgsql
AS $$
DECLARE
  earliest timestamptz := NEW.detected_at - NEW.detection_latency;
  allowed interval;
  has_no_events boolean;
BEGIN
  IF NEW.found_by = 'backfill' THEN
    NEW.backfill_covered := (NEW.written_at >= reconciler.covered_since(NEW.pipeline_id, NEW.key, NEW.kind)) IS TRUE;
  ELSIF NEW.found_by <> 'drill' AND NEW.latency_is_bound THEN
    -- Estimate when the loss happened. A write that a run finds with a time from before coverage must have appeared
    -- later than that, so the time of detection is used for it.
    NEW.happened_at := CASE
      WHEN NEW.inferred OR NEW.corrects OR NEW.found_by = 'watch' OR earliest >= reconciler.covered_since(NEW.pipeline_id, NEW.key, NEW.kind)
      THEN date_trunc('milliseconds', earliest)
      ELSE NEW.detected_at
    END;
  END IF;
  -- One query, since this runs for each gap of a flood.
  SELECT coalesce(
      (SELECT l.max_interval FROM reconciler.past_limit l
        WHERE l.pipeline_id = p.id AND l.until > coalesce(NEW.happened_at, earliest) ORDER BY l.until LIMIT 1),
      p.max_interval)
    -- A removal is inferred only at the end of a sweep, which may take half of full_every.
    + p.full_every * CASE WHEN NOT NEW.misses_layout THEN 0 WHEN NEW.inferred THEN 1.5 ELSE 1 END,
    p.feed = 'none'
  INTO allowed, has_no_events FROM reconciler.pipeline p WHERE p.id = NEW.pipeline_id;
  NEW.max_interval := coalesce(allowed, NEW.max_interval);
  NEW.is_announcement := NEW.found_by <> 'drill' AND (NEW.is_announcement OR has_no_events);
  RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER judge_gap BEFORE INSERT ON reconciler.gap FOR EACH ROW EXECUTE FUNCTION reconciler.judge_gap();
