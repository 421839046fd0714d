-- The spans of write times for which the absence of a breach proves nothing. Spans with different reasons may overlap.
CREATE OR REPLACE VIEW reconciler.unchecked_spans AS
SELECT p.name AS pipeline, s.reason, existing.starts_at, s.ends_at
FROM reconciler.pipeline p
CROSS JOIN LATERAL (SELECT min(c.since) AS since FROM reconciler.coverage c WHERE c.pipeline_id = p.id) start
-- Cap the watermark by the database's clock, in case the store's clock runs ahead.
CROSS JOIN LATERAL (SELECT greatest(start.since, least(p.watermark, p.watermark_by_database + '5 seconds')) AS until) checked
CROSS JOIN LATERAL (
  VALUES ('before_coverage', '-infinity'::timestamptz, start.since),
    ('past_watermark', checked.until, 'infinity'),
    ('pruned', start.since, p.pruned_before),
    -- While keys do not fit the dates in the prefix, windowed runs miss them, and only a full run counts as a check.
    ('dates_mismatch', greatest(start.since, p.last_full_at), CASE WHEN p.undated_key IS NOT NULL THEN checked.until END),
    -- Until the ledger's first event, there is no record of which writes were delivered.
    ('ledger_unfed', start.since, CASE WHEN p.unfed_gaps > reconciler.unfed_allowance()
      THEN coalesce((SELECT min(f.event_time) FROM reconciler.first_event f WHERE f.pipeline_id = p.id), checked.until) END)
  UNION ALL
  SELECT 'checked_late', lower(span), upper(span)
  FROM unnest((SELECT range_agg(tstzrange(l.starts_at, l.ends_at)) FROM reconciler.late_check l WHERE l.pipeline_id = p.id)) span
  UNION ALL
  SELECT 'assumed', (a.detail ->> 'from')::timestamptz, (a.detail ->> 'to')::timestamptz
  FROM reconciler.operator_action a WHERE a.pipeline_id = p.id AND a.action = 'assume delivered'
) s (reason, starts_at, ends_at)
CROSS JOIN LATERAL (SELECT greatest(s.starts_at, p.bucket_created_at) AS starts_at) existing
WHERE existing.starts_at < s.ends_at;
