-- One row for each pipeline and day, up to the watermark or to max_interval ago, whichever is later. A query's
-- condition on `day` limits which days are read.
CREATE OR REPLACE VIEW reconciler.daily_report AS
SELECT p.name AS pipeline, day, reconciler.verdict(l.breaches + l.overdue, l.in_doubt, u.unchecked = '0') AS verdict,
  l.losses, l.repaired, l.open, l.breaches, l.in_doubt, l.detection_max, l.repair_max, u.unchecked, l.announcements, l.overdue
FROM reconciler.pipeline p
CROSS JOIN LATERAL (
  SELECT range_agg(tstzrange(s.starts_at, s.ends_at)) AS spans,
    coalesce(p.bucket_created_at, min(s.ends_at) FILTER (WHERE s.reason = 'before_coverage')) AS since,
    greatest(min(s.starts_at) FILTER (WHERE s.reason = 'past_watermark'), now() - p.max_interval) AS due
  FROM reconciler.unchecked_spans s WHERE s.pipeline = p.name
) known
-- Of a bare series Postgres expects 1,000 days, and then takes a second to compile a query that needs far less.
CROSS JOIN unnest(ARRAY(
  SELECT generate_series(date_bin('24 hours', known.since, to_timestamp(0)), known.due - '1 microsecond'::interval, '24 hours')
)) day
CROSS JOIN LATERAL (
  SELECT coalesce(sum(upper(span) - lower(span)), '0') AS unchecked
  FROM unnest(known.spans * tstzmultirange(tstzrange(day, least(day + '24 hours', known.due)))) span
) u
CROSS JOIN LATERAL (
  SELECT count(*) FILTER (WHERE NOT g.is_announcement) AS losses, count(*) FILTER (WHERE g.is_announcement) AS announcements,
    count(*) FILTER (WHERE NOT g.is_announcement AND g.state = 'repaired') AS repaired,
    count(*) FILTER (WHERE NOT g.is_announcement AND g.state IN ('open', 'sent', 'exhausted')) AS open,
    count(*) FILTER (
      WHERE reconciler.is_breach(g.found_by, g.backfill_covered, g.latency_is_bound, g.detection_latency, g.max_interval)
    ) AS breaches,
    count(*) FILTER (
      WHERE reconciler.is_overdue(g.detected_at, g.reopened_at, g.sent_at, g.closed_at, g.max_interval)
    ) AS overdue,
    count(*) FILTER (WHERE reconciler.is_in_doubt(g.latency_is_bound, g.detection_latency, g.max_interval)) AS in_doubt,
    max(g.detection_latency) FILTER (WHERE NOT g.latency_is_bound) AS detection_max,
    max(g.detection_latency + (g.closed_at - g.detected_at))
      FILTER (WHERE NOT g.latency_is_bound AND g.state = 'repaired' AND NOT g.corrects) AS repair_max
  FROM reconciler.gap g
  WHERE g.pipeline_id = p.id AND reconciler.is_owed(g.found_by, g.dismissal) AND reconciler.is_promised(g.found_by, g.backfill_covered)
    AND date_bin('1 hour', coalesce(g.happened_at, g.written_at), to_timestamp(0)) BETWEEN day AND day + '23 hours'
) l;
