CREATE VIEW reconciler.gaps AS
SELECT g.id, p.name AS pipeline, p.bucket, g.key, g.version_id, g.kind, g.etag, g.state, g.origin,
  g.written_at, g.detected_at, g.closed_at, g.original_seen_at, g.attempts, g.last_error, g.reason,
  g.detection_latency, g.latency_is_bound, g.max_interval, g.detection_latency > g.max_interval AS breached
FROM reconciler.gap g
JOIN reconciler.pipeline p ON p.id = g.pipeline_id;

CREATE VIEW reconciler.deliveries AS
SELECT p.name AS pipeline, p.bucket, l.key, l.etag, l.sequencer, l.version_id, l.kind, l.event_time, l.recorded_at,
  l.source
FROM reconciler.ledger l
JOIN reconciler.pipeline p ON p.id = l.pipeline_id;

CREATE VIEW reconciler.runs AS
SELECT r.id, p.name AS pipeline, r.kind, r.state, r.window_start, r.window_end, r.window_checked,
  r.started_at, r.finished_at, r.listed, r.checked, r.gaps, r.sent, r.worst_latency, r.error
FROM reconciler.run r
JOIN reconciler.pipeline p ON p.id = r.pipeline_id;

CREATE VIEW reconciler.operator_actions AS
SELECT a.id, p.name AS pipeline, a.acted_at, a.actor, a.action, a.reason, a.detail
FROM reconciler.operator_action a
LEFT JOIN reconciler.pipeline p ON p.id = a.pipeline_id;

-- Health is decided here and nowhere else. `problems` is empty only when the pipeline is healthy.
CREATE VIEW reconciler.pipelines AS
SELECT p.name AS pipeline, p.bucket, p.prefix, p.suffix, p.events, p.confirm, p.mode,
  cardinality(health.problems) = 0 AS healthy, health.problems,
  (SELECT min(c.since) FROM reconciler.coverage c WHERE c.pipeline_id = p.id) AS coverage_start,
  p.watermark, age.watermark_age, p.max_interval, p.last_full_at, p.full_every,
  unfinished.open_gaps, unfinished.sent_gaps, unfinished.exhausted_gaps, unfinished.oldest_unfinished_at,
  p.paused_at, p.pause_reason, p.held
FROM reconciler.pipeline p
CROSS JOIN LATERAL (SELECT now() - least(p.watermark, p.watermark_by_database) AS watermark_age) age
CROSS JOIN LATERAL (
  SELECT count(*) FILTER (WHERE g.state = 'open') AS open_gaps,
    count(*) FILTER (WHERE g.state = 'sent') AS sent_gaps,
    count(*) FILTER (WHERE g.state = 'exhausted') AS exhausted_gaps,
    min(g.detected_at) AS oldest_unfinished_at
  FROM reconciler.gap g
  WHERE g.pipeline_id = p.id AND g.state IN ('open', 'sent', 'exhausted')
) unfinished
CROSS JOIN LATERAL (
  SELECT array_remove(ARRAY[
    CASE WHEN p.watermark IS NULL THEN 'never_run' END,
    CASE WHEN p.held THEN 'held' END,
    CASE WHEN age.watermark_age >= p.max_interval THEN 'watermark_late' END,
    CASE WHEN unfinished.exhausted_gaps > 0 THEN 'gaps_exhausted' END,
    CASE WHEN now() - unfinished.oldest_unfinished_at >= p.max_interval THEN 'gaps_unfinished' END,
    -- A full run falls due after full_every, and then has as long as any other run.
    CASE WHEN now() - p.last_full_at >= p.full_every + p.max_interval THEN 'full_run_overdue' END
  ], NULL) AS problems
) health;
