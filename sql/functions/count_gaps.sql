-- Adds new gaps to the totals that the metrics read. Announcements get their own origin, so that they never count as
-- losses.
CREATE OR REPLACE FUNCTION reconciler.count_gaps() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
  WITH earlier AS (
    DELETE FROM reconciler.gap_total WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM reconciler.gap_total WHERE pipeline_id IN (SELECT pipeline_id FROM added) FOR UPDATE SKIP LOCKED
    ))
    RETURNING *
  )
  INSERT INTO reconciler.gap_total
  SELECT pipeline_id, origin, latency_is_bound, breached, bucket, sum(gaps), sum(latency_seconds), max(last_found_at)
  FROM (
    SELECT * FROM earlier
    UNION ALL
    SELECT pipeline_id, CASE WHEN is_announcement THEN 'announcement' ELSE reconciler.origin_of(found_by) END, latency_is_bound,
      reconciler.is_breach(found_by, backfill_covered, latency_is_bound, detection_latency, max_interval),
      (SELECT upper FROM unnest(reconciler.latency_buckets()) upper WHERE upper >= seconds LIMIT 1), 1, seconds, detected_at
    FROM added, date_part('epoch', detection_latency) seconds
  ) counted
  GROUP BY pipeline_id, origin, latency_is_bound, breached, bucket;
  RETURN NULL;
END
$$;

REVOKE ALL ON FUNCTION reconciler.count_gaps FROM PUBLIC;

CREATE OR REPLACE TRIGGER count_gaps AFTER INSERT ON reconciler.gap
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION reconciler.count_gaps();
