-- Keeps a row in the outbox for a gap as long as the gap is unfinished, whichever code changes its state.
CREATE OR REPLACE FUNCTION reconciler.sync_outbox() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off
AS $$
DECLARE
  last_sequencer text;
BEGIN
  IF NEW.state NOT IN ('open', 'sent', 'exhausted') THEN
    DELETE FROM reconciler.outbox WHERE gap_id = NEW.id RETURNING sequencer INTO last_sequencer;
    -- The message may have reached the sink, so later messages of its key must sort after it.
    NEW.sequencer := coalesce(last_sequencer, NEW.sequencer);
  ELSIF OLD.state NOT IN ('open', 'sent', 'exhausted') THEN
    INSERT INTO reconciler.outbox (pipeline_id, purpose, gap_id, state, key, version_id, kind, etag, written_at, was_current)
    VALUES (NEW.pipeline_id, CASE NEW.found_by WHEN 'backfill' THEN 'backfill' ELSE 'repair' END, NEW.id, NEW.state,
      NEW.key, NEW.version_id, NEW.kind, NEW.etag, NEW.written_at, NEW.was_current);
  ELSE
    -- A gap that is set back to open loses its backoff and its last failure.
    UPDATE reconciler.outbox SET state = NEW.state, doublings = CASE WHEN NEW.state = 'open' THEN 0 ELSE doublings END,
      failed_at = CASE WHEN NEW.state <> 'open' THEN failed_at END
    WHERE gap_id = NEW.id AND state <> NEW.state;
  END IF;
  RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER sync_outbox BEFORE UPDATE OF state ON reconciler.gap FOR EACH ROW
-- A drain that repairs gaps by sending them deletes their rows itself, all at once, which is quicker in a flood.
WHEN (NEW.state <> OLD.state AND NOT (NEW.state = 'repaired' AND NEW.sent_at <> OLD.sent_at)) EXECUTE FUNCTION reconciler.sync_outbox();
