-- Health is decided here and nowhere else. `problems` is empty only when the pipeline is healthy.
CREATE OR REPLACE VIEW reconciler.pipelines AS
SELECT p.name AS pipeline, p.bucket, p.prefix, p.suffix, p.events, p.confirm, p.mode,
  cardinality(health.problems) = 0 AS healthy, health.problems,
  (SELECT min(c.since) FROM reconciler.coverage c WHERE c.pipeline_id = p.id) AS coverage_start,
  p.watermark, age.watermark_age, p.max_interval, p.last_full_at, p.full_every,
  unfinished.open_gaps, unfinished.sent_gaps, unfinished.exhausted_gaps, unfinished.oldest_unfinished_at,
  p.paused_at, coalesce(hold.reason, p.pause_reason) AS pause_reason, p.held OR hold.reason IS NOT NULL AS held,
  (SELECT r.id FROM reconciler.run r WHERE r.pipeline_id = p.id AND r.kind <> 'backfill' ORDER BY r.started_at DESC LIMIT 1)
    AS last_run_id,
  p.bucket_deleted_at,
  feeds.lag AS feed_lag, p.feed, unsent.events AS unsent_events
FROM reconciler.pipeline p
CROSS JOIN LATERAL (
  SELECT max(now() - coalesce(f.read_until, f.registered_at)) AS lag,
    -- A reader that has just stopped may be restarting.
    bool_or(f.error IS NOT NULL OR (NOT (p.pulls_feed AND f.source = p.feed_source) AND NOT EXISTS (
      SELECT FROM reconciler.process_pipeline s JOIN reconciler.process r ON r.id = s.process_id
      WHERE s.pipeline IN (p.name, f.pattern) AND (s.source = f.source OR (s.pipeline = f.pattern AND s.source IS NOT NULL))
        AND reconciler.is_alive(false, r.seen_at)
    ))) AS is_stalled
  FROM reconciler.feed f WHERE f.pipeline_id = p.id
) feeds
CROSS JOIN LATERAL (
  SELECT count(*) AS events, CASE WHEN now() - min(e.stored_at) >= p.max_interval THEN 'events_unsent' END AS problem
  FROM reconciler.unsent_event e WHERE e.pipeline_id = p.id
) unsent
CROSS JOIN LATERAL (SELECT now() - least(p.watermark, p.watermark_by_database) AS watermark_age) age
CROSS JOIN LATERAL (
  SELECT count(*) FILTER (WHERE g.state = 'open') AS open_gaps,
    count(*) FILTER (WHERE g.state = 'sent') AS sent_gaps,
    count(*) FILTER (WHERE g.state = 'exhausted') AS exhausted_gaps,
    array_agg(DISTINCT g.withheld) FILTER (WHERE g.withheld IS NOT NULL) AS withheld,
    bool_or(g.corrects AND g.failed_at IS NOT NULL) AS fails_to_correct,
    -- A last word that has become false again has waited only since then.
    min(greatest(g.detected_at, CASE WHEN g.corrects OR g.inferred THEN g.reopened_at END)) AS oldest_unfinished_at
  FROM reconciler.gap g
  WHERE g.pipeline_id = p.id AND g.state IN ('open', 'sent', 'exhausted')
) unfinished
CROSS JOIN LATERAL (
  SELECT p.rules ->> 'state' = 'unsubscribed' AND NOT p.sends_unsubscribed AS is_unsubscribed,
    p.unfed_gaps > reconciler.unfed_allowance() AND NOT EXISTS (SELECT FROM reconciler.first_event WHERE pipeline_id = p.id) AS is_unfed
) setup
CROSS JOIN LATERAL (
  SELECT nullif(concat_ws(', and ',
    CASE WHEN p.held THEN p.pause_reason END,
    p.removals_held,
    CASE WHEN p.query_mismatch IS NOT NULL THEN 'the query does not fit the bucket' END,
    CASE WHEN setup.is_unsubscribed THEN 'the bucket has no notification rule for this pipeline' END,
    CASE WHEN 'ledger_unfed' = ANY (unfinished.withheld) THEN 'gaps were found before the ledger had any event' END
  ), '') AS reason
) hold
CROSS JOIN LATERAL (
  SELECT min(k.error) AS error
  FROM reconciler.run r JOIN reconciler.key_range k ON k.run_id = r.id
  WHERE r.pipeline_id = p.id AND r.state = 'running' AND r.kind = 'full'
) sweep
-- Every living process counts. So does the relay that was heard of last, since what it forwarded elsewhere is still missing.
CROSS JOIN LATERAL (
  SELECT bool_or(sink NOT IN ('', p.sink)) FILTER (WHERE alive OR (role = 'relay' AND place = 1)) AS has_other_sink,
    bool_or(NOT p.shared_settings @> settings) FILTER (WHERE alive) AS has_other_settings
  FROM (
    SELECT s.sink, s.settings, r.role, alive, row_number() OVER (PARTITION BY r.role ORDER BY alive DESC, r.seen_at DESC) AS place
    FROM reconciler.process_pipeline s JOIN reconciler.process r ON r.id = s.process_id, reconciler.is_alive(r.stopped, r.seen_at) alive
    WHERE s.pipeline = p.name AND r.seen_at > now() - interval '1 day'
  ) known
) processes
CROSS JOIN LATERAL (
  SELECT CASE WHEN p.bucket_deleted_at IS NOT NULL THEN array_remove(ARRAY[unsent.problem], NULL) ELSE array_remove(ARRAY[
    CASE WHEN p.watermark IS NULL THEN 'never_run' END,
    CASE WHEN setup.is_unfed THEN 'ledger_unfed' END,
    CASE WHEN p.held OR hold.reason IS NOT NULL THEN 'held' END,
    CASE WHEN age.watermark_age >= p.max_interval THEN 'watermark_late' END,
    CASE WHEN unfinished.exhausted_gaps > 0 THEN 'gaps_exhausted' END,
    CASE WHEN now() - unfinished.oldest_unfinished_at >= p.max_interval THEN 'gaps_unfinished' END,
    -- A full run falls due after full_every, and then has as long as any other run.
    CASE WHEN now() - coalesce(p.last_full_at, CASE WHEN p.watermark IS NOT NULL THEN p.registered_at END)
      >= p.full_every + p.max_interval THEN 'full_run_overdue' END,
    CASE WHEN p.watermark IS NOT NULL AND sweep.error IS NOT NULL THEN 'full_run_failing' END,
    CASE WHEN EXISTS (
      SELECT FROM reconciler.live_key k WHERE k.pipeline_id = p.id AND k.failing_since <= now() - p.max_interval
    ) THEN 'removals_unchecked' END,
    CASE WHEN p.buckets_error IS NOT NULL THEN 'buckets_unlisted' END,
    CASE WHEN p.undated_key IS NOT NULL THEN 'dates_mismatch' END,
    CASE WHEN p.sink <> '' AND processes.has_other_sink THEN 'sink_mismatch' END,
    CASE WHEN processes.has_other_settings THEN 'settings_mismatch' END,
    CASE WHEN feeds.is_stalled OR p.table_error IS NOT NULL THEN 'feed_stalled' END,
    CASE WHEN p.query_mismatch IS NOT NULL THEN 'query_mismatch' END,
    unsent.problem,
    CASE WHEN p.rules ->> 'state' = 'missing' THEN 'rule_missing' END,
    CASE WHEN p.filter_mismatch IS NOT NULL THEN 'filter_mismatch' END,
    CASE WHEN 'target_ambiguous' = ANY (unfinished.withheld) THEN 'target_ambiguous' END,
    CASE WHEN 'removals_undecided' = ANY (unfinished.withheld) THEN 'removals_undecided' END,
    CASE WHEN 'replicas_undecided' = ANY (unfinished.withheld) THEN 'replicas_undecided' END,
    CASE WHEN unfinished.fails_to_correct THEN 'correction_failing' END
  ], NULL) END AS problems
) health;

CREATE OR REPLACE VIEW reconciler.gaps AS
SELECT g.id, p.name AS pipeline, p.bucket, g.key, g.version_id, g.kind, g.etag, g.state, g.origin,
  coalesce(CASE WHEN g.inferred THEN g.happened_at END, g.written_at) AS written_at,
  g.detected_at, g.closed_at, g.original_seen_at, g.attempts, g.last_error, g.reason,
  g.detection_latency, g.latency_is_bound, g.max_interval,
  reconciler.is_breach(g.origin, g.backfill_covered, g.latency_is_bound, g.detection_latency, g.max_interval)
    AND reconciler.is_owed(g.origin, g.dismissal) AS breached,
  CASE WHEN g.heard THEN 'watch' WHEN g.origin = 'backfill' THEN 'backfill' ELSE 'reconcile' END AS found_by,
  g.withheld, g.is_announcement
FROM reconciler.gap g
JOIN reconciler.pipeline p ON p.id = g.pipeline_id;

-- Every hour since coverage start has a row. All steps group by hour, so a condition on it reaches the index.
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
      g.origin = 'scheduled' AND NOT g.is_announcement AS scheduled, g.is_announcement,
      reconciler.is_promised(g.origin, g.backfill_covered) AS promised,
      reconciler.is_breach(g.origin, g.backfill_covered, g.latency_is_bound, g.detection_latency, g.max_interval) AS breached,
      g.state, g.detection_latency AS latency, g.latency_is_bound AS bound, g.max_interval
    FROM reconciler.gap g
    WHERE g.pipeline_id = p.id AND reconciler.is_owed(g.origin, g.dismissal)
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
-- Where nobody looked, or the findings are gone, the counts are unknown and not zero.
CROSS JOIN LATERAL (SELECT CASE WHEN cover.checked > 0 OR s.gaps + s.announcements > 0 THEN 0 END AS zero) known;

-- The write times of which "no breach" proves nothing. Spans of different reasons may overlap.
CREATE OR REPLACE VIEW reconciler.unchecked_spans AS
SELECT p.name AS pipeline, s.reason, s.starts_at, s.ends_at
FROM reconciler.pipeline p
CROSS JOIN LATERAL (SELECT min(c.since) AS since FROM reconciler.coverage c WHERE c.pipeline_id = p.id) start
-- A store's clock that runs ahead cannot vouch for more than the database's does.
CROSS JOIN LATERAL (SELECT greatest(start.since, least(p.watermark, p.watermark_by_database + '5 seconds')) AS until) checked
CROSS JOIN LATERAL (
  VALUES ('before_coverage', '-infinity'::timestamptz, start.since),
    ('past_watermark', checked.until, 'infinity'),
    ('pruned', start.since, p.pruned_before),
    -- Windowed runs list the wrong keys.
    ('dates_mismatch', greatest(start.since, p.last_full_at), CASE WHEN p.undated_key IS NOT NULL THEN checked.until END),
    -- Nothing tells which writes were delivered.
    ('ledger_unfed', start.since, CASE WHEN p.unfed_gaps > reconciler.unfed_allowance()
      THEN coalesce((SELECT min(f.event_time) FROM reconciler.first_event f WHERE f.pipeline_id = p.id), checked.until) END)
  UNION ALL
  SELECT 'checked_late', lower(span), upper(span)
  FROM unnest((SELECT range_agg(tstzrange(l.starts_at, l.ends_at)) FROM reconciler.late_check l WHERE l.pipeline_id = p.id)) span
  UNION ALL
  SELECT 'assumed', (a.detail ->> 'from')::timestamptz, (a.detail ->> 'to')::timestamptz
  FROM reconciler.operator_action a WHERE a.pipeline_id = p.id AND a.action = 'assume delivered'
) s (reason, starts_at, ends_at)
WHERE s.starts_at < s.ends_at;

-- A day ends at the watermark, or else where the limit has passed. A condition on `day` reads only those days.
CREATE OR REPLACE VIEW reconciler.daily_report AS
SELECT p.name AS pipeline, day, reconciler.verdict(l.breaches, l.in_doubt, u.unchecked = '0') AS verdict,
  l.losses, l.repaired, l.open, l.breaches, l.in_doubt, l.detection_max, l.repair_max, u.unchecked, l.announcements
FROM reconciler.pipeline p
CROSS JOIN LATERAL (
  SELECT range_agg(tstzrange(s.starts_at, s.ends_at)) AS spans,
    min(s.ends_at) FILTER (WHERE s.reason = 'before_coverage') AS since,
    greatest(min(s.starts_at) FILTER (WHERE s.reason = 'past_watermark'), now() - p.max_interval) AS due
  FROM reconciler.unchecked_spans s WHERE s.pipeline = p.name
) known
CROSS JOIN generate_series(date_bin('24 hours', known.since, to_timestamp(0)), known.due - '1 microsecond'::interval, '24 hours') day
CROSS JOIN LATERAL (
  SELECT coalesce(sum(upper(span) - lower(span)), '0') AS unchecked
  FROM unnest(known.spans * tstzmultirange(tstzrange(day, least(day + '24 hours', known.due)))) span
) u
CROSS JOIN LATERAL (
  SELECT count(*) FILTER (WHERE NOT g.is_announcement) AS losses, count(*) FILTER (WHERE g.is_announcement) AS announcements,
    count(*) FILTER (WHERE NOT g.is_announcement AND g.state = 'repaired') AS repaired,
    count(*) FILTER (WHERE NOT g.is_announcement AND g.state IN ('open', 'sent', 'exhausted')) AS open,
    count(*) FILTER (
      WHERE reconciler.is_breach(g.origin, g.backfill_covered, g.latency_is_bound, g.detection_latency, g.max_interval)
    ) AS breaches,
    count(*) FILTER (WHERE reconciler.is_in_doubt(g.latency_is_bound, g.detection_latency, g.max_interval)) AS in_doubt,
    max(g.detection_latency) FILTER (WHERE NOT g.latency_is_bound) AS detection_max,
    max(g.detection_latency + (g.closed_at - g.detected_at))
      FILTER (WHERE NOT g.latency_is_bound AND g.state = 'repaired' AND NOT g.corrects) AS repair_max
  FROM reconciler.gap g
  WHERE g.pipeline_id = p.id AND reconciler.is_owed(g.origin, g.dismissal) AND reconciler.is_promised(g.origin, g.backfill_covered)
    AND date_bin('1 hour', coalesce(g.happened_at, g.written_at), to_timestamp(0)) BETWEEN day AND day + '23 hours'
) l;

-- Only the former views used these.
DROP FUNCTION reconciler.is_loss(text, text, text);
DROP TABLE reconciler.relay, reconciler.watcher;
ALTER TABLE reconciler.feed DROP COLUMN seen_at;
