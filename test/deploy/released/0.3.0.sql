-- Made by "npm run snapshot". Once its version is released, neither this file nor these migrations may change.
-- e047f3eae3bbd1a43e21064f6d8e1a5d9779f030cc34c969c71025ad99f0d861 001_tables.sql
-- 725613e258edebf52a241e75904d9a2a3b7dae4423e48bfeb0d5866e9a81811b 002_recording.sql
-- 0f236027c53984b6134e75fd2c5e89e3522fdc968fcc1e28230c01b66b639b11 003_views.sql
-- 1dd29ae18c0c6b1d7c4af4ec96394df2fa9c71ac95b0a62208bcc047365ea331 004_check_results.sql
-- 37eea13abd343e2cf325b7d4e88f5da01613066c4ba49a1b8b38bb4b7b5f72e2 005_streams.sql
-- f3f1e7e30a0279875ae0b144efbd7d9a1d03aeb900eae07cdc9ed9b8e8822b38 006_totals.sql
-- 43e0d43bbb05ba192a0228e73c651e2790f60d255021a3a2cfa4d8d0918f49d0 007_one_engine.sql
-- 18bece3eb8044bf0eff19dc488bc2f6c082a4e16421162258065f5dbdaae62c9 008_recording.sql
-- aa67534598c8f7564a1a0eab9fd08685fd75f9334fbb90988e0032e25a77922b 009_health.sql
-- e72955239c84472d1eb7d72e259ba3f14101864ddcc58caff9266d78f7aabbec 010_report.sql
-- b35fa1a34ef3710cb3cf131324cbe489056f45a5697d5d7c45fbdf2d670d2fef 011_report_views.sql
-- 4db20900bf935ba197b83471a3f268546c1dd87c9fb4d0a4b714af3c6f99053f 012_right_by_default.sql
-- 0bf2c06b30afdfd5acec9b7ef3b469f926642838a1027832fb05d2a9186c219b 013_feeds.sql
-- f0aecef411d9039869049f84affeb135688df236a3c4e4c3bf7b8d00aead3284 014_views.sql

-- No trigger fires, so the order of the tables does not matter.
SET session_replication_role = replica;

INSERT INTO reconciler.absence ("pipeline_id", "key", "version_id", "since", "seen_at") VALUES
  (1, '007', '007', now() - interval '1 hours', now() - interval '1 hours'),
  (2, 'a+b %20', 'a+b %20', now() - interval '2 hours', now() - interval '2 hours'),
  (3, 'Ключ/', 'Ключ/', now() - interval '3 hours', now() - interval '3 hours'),
  (4, '😀', '😀', now() - interval '4 hours', now() - interval '4 hours'),
  (5, 'false', 'false', now() - interval '5 hours', now() - interval '5 hours'),
  (6, 'it''s', 'it''s', now() - interval '6 hours', now() - interval '6 hours'),
  (7, 'z', 'z', now() - interval '7 hours', now() - interval '7 hours');

INSERT INTO reconciler.check_result ("kind", "pipeline_id", "checked_at", "passed", "detail") VALUES
  ('capacity', 1, now() - interval '1 hours', false, '{}'),
  ('rehearsal', NULL, now() - interval '2 hours', false, '{}'),
  ('drill', 3, now() - interval '3 hours', true, '{}'),
  ('capacity', NULL, now() - interval '4 hours', false, '{}'),
  ('rehearsal', 5, now() - interval '5 hours', false, '{}'),
  ('drill', NULL, now() - interval '6 hours', true, '{}'),
  ('capacity', 7, now() - interval '7 hours', false, '{}');

INSERT INTO reconciler.coverage ("pipeline_id", "prefix", "suffix", "kind", "since", "on_store_clock", "since_by_database", "exclude_prefixes") VALUES
  (1, '007', '007', 'created', now() - interval '1 hours', false, now() - interval '1 hours', '{created}'),
  (2, 'a+b %20', 'a+b %20', 'removed', now() - interval '2 hours', false, now() - interval '2 hours', '{created}'),
  (3, 'Ключ/', 'Ключ/', 'created', now() - interval '3 hours', true, now() - interval '3 hours', '{created}'),
  (4, '😀', '😀', 'removed', now() - interval '4 hours', false, now() - interval '4 hours', '{created}'),
  (5, 'false', 'false', 'created', now() - interval '5 hours', false, now() - interval '5 hours', '{created}'),
  (6, 'it''s', 'it''s', 'removed', now() - interval '6 hours', true, now() - interval '6 hours', '{created}'),
  (7, 'z', 'z', 'created', now() - interval '7 hours', false, now() - interval '7 hours', '{created}');

INSERT INTO reconciler.feed ("pipeline_id", "source", "reader", "registered_at", "read_until", "error", "of_sink", "pattern") VALUES
  (1, '007', '007', now() - interval '1 hours', now() - interval '1 hours', '007', false, '007'),
  (2, 'a+b %20', NULL, now() - interval '2 hours', NULL, NULL, false, NULL),
  (3, 'Ключ/', 'Ключ/', now() - interval '3 hours', now() - interval '3 hours', 'Ключ/', true, 'Ключ/'),
  (4, '😀', NULL, now() - interval '4 hours', NULL, NULL, false, NULL),
  (5, 'false', 'false', now() - interval '5 hours', now() - interval '5 hours', 'false', false, 'false'),
  (6, 'it''s', NULL, now() - interval '6 hours', NULL, NULL, true, NULL),
  (7, 'z', 'z', now() - interval '7 hours', now() - interval '7 hours', 'z', false, 'z');

INSERT INTO reconciler.first_event ("pipeline_id", "kind", "event_time") VALUES
  (1, 'created', now() - interval '1 hours'),
  (2, 'removed', now() - interval '2 hours'),
  (3, 'created', now() - interval '3 hours'),
  (4, 'removed', now() - interval '4 hours'),
  (5, 'created', now() - interval '5 hours'),
  (6, 'removed', now() - interval '6 hours'),
  (7, 'created', now() - interval '7 hours');

INSERT INTO reconciler.gap ("pipeline_id", "run_id", "key", "version_id", "kind", "etag", "written_at", "inferred", "was_current", "origin", "state", "detected_at", "detection_latency", "latency_is_bound", "max_interval", "closed_at", "reason", "original_seen_at", "message", "sequencer", "sent_at", "attempts", "doublings", "last_error", "reopened_at", "failed_at", "wanted_by", "corrects", "heard", "happened_at", "backfill_covered", "withheld", "dismissal", "announced", "is_announcement") VALUES
  (1, 1, '007', '007', 'created', '007', now() - interval '1 hours', false, false, 'scheduled', 'open', now() - interval '1 hours', '10 days', false, '10 days', now() - interval '1 hours', '007', now() - interval '1 hours', '007', '007', ARRAY[now() - interval '1 hours'], 1, 1, '007', now() - interval '1 hours', now() - interval '1 hours', '{1}', false, false, now() - interval '1 hours', false, 'ledger_unfed', 'replica', false, false),
  (2, NULL, 'a+b %20', 'a+b %20', 'removed', 'a+b %20', now() - interval '2 hours', false, false, 'backfill', 'sent', now() - interval '2 hours', '20 days', false, '20 days', NULL, NULL, NULL, NULL, NULL, ARRAY[now() - interval '2 hours'], 2, 2, NULL, NULL, NULL, '{2}', false, false, NULL, false, NULL, NULL, false, false),
  (3, 3, 'Ключ/', 'Ключ/', 'created', 'Ключ/', now() - interval '3 hours', true, true, 'drill', 'repaired', now() - interval '3 hours', '30 days', true, '30 days', now() - interval '3 hours', 'Ключ/', now() - interval '3 hours', 'Ключ/', 'Ключ/', ARRAY[now() - interval '3 hours'], 3, 3, 'Ключ/', now() - interval '3 hours', now() - interval '3 hours', '{3}', true, true, now() - interval '3 hours', true, 'removals_undecided', 'outside_filter', true, true),
  (4, NULL, '😀', '😀', 'removed', '😀', now() - interval '4 hours', false, false, 'scheduled', 'late', now() - interval '4 hours', '40 days', false, '40 days', NULL, NULL, NULL, NULL, NULL, ARRAY[now() - interval '4 hours'], 4, 4, NULL, NULL, NULL, '{4}', false, false, NULL, false, NULL, NULL, false, false),
  (5, 5, 'false', 'false', 'created', 'false', now() - interval '5 hours', false, false, 'backfill', 'superseded', now() - interval '5 hours', '50 days', false, '50 days', now() - interval '5 hours', 'false', now() - interval '5 hours', 'false', 'false', ARRAY[now() - interval '5 hours'], 5, 5, 'false', now() - interval '5 hours', now() - interval '5 hours', '{5}', false, false, now() - interval '5 hours', false, 'ledger_unfed', 'unannounced', false, false),
  (6, NULL, 'it''s', 'it''s', 'removed', 'it''s', now() - interval '6 hours', true, true, 'drill', 'exhausted', now() - interval '6 hours', '60 days', true, '60 days', NULL, NULL, NULL, NULL, NULL, ARRAY[now() - interval '6 hours'], 6, 6, NULL, NULL, NULL, '{6}', true, true, NULL, true, NULL, NULL, true, true),
  (7, 7, 'z', 'z', 'created', 'z', now() - interval '7 hours', false, false, 'scheduled', 'dismissed', now() - interval '7 hours', '70 days', false, '70 days', now() - interval '7 hours', 'z', now() - interval '7 hours', 'z', 'z', ARRAY[now() - interval '7 hours'], 7, 7, 'z', now() - interval '7 hours', now() - interval '7 hours', '{7}', false, false, now() - interval '7 hours', false, 'removals_undecided', 'replica', false, false);

INSERT INTO reconciler.gap_total ("pipeline_id", "origin", "latency_is_bound", "breached", "bucket", "gaps", "latency_seconds", "last_found_at") VALUES
  (1, '007', false, false, 1, 1, 1, now() - interval '1 hours'),
  (2, 'a+b %20', false, false, 2, 2, 2, now() - interval '2 hours'),
  (3, 'Ключ/', true, true, 3, 3, 3, now() - interval '3 hours'),
  (4, '😀', false, false, 4, 4, 4, now() - interval '4 hours'),
  (5, 'false', false, false, 5, 5, 5, now() - interval '5 hours'),
  (6, 'it''s', true, true, 6, 6, 6, now() - interval '6 hours'),
  (7, 'z', false, false, 7, 7, 7, now() - interval '7 hours');

INSERT INTO reconciler.key_range ("run_id", "number", "prefix", "after_key", "until", "done", "position", "tried_at", "error", "listed", "checked", "before_coverage") VALUES
  (1, 1, '007', '007', '007', false, 1, now() - interval '1 hours', '007', 1, 1, 1),
  (2, 2, 'a+b %20', NULL, NULL, false, 2, NULL, NULL, 2, 2, 2),
  (3, 3, 'Ключ/', 'Ключ/', 'Ключ/', true, 3, now() - interval '3 hours', 'Ключ/', 3, 3, 3),
  (4, 4, '😀', NULL, NULL, false, 4, NULL, NULL, 4, 4, 4),
  (5, 5, 'false', 'false', 'false', false, 5, now() - interval '5 hours', 'false', 5, 5, 5),
  (6, 6, 'it''s', NULL, NULL, true, 6, NULL, NULL, 6, 6, 6),
  (7, 7, 'z', 'z', 'z', false, 7, now() - interval '7 hours', 'z', 7, 7, 7);

INSERT INTO reconciler.late_check ("pipeline_id", "starts_at", "ends_at") VALUES
  (1, now() - interval '1 hours', now() - interval '1 hours'),
  (2, now() - interval '2 hours', now() - interval '2 hours'),
  (3, now() - interval '3 hours', now() - interval '3 hours'),
  (4, now() - interval '4 hours', now() - interval '4 hours'),
  (5, now() - interval '5 hours', now() - interval '5 hours'),
  (6, now() - interval '6 hours', now() - interval '6 hours'),
  (7, now() - interval '7 hours', now() - interval '7 hours');

INSERT INTO reconciler.lease ("name", "expires_at") VALUES
  ('007', now() - interval '1 hours'),
  ('a+b %20', now() - interval '2 hours'),
  ('Ключ/', now() - interval '3 hours'),
  ('😀', now() - interval '4 hours'),
  ('false', now() - interval '5 hours'),
  ('it''s', now() - interval '6 hours'),
  ('z', now() - interval '7 hours');

INSERT INTO reconciler.ledger ("event_time", "recorded_at", "pipeline_id", "from_listing", "key", "version_id", "etag", "sequencer", "kind", "source", "replay_id", "sender", "sent_after") VALUES
  (now() - interval '1 hours', now() - interval '1 hours', 1, false, '007', '007', '007', '007', 'created', 'sink', '007', 1, now() - interval '1 hours'),
  (now() - interval '2 hours', now() - interval '2 hours', 2, false, 'a+b %20', 'a+b %20', 'a+b %20', 'a+b %20', 'removed', 'consumer', 'a+b %20', NULL, NULL),
  (now() - interval '3 hours', now() - interval '3 hours', 3, true, 'Ключ/', 'Ключ/', 'Ключ/', 'Ключ/', 'created', 'import', 'Ключ/', 3, now() - interval '3 hours'),
  (now() - interval '4 hours', now() - interval '4 hours', 4, false, '😀', '😀', '😀', '😀', 'removed', 'table', '😀', NULL, NULL),
  (now() - interval '5 hours', now() - interval '5 hours', 5, false, 'false', 'false', 'false', 'false', 'created', 'adopted', 'false', 5, now() - interval '5 hours'),
  (now() - interval '6 hours', now() - interval '6 hours', 6, true, 'it''s', 'it''s', 'it''s', 'it''s', 'removed', 'assumed', 'it''s', NULL, NULL),
  (now() - interval '7 hours', now() - interval '7 hours', 7, false, 'z', 'z', 'z', 'z', 'created', 'sink', 'z', 7, now() - interval '7 hours');

INSERT INTO reconciler.live_key ("pipeline_id", "key", "etag", "written_at", "unlisted", "live_at", "absent_since", "error", "failing_since") VALUES
  (1, '007', '007', now() - interval '1 hours', false, now() - interval '1 hours', now() - interval '1 hours', '007', now() - interval '1 hours'),
  (2, 'a+b %20', NULL, NULL, false, NULL, NULL, NULL, NULL),
  (3, 'Ключ/', 'Ключ/', now() - interval '3 hours', true, now() - interval '3 hours', now() - interval '3 hours', 'Ключ/', now() - interval '3 hours'),
  (4, '😀', NULL, NULL, false, NULL, NULL, NULL, NULL),
  (5, 'false', 'false', now() - interval '5 hours', false, now() - interval '5 hours', now() - interval '5 hours', 'false', now() - interval '5 hours'),
  (6, 'it''s', NULL, NULL, true, NULL, NULL, NULL, NULL),
  (7, 'z', 'z', now() - interval '7 hours', false, now() - interval '7 hours', now() - interval '7 hours', 'z', now() - interval '7 hours');

INSERT INTO reconciler.operator_action ("pipeline_id", "acted_at", "actor", "action", "reason", "detail") VALUES
  (1, now() - interval '1 hours', '007', '007', '007', '{}'),
  (NULL, now() - interval '2 hours', 'a+b %20', 'a+b %20', NULL, '{}'),
  (3, now() - interval '3 hours', 'Ключ/', 'Ключ/', 'Ключ/', '{}'),
  (NULL, now() - interval '4 hours', '😀', '😀', NULL, '{}'),
  (5, now() - interval '5 hours', 'false', 'false', 'false', '{}'),
  (NULL, now() - interval '6 hours', 'it''s', 'it''s', NULL, '{}'),
  (7, now() - interval '7 hours', 'z', 'z', 'z', '{}');

INSERT INTO reconciler.past_limit ("pipeline_id", "until", "max_interval") VALUES
  (1, now() - interval '1 hours', '10 days'),
  (2, now() - interval '2 hours', '20 days'),
  (3, now() - interval '3 hours', '30 days'),
  (4, now() - interval '4 hours', '40 days'),
  (5, now() - interval '5 hours', '50 days'),
  (6, now() - interval '6 hours', '60 days'),
  (7, now() - interval '7 hours', '70 days');

INSERT INTO reconciler.pattern ("name", "prefix", "suffix", "kind", "since", "exclude_prefixes", "left_out") VALUES
  ('007', '007', '007', '007', now() - interval '1 hours', '{created}', '{created}'),
  ('a+b %20', 'a+b %20', 'a+b %20', 'a+b %20', now() - interval '2 hours', '{created}', '{created}'),
  ('Ключ/', 'Ключ/', 'Ключ/', 'Ключ/', now() - interval '3 hours', '{created}', '{created}'),
  ('😀', '😀', '😀', '😀', now() - interval '4 hours', '{created}', '{created}'),
  ('false', 'false', 'false', 'false', now() - interval '5 hours', '{created}', '{created}'),
  ('it''s', 'it''s', 'it''s', 'it''s', now() - interval '6 hours', '{created}', '{created}'),
  ('z', 'z', 'z', 'z', now() - interval '7 hours', '{created}', '{created}');

INSERT INTO reconciler.pipeline ("name", "bucket", "registered_at", "prefix", "suffix", "events", "confirm", "mode", "max_interval", "full_every", "minio_instance", "minio_target", "store_type", "watermark", "watermark_by_database", "checked_filter", "last_full_at", "paused_at", "pause_reason", "held", "event_keys", "sink", "date_prefix", "undated_key", "bucket_deleted_at", "buckets_error", "heard_since", "heard_gaps", "heard_removals", "pruned_before", "exclude_prefixes", "pattern", "predecessor_ids", "has_successor", "rules", "sends_unsubscribed", "filter_mismatch", "key_offset_minutes", "removals_held", "unfed_gaps", "infers_removals", "feed", "feed_source", "pulls_feed", "shared_settings", "table_error", "query_mismatch", "deployment_ids", "deployment_checked") VALUES
  ('007', '007', now() - interval '1 hours', '007', '007', '{created}', '007', '007', '10 days', '10 days', '007', '007', '007', now() - interval '1 hours', now() - interval '1 hours', '{}', now() - interval '1 hours', now() - interval '1 hours', '007', false, 'encoded', '007', '007', '007', now() - interval '1 hours', '007', now() - interval '1 hours', 1, 1, now() - interval '1 hours', '{created}', '007', '{1}', false, '{}', false, '007', 1, '007', 1, false, 'push', '007', false, '{}', '007', '007', '{created}', false),
  ('a+b %20', 'a+b %20', now() - interval '2 hours', 'a+b %20', 'a+b %20', '{created}', 'a+b %20', 'a+b %20', '20 days', '20 days', 'a+b %20', 'a+b %20', NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, 'raw', NULL, NULL, NULL, NULL, NULL, NULL, 2, 2, NULL, '{created}', NULL, '{2}', false, NULL, false, NULL, NULL, NULL, 2, false, 'sink', NULL, false, NULL, NULL, NULL, '{created}', false),
  ('Ключ/', 'Ключ/', now() - interval '3 hours', 'Ключ/', 'Ключ/', '{created}', 'Ключ/', 'Ключ/', '30 days', '30 days', 'Ключ/', 'Ключ/', 'Ключ/', now() - interval '3 hours', now() - interval '3 hours', '{}', now() - interval '3 hours', now() - interval '3 hours', 'Ключ/', true, 'encoded', 'Ключ/', 'Ключ/', 'Ключ/', now() - interval '3 hours', 'Ключ/', now() - interval '3 hours', 3, 3, now() - interval '3 hours', '{created}', 'Ключ/', '{3}', true, '{}', true, 'Ключ/', 3, 'Ключ/', 3, true, 'queue', 'Ключ/', true, '{}', 'Ключ/', 'Ключ/', '{created}', true),
  ('😀', '😀', now() - interval '4 hours', '😀', '😀', '{created}', '😀', '😀', '40 days', '40 days', '😀', '😀', NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, 'raw', NULL, NULL, NULL, NULL, NULL, NULL, 4, 4, NULL, '{created}', NULL, '{4}', false, NULL, false, NULL, NULL, NULL, 4, false, 'table', NULL, false, NULL, NULL, NULL, '{created}', false),
  ('false', 'false', now() - interval '5 hours', 'false', 'false', '{created}', 'false', 'false', '50 days', '50 days', 'false', 'false', 'false', now() - interval '5 hours', now() - interval '5 hours', '{}', now() - interval '5 hours', now() - interval '5 hours', 'false', false, 'encoded', 'false', 'false', 'false', now() - interval '5 hours', 'false', now() - interval '5 hours', 5, 5, now() - interval '5 hours', '{created}', 'false', '{5}', false, '{}', false, 'false', 5, 'false', 5, false, 'none', 'false', false, '{}', 'false', 'false', '{created}', false),
  ('it''s', 'it''s', now() - interval '6 hours', 'it''s', 'it''s', '{created}', 'it''s', 'it''s', '60 days', '60 days', 'it''s', 'it''s', NULL, NULL, NULL, NULL, NULL, NULL, NULL, true, 'raw', NULL, NULL, NULL, NULL, NULL, NULL, 6, 6, NULL, '{created}', NULL, '{6}', true, NULL, true, NULL, NULL, NULL, 6, true, 'push', NULL, true, NULL, NULL, NULL, '{created}', true),
  ('z', 'z', now() - interval '7 hours', 'z', 'z', '{created}', 'z', 'z', '70 days', '70 days', 'z', 'z', 'z', now() - interval '7 hours', now() - interval '7 hours', '{}', now() - interval '7 hours', now() - interval '7 hours', 'z', false, 'encoded', 'z', 'z', 'z', now() - interval '7 hours', 'z', now() - interval '7 hours', 7, 7, now() - interval '7 hours', '{created}', 'z', '{7}', false, '{}', false, 'z', 7, 'z', 7, false, 'sink', 'z', false, '{}', 'z', 'z', '{created}', false);

INSERT INTO reconciler.preexisting ("pipeline_id", "stem", "first_key", "last_key", "hashes", "scope", "listed_until") VALUES
  (1, '007', '007', '007', '{1}', '{}', '007'),
  (2, 'a+b %20', 'a+b %20', 'a+b %20', '{2}', NULL, NULL),
  (3, 'Ключ/', 'Ключ/', 'Ключ/', '{3}', '{}', 'Ключ/'),
  (4, '😀', '😀', '😀', '{4}', NULL, NULL),
  (5, 'false', 'false', 'false', '{5}', '{}', 'false'),
  (6, 'it''s', 'it''s', 'it''s', '{6}', NULL, NULL),
  (7, 'z', 'z', 'z', '{7}', '{}', 'z');

INSERT INTO reconciler.process ("id", "role", "seen_at", "stopped") VALUES
  ('007', 'relay', now() - interval '1 hours', false),
  ('a+b %20', 'reader', now() - interval '2 hours', false),
  ('Ключ/', 'watch', now() - interval '3 hours', true),
  ('😀', 'relay', now() - interval '4 hours', false),
  ('false', 'reader', now() - interval '5 hours', false),
  ('it''s', 'watch', now() - interval '6 hours', true),
  ('z', 'relay', now() - interval '7 hours', false);

INSERT INTO reconciler.process_pipeline ("pipeline", "process_id", "sink", "settings", "source", "problem") VALUES
  ('007', '007', '007', '{}', '007', '007'),
  ('a+b %20', 'a+b %20', 'a+b %20', '{}', NULL, NULL),
  ('Ключ/', 'Ключ/', 'Ключ/', '{}', 'Ключ/', 'Ключ/'),
  ('😀', '😀', '😀', '{}', NULL, NULL),
  ('false', 'false', 'false', '{}', 'false', 'false'),
  ('it''s', 'it''s', 'it''s', '{}', NULL, NULL),
  ('z', 'z', 'z', '{}', 'z', 'z');

INSERT INTO reconciler.quarantined_message ("received_at", "purpose", "pipeline", "reason", "body") VALUES
  (now() - interval '1 hours', 'forward', '007', '007', '\x00ff'),
  (now() - interval '2 hours', 'record', NULL, 'a+b %20', '\x00ff'),
  (now() - interval '3 hours', 'forward', 'Ключ/', 'Ключ/', '\x00ff'),
  (now() - interval '4 hours', 'record', NULL, '😀', '\x00ff'),
  (now() - interval '5 hours', 'forward', 'false', 'false', '\x00ff'),
  (now() - interval '6 hours', 'record', NULL, 'it''s', '\x00ff'),
  (now() - interval '7 hours', 'forward', 'z', 'z', '\x00ff');

INSERT INTO reconciler.replay ("run_id", "key", "version_id", "kind", "etag", "written_at", "was_current", "failed_at") VALUES
  (1, '007', '007', 'created', '007', now() - interval '1 hours', false, now() - interval '1 hours'),
  (2, 'a+b %20', 'a+b %20', 'removed', 'a+b %20', now() - interval '2 hours', false, NULL),
  (3, 'Ключ/', 'Ключ/', 'created', 'Ключ/', now() - interval '3 hours', true, now() - interval '3 hours'),
  (4, '😀', '😀', 'removed', '😀', now() - interval '4 hours', false, NULL),
  (5, 'false', 'false', 'created', 'false', now() - interval '5 hours', false, now() - interval '5 hours'),
  (6, 'it''s', 'it''s', 'removed', 'it''s', now() - interval '6 hours', true, NULL),
  (7, 'z', 'z', 'created', 'z', now() - interval '7 hours', false, now() - interval '7 hours');

INSERT INTO reconciler.rule_reading ("pipeline_id", "rules", "first_seen", "last_seen", "read_at") VALUES
  (1, '{}', now() - interval '1 hours', now() - interval '1 hours', now() - interval '1 hours'),
  (2, '{}', now() - interval '2 hours', now() - interval '2 hours', now() - interval '2 hours'),
  (3, '{}', now() - interval '3 hours', now() - interval '3 hours', now() - interval '3 hours'),
  (4, '{}', now() - interval '4 hours', now() - interval '4 hours', now() - interval '4 hours'),
  (5, '{}', now() - interval '5 hours', now() - interval '5 hours', now() - interval '5 hours'),
  (6, '{}', now() - interval '6 hours', now() - interval '6 hours', now() - interval '6 hours'),
  (7, '{}', now() - interval '7 hours', now() - interval '7 hours', now() - interval '7 hours');

INSERT INTO reconciler.run ("pipeline_id", "kind", "state", "window_start", "window_end", "plan", "window_checked", "started_at", "finished_at", "listed", "checked", "before_coverage", "gaps", "removals", "sent", "worst_latency", "error", "turn_began_at", "removals_after", "given_up") VALUES
  (1, 'window', 'running', now() - interval '1 hours', now() - interval '1 hours', '{}', false, now() - interval '1 hours', now() - interval '1 hours', 1, 1, 1, 1, 1, 1, '10 days', '007', now() - interval '1 hours', '007', 1),
  (2, 'full', 'sending', NULL, NULL, '{}', false, now() - interval '2 hours', NULL, 2, 2, 2, 2, 2, 2, NULL, NULL, NULL, NULL, 2),
  (3, 'backfill', 'succeeded', now() - interval '3 hours', now() - interval '3 hours', '{}', true, now() - interval '3 hours', now() - interval '3 hours', 3, 3, 3, 3, 3, 3, '30 days', 'Ключ/', now() - interval '3 hours', 'Ключ/', 3),
  (4, 'window', 'failed', NULL, NULL, '{}', false, now() - interval '4 hours', NULL, 4, 4, 4, 4, 4, 4, NULL, NULL, NULL, NULL, 4),
  (5, 'full', 'cancelled', now() - interval '5 hours', now() - interval '5 hours', '{}', false, now() - interval '5 hours', now() - interval '5 hours', 5, 5, 5, 5, 5, 5, '50 days', 'false', now() - interval '5 hours', 'false', 5),
  (6, 'backfill', 'running', NULL, NULL, '{}', true, now() - interval '6 hours', NULL, 6, 6, 6, 6, 6, 6, NULL, NULL, NULL, NULL, 6),
  (7, 'window', 'sending', now() - interval '7 hours', now() - interval '7 hours', '{}', false, now() - interval '7 hours', now() - interval '7 hours', 7, 7, 7, 7, 7, 7, '70 days', 'z', now() - interval '7 hours', 'z', 7);

INSERT INTO reconciler.run_total ("pipeline_id", "kind", "result", "runs") VALUES
  (1, '007', '007', 1),
  (2, 'a+b %20', 'a+b %20', 2),
  (3, 'Ключ/', 'Ключ/', 3),
  (4, '😀', '😀', 4),
  (5, 'false', 'false', 5),
  (6, 'it''s', 'it''s', 6),
  (7, 'z', 'z', 7);

INSERT INTO reconciler.split_point ("pipeline_id", "key", "writes", "folder", "entries") VALUES
  (1, '007', 1, '007', 1),
  (2, 'a+b %20', 2, 'a+b %20', 2),
  (3, 'Ключ/', 3, 'Ключ/', 3),
  (4, '😀', 4, '😀', 4),
  (5, 'false', 5, 'false', 5),
  (6, 'it''s', 6, 'it''s', 6),
  (7, 'z', 7, 'z', 7);

INSERT INTO reconciler.stream_checkpoint ("reader_id", "shard_id", "sequence_number", "read_until", "finished") VALUES
  (1, '007', '007', now() - interval '1 hours', false),
  (2, 'a+b %20', NULL, now() - interval '2 hours', false),
  (3, 'Ключ/', 'Ключ/', now() - interval '3 hours', true),
  (4, '😀', NULL, now() - interval '4 hours', false),
  (5, 'false', 'false', now() - interval '5 hours', false),
  (6, 'it''s', NULL, now() - interval '6 hours', true),
  (7, 'z', 'z', now() - interval '7 hours', false);

INSERT INTO reconciler.stream_reader ("incarnation", "retention", "described_at", "answerable_from", "expired_at", "reader") VALUES
  ('007', '10 days', now() - interval '1 hours', now() - interval '1 hours', now() - interval '1 hours', '007'),
  ('a+b %20', NULL, now() - interval '2 hours', now() - interval '2 hours', NULL, 'a+b %20'),
  ('Ключ/', '30 days', now() - interval '3 hours', now() - interval '3 hours', now() - interval '3 hours', 'Ключ/'),
  ('😀', NULL, now() - interval '4 hours', now() - interval '4 hours', NULL, '😀'),
  ('false', '50 days', now() - interval '5 hours', now() - interval '5 hours', now() - interval '5 hours', 'false'),
  ('it''s', NULL, now() - interval '6 hours', now() - interval '6 hours', NULL, 'it''s'),
  ('z', '70 days', now() - interval '7 hours', now() - interval '7 hours', now() - interval '7 hours', 'z');

INSERT INTO reconciler.unsent_event ("pipeline_id", "key", "ends_key", "record", "stored_at", "refusals", "last_error") VALUES
  (1, '007', false, '007', now() - interval '1 hours', 1, '007'),
  (2, 'a+b %20', false, 'a+b %20', now() - interval '2 hours', 2, NULL),
  (3, 'Ключ/', true, 'Ключ/', now() - interval '3 hours', 3, 'Ключ/'),
  (4, '😀', false, '😀', now() - interval '4 hours', 4, NULL),
  (5, 'false', false, 'false', now() - interval '5 hours', 5, 'false'),
  (6, 'it''s', true, 'it''s', now() - interval '6 hours', 6, NULL),
  (7, 'z', false, 'z', now() - interval '7 hours', 7, 'z');

INSERT INTO reconciler.young_write ("pipeline_id", "key", "written_at", "seen_at") VALUES
  (1, '007', now() - interval '1 hours', now() - interval '1 hours'),
  (2, 'a+b %20', now() - interval '2 hours', now() - interval '2 hours'),
  (3, 'Ключ/', now() - interval '3 hours', now() - interval '3 hours'),
  (4, '😀', now() - interval '4 hours', now() - interval '4 hours'),
  (5, 'false', now() - interval '5 hours', now() - interval '5 hours'),
  (6, 'it''s', now() - interval '6 hours', now() - interval '6 hours'),
  (7, 'z', now() - interval '7 hours', now() - interval '7 hours');
