-- Every delivery enters the ledger here. Takes a JSON array of events, and returns how many are first deliveries. The
-- planner settings, the loops and each look-up's ORDER BY keep every step on the index of keys, even if the plan was
-- made for an empty table.
CREATE OR REPLACE FUNCTION reconciler.record_events(pipeline integer, recorder text, events jsonb) RETURNS integer
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
  -- The original event of a drill's canary is dropped on purpose, whoever records it.
  batch reconciler.event[] := ARRAY(
    SELECT e FROM jsonb_populate_recordset(NULL::reconciler.event, events) e
    WHERE e."fromListing" OR strpos(e.key, '.bucket-reconciler-drill/') = 0
  );
  firsts integer;
  hit record;
  -- The recorded_at of the batch's last event. Earlier events are one microsecond apart, which preserves their order.
  arrived timestamptz;
BEGIN
  -- Update the gaps first. The lock on a gap's row serialises the recording of its original and its re-emit, so that
  -- whichever comes second sees the other in the ledger below.
  FOR hit IN
    SELECT m.id, bool_or((e."fromListing" OR is_rebuilt) AND m.state IN ('open', 'sent', 'exhausted')) AS repairs,
      bool_or(NOT e."fromListing" AND NOT is_rebuilt) AS has_original
    FROM unnest(batch) e
    CROSS JOIN LATERAL (
      SELECT * FROM reconciler.gap WHERE (pipeline_id, key, version_id) = (pipeline, e.key, e."versionId") OFFSET 0
    ) m
    -- A consumer may build its record of a re-emit from a few fields, and leave out our marker. Such a record has no
    -- sequencer, or ours.
    CROSS JOIN LATERAL (
      SELECT CASE WHEN recorder <> 'consumer' OR e."fromListing" OR reconciler.from_millis(e."eventTime") < m.written_at THEN false ELSE EXISTS (
        SELECT FROM reconciler.outbox o WHERE o.gap_id = m.id AND o.message IS NOT NULL AND e.sequencer IN ('', o.sequencer) OFFSET 0
      ) END AS is_rebuilt
    ) rebuilt
    WHERE m.kind = e.kind COLLATE "default" AND (m.etag = e.etag OR m.inferred) AND CASE
      WHEN is_rebuilt THEN true
      WHEN e."fromListing"
      THEN m.written_at = reconciler.from_millis(e."eventTime")
        -- A consumer must take the lock even if the gap was already closed when the sink accepted the re-emit.
        AND (m.state IN ('open', 'sent', 'exhausted') OR recorder = 'consumer')
      -- Likewise, a consumer must take the lock for an original that the relay has already recorded.
      ELSE (m.original_seen_at IS NULL OR recorder = 'consumer')
        AND reconciler.pairs(m.kind, m.version_id, e.sequencer, reconciler.from_millis(e."eventTime"), m.written_at)
    END
    GROUP BY m.id ORDER BY m.id
  LOOP
    UPDATE reconciler.gap g
    SET state = CASE WHEN hit.repairs THEN 'repaired' ELSE g.state END,
      closed_at = CASE WHEN hit.repairs THEN clock_timestamp() ELSE g.closed_at END,
      attempts = CASE WHEN hit.repairs THEN greatest(g.attempts, 1) ELSE g.attempts END,
      original_seen_at = coalesce(g.original_seen_at, CASE WHEN hit.has_original THEN clock_timestamp() END)
    WHERE g.id = hit.id;
  END LOOP;

  arrived := clock_timestamp();
  -- The sink delivers a duplicate like any other message, so the duplicate may now be the last event to arrive for its
  -- key. Move its existing row to the new time of arrival.
  FOR hit IN
    SELECT repeated.place, e.* FROM unnest(batch) WITH ORDINALITY e
    CROSS JOIN LATERAL (
      SELECT ctid AS place FROM reconciler.ledger
      WHERE (pipeline_id, key, version_id, etag, sequencer) = (pipeline, e.key, '', e.etag, e.sequencer)
        AND (kind = e.kind) IS TRUE AND source = 'sink'
      ORDER BY kind FOR UPDATE SKIP LOCKED
    ) repeated
    WHERE recorder = 'sink' AND e."versionId" = ''
  LOOP
    UPDATE reconciler.ledger SET recorded_at = arrived - (cardinality(batch) - hit.ordinality) * interval '1 microsecond',
      sender = hit.sender, sent_after = to_timestamp(hit."sentAfter" / 1000)
    WHERE ctid = hit.place;
  END LOOP;

  WITH recorded AS (
    INSERT INTO reconciler.ledger AS l
      (pipeline_id, key, version_id, etag, sequencer, kind, event_time, from_listing, replay_id, source, recorded_at,
        sender, sent_after)
    -- Sorted, so that concurrent batches lock their rows in one order.
    SELECT DISTINCT ON (e.key, e."versionId", e.etag, e.sequencer, e.kind)
      pipeline, e.key, e."versionId", e.etag, e.sequencer, e.kind,
      reconciler.from_millis(e."eventTime"), e."fromListing", e."replayId", recorder,
      arrived - (cardinality(batch) - e.ordinality) * interval '1 microsecond',
      e.sender, to_timestamp(e."sentAfter" / 1000)
    FROM unnest(batch) WITH ORDINALITY e
    ORDER BY e.key, e."versionId", e.etag, e.sequencer, e.kind, e."eventTime" DESC, e.ordinality DESC
    ON CONFLICT (pipeline_id, key, version_id, etag, sequencer, kind) DO UPDATE
    SET source = excluded.source, event_time = excluded.event_time, from_listing = excluded.from_listing,
      replay_id = excluded.replay_id, recorded_at = excluded.recorded_at, sender = excluded.sender,
      sent_after = excluded.sent_after
    -- An event that is already in the ledger is recorded again in four cases: the consumer records it for the first
    -- time, it belongs to another replay, it is a later event from a store without sequencers, or it is a re-emit that
    -- has the same identity as an original from the same recorder.
    WHERE (recorder = 'consumer' AND l.source <> 'consumer')
      OR excluded.replay_id NOT IN ('', l.replay_id)
      OR (excluded.sequencer = '' AND excluded.event_time > l.event_time)
      OR (excluded.from_listing AND NOT l.from_listing AND l.source = recorder)
    RETURNING l.*
  )
  SELECT count(*) INTO firsts
  FROM recorded r
  WHERE r.replay_id <> '' OR NOT EXISTS (
    -- An event is a duplicate if it has a twin: the re-emit of an original, or the original of a re-emit. Most writes
    -- have no row in the ledger at all, so that cheaper test comes first.
    SELECT FROM reconciler.ledger known
    WHERE (known.pipeline_id, known.key, known.version_id, known.etag) = (pipeline, r.key, r.version_id, r.etag)
    ORDER BY known.sequencer OFFSET 0
  ) OR NOT EXISTS (
    SELECT FROM reconciler.ledger twin
    WHERE (twin.pipeline_id, twin.key, twin.version_id, twin.etag, twin.kind)
        = (pipeline, r.key, r.version_id, r.etag, r.kind)
      -- Without a version id, only creations can be twins, and a twin's sequencer is no older than the write. This
      -- lower bound avoids reading the whole history of a key that is rewritten again and again with the same bytes.
      AND twin.sequencer >= CASE
        WHEN r.version_id <> '' THEN ''
        WHEN r.kind = 'removed' THEN NULL
        WHEN r.from_listing AND r.event_time > '2262-01-01' THEN NULL
        WHEN r.from_listing THEN upper(to_hex((extract(epoch FROM greatest(r.event_time, 'epoch')) * 1000)::bigint * 1000000))
        -- The same test as in pairs(), but without its regular expression, which is too slow to run for every event.
        WHEN length(r.sequencer) BETWEEN 1 AND 16 AND ltrim(r.sequencer, '0123456789ABCDEF') = '' AND lpad(r.sequencer, 16, '0') < '8'
        THEN upper(to_hex(('x' || lpad(r.sequencer, 16, '0'))::bit(64)::bigint / 1000000 * 1000000))
      END COLLATE "C"
      AND twin.from_listing <> r.from_listing
      AND (twin.source = 'consumer' OR (recorder <> 'consumer' AND twin.source IN ('sink', 'import')))
      AND CASE
        WHEN r.from_listing THEN reconciler.pairs(r.kind, r.version_id, twin.sequencer, twin.event_time, r.event_time)
        ELSE reconciler.pairs(r.kind, r.version_id, r.sequencer, r.event_time, twin.event_time)
      END
      -- The event is not a duplicate if it corrects an event with another etag that followed the twin, by arrival or by
      -- sequencer.
      AND NOT (r.version_id = '' AND EXISTS (
        SELECT FROM reconciler.ledger other
        WHERE (other.pipeline_id, other.key, other.version_id) = (pipeline, r.key, '') AND other.etag <> r.etag
          AND lpad(other.sequencer, 64, '0') < lpad(r.sequencer, 64, '0')
          AND (other.recorded_at > twin.recorded_at OR lpad(other.sequencer, 64, '0') >= lpad(twin.sequencer, 64, '0'))
        ORDER BY other.etag OFFSET 0
      ))
    ORDER BY twin.sequencer OFFSET 0
  );
  RETURN firsts;
END
$$;

REVOKE ALL ON FUNCTION reconciler.record_events FROM PUBLIC;
