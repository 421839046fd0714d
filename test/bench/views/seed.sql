-- Ninety days of four pipelines that end now: a run every 5 minutes, ten million deliveries and a million gaps.
-- Four fifths of the gaps are spread evenly. The rest come in ten storms of 20,000, the last one two hours ago.
-- A tiny run divides the counts by $SHRINK.
INSERT INTO reconciler.pipeline (name, bucket, prefix, suffix, events, confirm, mode, max_interval, full_every,
  watermark, watermark_by_database, last_full_at)
SELECT name, name, '', '', '{created}', 'sink', 'repair', '15m', '24h', now() - interval '2m', now() - interval '2m', now()
FROM unnest('{uploads,invoices,media,exports}'::text[]) name;

INSERT INTO reconciler.coverage (pipeline_id, prefix, suffix, kind, since)
SELECT id, '', '', 'created', now() - interval '90 days' FROM reconciler.pipeline;

INSERT INTO reconciler.run (pipeline_id, kind, state, window_start, window_end, window_checked, started_at, finished_at,
  listed, checked, gaps, sent)
SELECT p.id, 'window', 'succeeded', at - interval '67m', at - interval '2m', true, at, at + interval '40s', 2500000, 1300, 8, 8
FROM generate_series(now() - interval '90 days', now(), '5m') at, reconciler.pipeline p
ORDER BY at;

INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, recorded_at, from_listing, source)
SELECT 1 + n % 4, 'incoming/' || lpad((n / 10000)::text, 4, '0') || '/file-' || n || '.csv', '', md5(n::text),
  upper(to_hex(1700000000000000000 + n)), 'created', at, at, false, 'sink'
FROM generate_series(1, 10000000 / $SHRINK) n, LATERAL (SELECT now() - interval '90 days' * (1 - n / 1e7::float8) AS at) written;

INSERT INTO reconciler.gap (pipeline_id, key, version_id, kind, etag, written_at, found_by, state, detected_at, closed_at,
  detection_latency, latency_is_bound, max_interval, attempts)
SELECT pipeline_id, 'incoming/' || lpad((n / 1000)::text, 4, '0') || '/lost-' || n || '.csv', '', 'created', md5(n::text), at,
  CASE WHEN n % 101 = 0 THEN 'backfill' ELSE 'scheduled' END, state, found_at,
  CASE WHEN state NOT IN ('sent', 'exhausted') THEN found_at + interval '1s' END,
  found_at - at, n % 103 = 0, '15m', 1
FROM (
  SELECT row_number() OVER (ORDER BY at) AS n, * FROM (
    SELECT 1 + i % 4 AS pipeline_id, now() - interval '30m' - interval '90 days' * i / 800000 AS at
    FROM generate_series(1, 800000 / $SHRINK) i
    UNION ALL
    SELECT 1, now() - interval '2h' - interval '9 days' * storm - interval '100ms' * i
    FROM generate_series(0, 9) storm, generate_series(1, 20000 / $SHRINK) i
  ) writes
) numbered,
LATERAL (
  SELECT date_bin('5m', at, now()) + CASE WHEN n % 997 = 0 THEN interval '27m' ELSE interval '7m' END AS found_at,
    CASE WHEN n > 999000 THEN 'sent' WHEN n % 9973 = 0 THEN 'exhausted' WHEN n % 53 = 0 THEN 'late'
      WHEN n % 59 = 0 THEN 'superseded' ELSE 'repaired' END AS state
) outcome;
