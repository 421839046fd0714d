-- An invented day that ends now, for the tests of the dashboards and for the picture of the status page.
--   uploads   healthy. Its job was away for two hours, and it had a burst of losses.
--   invoices  registered 15 hours ago. Its runs have been failing for two hours, and one gap is exhausted.
INSERT INTO reconciler.pipeline (name, bucket, prefix, suffix, events, confirm, mode, max_interval, full_every, store_type)
VALUES ('uploads', 'uploads', 'incoming/', '', '{created}', 'sink', 'repair', '15m', '24h', 'minio'),
  ('invoices', 'billing', 'invoices/', '.pdf', '{created}', 'consumer', 'repair', '15m', '24h', 'minio');

INSERT INTO reconciler.coverage (pipeline_id, prefix, suffix, kind, since)
SELECT id, prefix, suffix, 'created', now() - CASE name WHEN 'uploads' THEN interval '3 days' ELSE '15h' END
FROM reconciler.pipeline;

INSERT INTO reconciler.run (pipeline_id, kind, state, window_start, window_end, window_checked, started_at, finished_at, listed, problem)
SELECT p.id, 'window', CASE WHEN fails THEN 'failed' ELSE 'succeeded' END, at - interval '67m', at - interval '2m', NOT fails,
  at, at + interval '1ms' * (2100 + ago * 37 % 900), CASE WHEN fails THEN 0 ELSE 184000 / p.id - ago * 7 END,
  CASE WHEN fails THEN '{"code": "error", "text": "the store refused to list bucket billing (AccessDenied)"}'::jsonb END
FROM reconciler.pipeline p
JOIN reconciler.coverage c ON c.pipeline_id = p.id,
  generate_series(1, 3 * 24 * 60, 5) ago,
  LATERAL (SELECT now() - ago * interval '1m' AS at, p.name = 'invoices' AND ago < 130 AS fails) run
WHERE at > c.since AND NOT (p.name = 'uploads' AND ago BETWEEN 780 AND 900)
ORDER BY at;

UPDATE reconciler.pipeline p SET last_full_at = now() - interval '6h',
  watermark = (SELECT max(window_end) FROM reconciler.run WHERE pipeline_id = p.id AND window_checked);

INSERT INTO reconciler.late_check (pipeline_id, starts_at, ends_at)
SELECT id, now() - interval '903m', now() - interval '791m' FROM reconciler.pipeline WHERE name = 'uploads';

-- Each burst loses `amount` events, `apart` from each other. The first run whose window reaches a write finds it.
INSERT INTO reconciler.gap (pipeline_id, key, version_id, kind, etag, written_at, found_by, state, detected_at, closed_at,
  detection_latency, latency_is_bound, max_interval, attempts, sent_at)
SELECT p.id, p.prefix || to_char(at, 'YYYY/MM/DD/') || stem || left(md5(ago::text || n), 8) || ending, '', 'created',
  md5(n::text), at, 'scheduled', 'repaired', r.started_at, r.finished_at, r.started_at - at, false, p.max_interval, 1,
  ARRAY[r.finished_at]
FROM (VALUES
  ('uploads', interval '21h', 6, interval '47s'), ('uploads', '18h', 3, '3m'), ('uploads', '14h 50m', 44, '2m'),
  ('uploads', '8h', 96, '31s'), ('uploads', '7h', 31, '95s'), ('uploads', '4h', 9, '4m'), ('uploads', '14m', 3, '50s'),
  ('invoices', '12h', 4, '7m'), ('invoices', '9h', 11, '5m'), ('invoices', '6h', 2, '1m'), ('invoices', '3h 20m', 7, '4m')
) burst (name, ago, amount, apart)
JOIN reconciler.pipeline p USING (name),
  generate_series(1, amount) n,
  LATERAL (
    SELECT date_trunc('milliseconds', now() - ago + n * apart) AS at,
      CASE name WHEN 'uploads' THEN 'batch-' ELSE 'INV-' END AS stem, CASE name WHEN 'uploads' THEN '.csv' ELSE '.pdf' END AS ending
  ) write,
  LATERAL (
    SELECT * FROM reconciler.run WHERE pipeline_id = p.id AND window_checked AND window_end > at ORDER BY started_at LIMIT 1
  ) r
ORDER BY r.started_at, at;

UPDATE reconciler.gap SET state = 'superseded', attempts = 0, sent_at = '{}' WHERE id % 43 = 0;

UPDATE reconciler.gap SET state = 'exhausted', closed_at = NULL, attempts = 5,
  last_error = 'the consumer recorded other events, but not this one'
WHERE id = (SELECT max(id) FROM reconciler.gap WHERE key LIKE 'invoices/%');

UPDATE reconciler.run r SET (gaps, sent, worst_latency) = (
  SELECT count(*), count(*) FILTER (WHERE attempts > 0), max(detection_latency) FROM reconciler.gap
  WHERE pipeline_id = r.pipeline_id AND detected_at = r.started_at
);

INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, recorded_at, from_listing, source)
SELECT g.pipeline_id, g.key, '', g.etag, upper(to_hex((extract(epoch FROM g.written_at) * 1e9)::bigint)), g.kind, g.written_at,
  g.closed_at, true, p.confirm
FROM reconciler.gap g JOIN reconciler.pipeline p ON p.id = g.pipeline_id
WHERE g.state = 'repaired';

INSERT INTO reconciler.operator_action (pipeline_id, acted_at, actor, action, reason)
SELECT id, now() - ago, 'on-call', action, 'upgrade of the consumer'
FROM reconciler.pipeline, (VALUES (interval '5h 40m', 'pause'), ('5h 10m', 'resume')) done (ago, action)
WHERE name = 'uploads';
