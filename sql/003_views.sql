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
  p.paused_at, p.pause_reason, p.held,
  (SELECT r.id FROM reconciler.run r WHERE r.pipeline_id = p.id AND r.kind <> 'backfill' ORDER BY r.started_at DESC LIMIT 1)
    AS last_run_id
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

-- A gap counts in the hour of its write; when a run could only bound that time, in the hour of its finding.
CREATE FUNCTION reconciler.gap_hour(origin text, is_bound boolean, written_at timestamptz, detected_at timestamptz)
RETURNS timestamptz LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date_bin('1 hour', CASE WHEN is_bound AND origin = 'scheduled' THEN detected_at ELSE written_at END, to_timestamp(0));

-- It holds all that gap_stats reads, since a gap's row is wide with its message. No look-up of a key meets its condition,
-- so a planner without statistics cannot mistake it for a way to find one.
CREATE INDEX gap_by_hour ON reconciler.gap (pipeline_id, reconciler.gap_hour(origin, latency_is_bound, written_at, detected_at))
  INCLUDE (written_at, detected_at, detection_latency, max_interval, latency_is_bound, origin, state)
  WHERE origin <> 'drill' AND (state <> 'dismissed' OR reason IS DISTINCT FROM 'replica');
CREATE INDEX gap_detected ON reconciler.gap (detected_at);
-- A B-tree could be chosen to find one write, which is slow when many share a time.
CREATE INDEX gap_written ON reconciler.gap USING brin (written_at timestamptz_minmax_multi_ops) WITH (autosummarize);
-- Without these, a search for what is rare would read every gap. A gap that is found in time and repaired enters neither.
CREATE INDEX gap_breached ON reconciler.gap (id) WHERE detection_latency > max_interval;
CREATE INDEX gap_closed_unsent ON reconciler.gap (state, id) WHERE state IN ('late', 'superseded', 'dismissed');

-- Every hour since coverage start has a row. All steps group by hour, so a condition on it reaches the index.
CREATE VIEW reconciler.gap_stats AS
SELECT p.name AS pipeline, s.hour, cover.checked,
  known.zero + s.gaps AS gaps, known.zero + s.unfinished AS unfinished, known.zero + s.repaired AS repaired,
  known.zero + s.late AS late, known.zero + s.superseded AS superseded, known.zero + s.dismissed AS dismissed,
  known.zero + s.breached AS breached, s.latency_p50, s.latency_p95, s.latency_p99, s.latency_max,
  coalesce(s.max_interval, p.max_interval) AS max_interval,
  known.zero + s.bound_gaps AS bound_gaps, s.bound_latency_max, s.backfill_gaps
FROM reconciler.pipeline p
CROSS JOIN LATERAL (SELECT min(c.since) AS since FROM reconciler.coverage c WHERE c.pipeline_id = p.id) start
CROSS JOIN LATERAL (
  SELECT hour,
    count(*) FILTER (WHERE scheduled) AS gaps,
    count(*) FILTER (WHERE scheduled AND state IN ('open', 'sent', 'exhausted')) AS unfinished,
    count(*) FILTER (WHERE scheduled AND state = 'repaired') AS repaired,
    count(*) FILTER (WHERE scheduled AND state = 'late') AS late,
    count(*) FILTER (WHERE scheduled AND state = 'superseded') AS superseded,
    count(*) FILTER (WHERE scheduled AND state = 'dismissed') AS dismissed,
    count(*) FILTER (WHERE scheduled AND NOT bound AND latency > max_interval) AS breached,
    percentile_disc(0.5) WITHIN GROUP (ORDER BY latency) FILTER (WHERE scheduled AND NOT bound) AS latency_p50,
    percentile_disc(0.95) WITHIN GROUP (ORDER BY latency) FILTER (WHERE scheduled AND NOT bound) AS latency_p95,
    percentile_disc(0.99) WITHIN GROUP (ORDER BY latency) FILTER (WHERE scheduled AND NOT bound) AS latency_p99,
    max(latency) FILTER (WHERE scheduled AND NOT bound) AS latency_max,
    min(max_interval) FILTER (WHERE scheduled) AS max_interval,
    count(*) FILTER (WHERE scheduled AND bound) AS bound_gaps,
    max(latency) FILTER (WHERE scheduled AND bound) AS bound_latency_max,
    count(*) FILTER (WHERE NOT scheduled) AS backfill_gaps
  FROM (
    SELECT reconciler.gap_hour(g.origin, g.latency_is_bound, g.written_at, g.detected_at) AS hour,
      g.origin = 'scheduled' AS scheduled, g.state,
      g.detection_latency AS latency, g.latency_is_bound AS bound, g.max_interval
    FROM reconciler.gap g
    -- Neither is a loss: a drill drops its event on purpose, and MinIO never announces a replica.
    WHERE g.pipeline_id = p.id AND g.origin <> 'drill' AND (g.state <> 'dismissed' OR g.reason IS DISTINCT FROM 'replica')
    UNION ALL
    SELECT hour, NULL, NULL, NULL, NULL, NULL
    FROM generate_series(date_bin('1 hour', start.since, to_timestamp(0)), greatest(now(), p.watermark), '1 hour') hour
  ) counted
  GROUP BY hour
) s
CROSS JOIN LATERAL (
  SELECT CASE WHEN p.watermark IS NULL THEN 0 ELSE greatest(0,
    date_part('epoch', least(s.hour + '1 hour', p.watermark) - greatest(s.hour, start.since)) / 3600) END AS checked
) cover
-- Where nobody looked, the counts are unknown and not zero.
CROSS JOIN LATERAL (SELECT CASE WHEN cover.checked > 0 OR s.gaps > 0 THEN 0 END AS zero) known;
