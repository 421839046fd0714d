CREATE OR REPLACE VIEW reconciler.deliveries AS
SELECT p.name AS pipeline, p.bucket, l.key, l.etag, l.sequencer, l.version_id, l.kind, l.event_time, l.recorded_at,
  l.source
FROM reconciler.ledger l
JOIN reconciler.pipeline p ON p.id = l.pipeline_id;
