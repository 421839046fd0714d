-- What is learned from a store's own events, and Ceph's sequencers as times.

-- It has no foreign key, because a consumer's transaction writes it and must not lock the pipeline's row.
CREATE TABLE reconciler.event_origin (
  pipeline_id integer PRIMARY KEY,
  -- The fields that the store's events share, which re-emits copy.
  fields jsonb NOT NULL,
  -- An event had a key that was plainly not escaped.
  has_raw_keys boolean NOT NULL,
  noted_at timestamptz NOT NULL
);

-- On Ceph, an original's sequencer becomes the time that it holds. A re-emit's was a counter, and becomes its write's time.
WITH old AS (
  DELETE FROM reconciler.ledger
  WHERE pipeline_id = ANY (ARRAY(SELECT id FROM reconciler.pipeline WHERE store_type = 'ceph')) AND sequencer ~ '^[0-9A-F]+$'
    AND (from_listing OR length(sequencer) = 16)
    -- Postgres tests this first. Without it, it may read the whole ledger to find nothing, while writers wait.
    AND EXISTS (SELECT FROM reconciler.pipeline WHERE store_type = 'ceph')
  RETURNING *, regexp_replace(sequencer, '(..)(..)(..)(..)', '\4\3\2\1', 'g') AS swapped
)
INSERT INTO reconciler.ledger
  (event_time, recorded_at, pipeline_id, from_listing, key, version_id, etag, kind, source, replay_id, sender, sent_after, sequencer)
SELECT event_time, recorded_at, pipeline_id, from_listing, key, version_id, etag, kind, source, replay_id, sender, sent_after,
  upper(to_hex(CASE
    -- An inferred removal has the time of the creation that it ends, and must sort after that creation's event.
    WHEN from_listing AND kind = 'removed' AND version_id = '' THEN (extract(epoch FROM recorded_at) * 1e9)::bigint
    WHEN from_listing THEN (extract(epoch FROM event_time) * 1e9)::bigint + 1
    ELSE ('x' || left(swapped, 8))::bit(32)::bigint * 1000000000 + ('x' || right(swapped, 8))::bit(32)::bigint
  END))
FROM old ORDER BY recorded_at DESC
ON CONFLICT DO NOTHING;

UPDATE reconciler.gap SET sequencer = upper(to_hex((extract(epoch FROM written_at) * 1e9)::bigint + 1))
WHERE pipeline_id = ANY (ARRAY(SELECT id FROM reconciler.pipeline WHERE store_type = 'ceph')) AND sequencer IS NOT NULL;
UPDATE reconciler.outbox SET message = NULL, sequencer = NULL
WHERE pipeline_id = ANY (ARRAY(SELECT id FROM reconciler.pipeline WHERE store_type = 'ceph')) AND gap_id IS NOT NULL;

-- Null now says that the setting is not given, so that the events decide.
ALTER TABLE reconciler.pipeline ALTER event_keys DROP NOT NULL, ALTER event_keys DROP DEFAULT;
UPDATE reconciler.pipeline SET event_keys = NULL WHERE event_keys = 'encoded';
