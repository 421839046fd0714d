-- Records the time of the first original event of each kind, which shows that something feeds the ledger.
CREATE OR REPLACE FUNCTION reconciler.note_first_events() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
  INSERT INTO reconciler.first_event
  SELECT * FROM (
    SELECT pipeline_id, kind COLLATE "default", min(event_time) FROM added WHERE NOT from_listing GROUP BY pipeline_id, kind
  ) own
  WHERE NOT EXISTS (SELECT FROM reconciler.first_event known WHERE (known.pipeline_id, known.kind) = (own.pipeline_id, own.kind));
  RETURN NULL;
END
$$;

REVOKE ALL ON FUNCTION reconciler.note_first_events FROM PUBLIC;

CREATE OR REPLACE TRIGGER note_first_events AFTER INSERT ON reconciler.ledger
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION reconciler.note_first_events();
