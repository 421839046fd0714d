-- Every hour since coverage start has a row. All steps group by hour, so a query's condition on `hour` can use the
-- index.
CREATE OR REPLACE VIEW reconciler.gap_stats AS
SELECT p.name AS pipeline, s.hour, cover.checked,
  known.zero + s.gaps AS gaps, known.zero + s.unfinished AS unfinished, known.zero + s.repaired AS repaired,
  known.zero + s.late AS late, known.zero + s.superseded AS superseded, known.zero + s.dismissed AS dismissed,
  coalesce(known.zero + s.breached, nullif(s.breached, 0)) AS breached, s.latency_p50, s.latency_p95, s.latency_p99, s.latency_max,
  coalesce(
    s.max_interval,
    (SELECT l.max_interval FROM reconciler.past_limit l WHERE l.pipeline_id = p.id AND l.until > s.hour ORDER BY l.until LIMIT 1),
    p.max_interval
  ) AS max_interval,
  known.zero + s.bound_gaps AS bound_gaps, s.bound_latency_max, s.backfill_gaps, known.zero + s.announcements AS announcements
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
    count(*) FILTER (WHERE breached) AS breached,
    percentile_disc(0.5) WITHIN GROUP (ORDER BY latency) FILTER (WHERE promised AND NOT bound) AS latency_p50,
    percentile_disc(0.95) WITHIN GROUP (ORDER BY latency) FILTER (WHERE promised AND NOT bound) AS latency_p95,
    percentile_disc(0.99) WITHIN GROUP (ORDER BY latency) FILTER (WHERE promised AND NOT bound) AS latency_p99,
    max(latency) FILTER (WHERE promised AND NOT bound) AS latency_max,
    min(max_interval) FILTER (WHERE promised) AS max_interval,
    count(*) FILTER (WHERE scheduled AND bound) AS bound_gaps,
    max(latency) FILTER (WHERE scheduled AND bound) AS bound_latency_max,
    count(*) FILTER (WHERE NOT scheduled AND NOT is_announcement) AS backfill_gaps,
    count(*) FILTER (WHERE is_announcement) AS announcements
  FROM (
    SELECT date_bin('1 hour', coalesce(g.happened_at, g.written_at), to_timestamp(0)) AS hour,
      reconciler.origin_of(g.found_by) = 'scheduled' AND NOT g.is_announcement AS scheduled, g.is_announcement,
      reconciler.is_promised(g.found_by, g.backfill_covered) AS promised,
      reconciler.is_breach(g.found_by, g.backfill_covered, g.latency_is_bound, g.detection_latency, g.max_interval) AS breached,
      g.state, g.detection_latency AS latency, g.latency_is_bound AS bound, g.max_interval
    FROM reconciler.gap g
    WHERE g.pipeline_id = p.id AND reconciler.is_owed(g.found_by, g.dismissal)
    UNION ALL
    SELECT hour, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL
    FROM generate_series(date_bin('1 hour', start.since, to_timestamp(0)), greatest(now(), p.watermark), '1 hour') hour
  ) counted
  GROUP BY hour
) s
CROSS JOIN LATERAL (
  SELECT CASE WHEN p.watermark IS NULL THEN 0 ELSE greatest(0,
    date_part('epoch', least(s.hour + '1 hour', p.watermark) - greatest(s.hour, start.since, p.pruned_before)) / 3600) END AS checked
) cover
-- For an hour that was not checked, or whose gaps were pruned, `zero` is null. Adding it makes the counts null and not
-- 0.
CROSS JOIN LATERAL (SELECT CASE WHEN cover.checked > 0 OR s.gaps + s.announcements > 0 THEN 0 END AS zero) known;
