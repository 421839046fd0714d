CREATE OR REPLACE VIEW reconciler.runs AS
SELECT r.id, p.name AS pipeline, r.kind, r.state, r.window_start, r.window_end, r.window_checked, r.started_at, r.finished_at,
  r.listed + coalesce((SELECT sum(listed)::bigint FROM reconciler.key_range WHERE run_id = r.id), 0) AS listed,
  r.checked + coalesce((SELECT sum(checked)::bigint FROM reconciler.key_range WHERE run_id = r.id), 0) AS checked,
  r.gaps, r.sent, r.worst_latency, r.problem ->> 'text' AS error
FROM reconciler.run r
JOIN reconciler.pipeline p ON p.id = r.pipeline_id
UNION ALL
SELECT a.id, p.name, a.kind, 'failed', a.window_start, a.window_end, false, a.failed_at, a.failed_at, 0::bigint, 0::bigint,
  0::bigint, 0::bigint, NULL::interval, a.problem ->> 'text'
FROM reconciler.failed_attempt a
JOIN reconciler.pipeline p ON p.id = a.pipeline_id;
