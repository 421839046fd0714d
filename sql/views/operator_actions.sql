CREATE OR REPLACE VIEW reconciler.operator_actions AS
SELECT a.id, p.name AS pipeline, a.acted_at, a.actor, a.action, a.reason, a.detail
FROM reconciler.operator_action a
LEFT JOIN reconciler.pipeline p ON p.id = a.pipeline_id;
