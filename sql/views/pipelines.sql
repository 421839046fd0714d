-- Health is decided here and nowhere else. `problems` is empty only when the pipeline is healthy.
CREATE OR REPLACE VIEW reconciler.pipelines AS
SELECT p.name AS pipeline, p.bucket, p.prefix, p.suffix, p.events, p.confirm, p.mode,
  cardinality(health.problems) = 0 AS healthy, health.problems,
  (SELECT min(c.since) FROM reconciler.coverage c WHERE c.pipeline_id = p.id) AS coverage_start,
  p.watermark, age.watermark_age, p.max_interval, p.last_full_at, p.full_every,
  unfinished.open_gaps, unfinished.sent_gaps, unfinished.exhausted_gaps, unfinished.oldest_unfinished_at,
  p.paused_at, coalesce(hold.reason, p.pause_reason) AS pause_reason, p.hold IS NOT NULL OR hold.reason IS NOT NULL AS held,
  (SELECT id FROM (
    (SELECT id, started_at FROM reconciler.run WHERE pipeline_id = p.id AND kind <> 'backfill' ORDER BY started_at DESC LIMIT 1)
    UNION ALL
    (SELECT id, failed_at FROM reconciler.failed_attempt WHERE pipeline_id = p.id ORDER BY failed_at DESC LIMIT 1)
  ) latest ORDER BY started_at DESC LIMIT 1) AS last_run_id,
  p.bucket_deleted_at,
  feeds.lag AS feed_lag, p.feed, unsent.events AS unsent_events
FROM reconciler.pipeline p
CROSS JOIN LATERAL (
  SELECT max(now() - coalesce(f.read_until, f.registered_at)) AS lag,
    -- A reader that has just stopped may be restarting, so only the age of its heartbeat is tested.
    bool_or(f.error IS NOT NULL OR (NOT (p.pulls_feed AND f.source = p.feed_source) AND NOT EXISTS (
      SELECT FROM reconciler.process_pipeline s JOIN reconciler.process r ON r.id = s.process_id
      WHERE s.pipeline IN (p.name, f.pattern) AND (s.source = f.source OR (s.pipeline = f.pattern AND s.source IS NOT NULL))
        AND reconciler.is_alive(false, r.seen_at)
    ))) AS is_stalled
  FROM reconciler.feed f WHERE f.pipeline_id = p.id
) feeds
CROSS JOIN LATERAL (
  SELECT count(*) AS events, CASE WHEN now() - min(e.queued_at) >= p.max_interval THEN 'events_unsent' END AS problem
  FROM reconciler.outbox e WHERE e.pipeline_id = p.id AND e.purpose = 'original'
) unsent
CROSS JOIN LATERAL (SELECT now() - least(p.watermark, p.watermark_by_database) AS watermark_age) age
CROSS JOIN LATERAL (
  SELECT count(*) FILTER (WHERE g.state = 'open') AS open_gaps,
    count(*) FILTER (WHERE g.state = 'sent') AS sent_gaps,
    count(*) FILTER (WHERE g.state = 'exhausted') AS exhausted_gaps,
    bool_or(g.corrects AND EXISTS (SELECT FROM reconciler.outbox o WHERE o.gap_id = g.id AND o.failed_at IS NOT NULL OFFSET 0))
      AS fails_to_correct,
    -- A correction or an inferred removal that was reopened has waited only since it was reopened.
    min(greatest(g.detected_at, CASE WHEN g.corrects OR g.inferred THEN g.reopened_at END)) AS oldest_unfinished_at
  FROM reconciler.gap g
  WHERE g.pipeline_id = p.id AND g.state IN ('open', 'sent', 'exhausted')
) unfinished
CROSS JOIN LATERAL (
  SELECT array_agg(DISTINCT o.withheld) AS causes FROM reconciler.outbox o WHERE o.pipeline_id = p.id AND o.withheld IS NOT NULL
) withheld
CROSS JOIN LATERAL (
  SELECT p.rules ->> 'state' = 'unsubscribed' AND NOT p.sends_unsubscribed AS is_unsubscribed,
    p.unfed_gaps > reconciler.unfed_allowance() AND NOT EXISTS (SELECT FROM reconciler.first_event WHERE pipeline_id = p.id) AS is_unfed
) setup
CROSS JOIN LATERAL (
  SELECT nullif(concat_ws(', and ',
    p.hold ->> 'text',
    p.removals_hold ->> 'text',
    CASE WHEN p.query_mismatch IS NOT NULL THEN 'the query does not fit the bucket' END,
    CASE WHEN setup.is_unsubscribed THEN 'the bucket has no notification rule for this pipeline' END,
    CASE WHEN 'ledger_unfed' = ANY (withheld.causes) THEN 'gaps were found before the ledger had any event' END
  ), '') AS reason
) hold
CROSS JOIN LATERAL (
  SELECT count(k.problem) > 0 AS is_failing
  FROM reconciler.run r JOIN reconciler.key_range k ON k.run_id = r.id
  WHERE r.pipeline_id = p.id AND r.state = 'running' AND r.kind = 'full' AND NOT k.is_last
) sweep
-- Compare the job's sink and settings with those of every live process. The sink of the most recent relay counts even
-- if that relay is dead, since the events that it forwarded elsewhere are still missing.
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
    CASE WHEN p.hold IS NOT NULL OR hold.reason IS NOT NULL THEN 'held' END,
    CASE WHEN age.watermark_age >= p.max_interval THEN 'watermark_late' END,
    CASE WHEN unfinished.exhausted_gaps > 0 THEN 'gaps_exhausted' END,
    CASE WHEN now() - unfinished.oldest_unfinished_at >= p.max_interval THEN 'gaps_unfinished' END,
    -- A full run is due after full_every, and then has max_interval to finish, like any other run. A paced one may be that
    -- far behind its pace.
    CASE WHEN now() - coalesce(p.last_full_at, CASE WHEN p.watermark IS NOT NULL THEN p.registered_at END)
      >= p.full_every + p.max_interval AND NOT EXISTS (
        SELECT FROM reconciler.run r,
          LATERAL (SELECT date_part('epoch', now() - r.started_at - p.max_interval) * 1000 / (r.plan #> '{pace,overMs}')::float8 AS share) due
        WHERE r.pipeline_id = p.id AND r.state = 'running' AND due.share < 1
          AND (SELECT sum(k.listed) FROM reconciler.key_range k WHERE k.run_id = r.id) >= due.share * (r.plan #> '{pace,writes}')::float8
      ) THEN 'full_run_overdue' END,
    CASE WHEN p.watermark IS NOT NULL AND sweep.is_failing THEN 'full_run_failing' END,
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
    CASE WHEN 'target_ambiguous' = ANY (withheld.causes) THEN 'target_ambiguous' END,
    CASE WHEN 'removals_undecided' = ANY (withheld.causes) THEN 'removals_undecided' END,
    CASE WHEN 'replicas_undecided' = ANY (withheld.causes) THEN 'replicas_undecided' END,
    CASE WHEN unfinished.fails_to_correct THEN 'correction_failing' END
  ], NULL) END AS problems
) health;
