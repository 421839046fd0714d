CREATE OR REPLACE VIEW reconciler.gaps AS
SELECT g.id, p.name AS pipeline, p.bucket, g.key, g.version_id, g.kind, g.etag, g.state, reconciler.origin_of(g.found_by) AS origin,
  coalesce(CASE WHEN g.inferred THEN g.happened_at END, g.written_at) AS written_at,
  g.detected_at, g.closed_at, g.original_seen_at, g.attempts, g.last_error, g.reason,
  g.detection_latency, g.latency_is_bound, g.max_interval,
  reconciler.is_breach(g.found_by, g.backfill_covered, g.latency_is_bound, g.detection_latency, g.max_interval)
    AND reconciler.is_owed(g.found_by, g.dismissal) AS breached,
  CASE WHEN g.found_by IN ('watch', 'backfill') THEN g.found_by ELSE 'reconcile' END AS found_by,
  (SELECT o.withheld FROM reconciler.outbox o WHERE o.gap_id = g.id) AS withheld, g.is_announcement
FROM reconciler.gap g
JOIN reconciler.pipeline p ON p.id = g.pipeline_id;
