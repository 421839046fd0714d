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
-- 7d4b5044a0852186b0e3e026b6ddc97dc082b7e4ba95ddbf3803f480f9039be7 012_right_by_default.sql
-- 79c8b753b6f50206197a12cdfc3507997958c2b7fffb191d2162a48c2ae13032 013_feeds.sql
-- ff1188490483a24a94946c4c8eb115ca8297d199441d3e32bf24981454ae6094 014_outbox.sql
-- 67ea4f5f2f1cf0e358736c2b8dde04d17946b25401ff34a7924fa2c697eaa2b5 015_range_queue.sql
-- d66b15f3572d249899037228683cc3840c3ce15be301d8ab79906da641e5e23f 016_layouts.sql
-- 335cd4fb21a2e9dd1048e0623e1df18b72f2890da65f3cafda4ebe41a892f29b 017_stores.sql
-- eb06a68e47ab687f0fb3380e69c2926d97d2c9c5bca2802942290171d9c54dc6 018_reports.sql

-- The view `runs` and the metrics show a failed attempt as a run, so it gets a run's id and counts as one.
CREATE OR REPLACE FUNCTION reconciler.count_failed_attempt() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
  NEW.id := nextval('reconciler.run_id_seq');
  INSERT INTO reconciler.run_total AS total VALUES (NEW.pipeline_id, NEW.kind, 'failed', 1)
  ON CONFLICT (pipeline_id, kind, result) DO UPDATE SET runs = total.runs + 1;
  RETURN NEW;
END
$$;

REVOKE ALL ON FUNCTION reconciler.count_failed_attempt FROM PUBLIC;

CREATE OR REPLACE TRIGGER count_failed_attempt BEFORE INSERT ON reconciler.failed_attempt
FOR EACH ROW EXECUTE FUNCTION reconciler.count_failed_attempt();

-- The views and the metrics count what `watch` finds together with what scheduled runs find.
CREATE OR REPLACE FUNCTION reconciler.origin_of(found_by text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE found_by WHEN 'watch' THEN 'scheduled' ELSE found_by END;

-- The promise holds for what a run or `watch` finds, and for what a backfill finds within coverage.
CREATE OR REPLACE FUNCTION reconciler.is_promised(found_by text, backfill_covered boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN found_by IN ('scheduled', 'watch') OR backfill_covered;

-- Whether a loss was found later than allowed. A latency that is only an upper bound cannot prove that.
CREATE OR REPLACE FUNCTION reconciler.is_breach(found_by text, backfill_covered boolean, is_bound boolean, latency interval, allowed interval)
RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN latency > allowed AND NOT is_bound AND reconciler.is_promised(found_by, backfill_covered);

-- The upper bounds of the buckets of the latency histogram, in seconds.
CREATE OR REPLACE FUNCTION reconciler.latency_buckets() RETURNS float8[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '{30, 60, 120, 180, 300, 450, 600, 900, 1800, 3600, 14400, 86400, Infinity}'::float8[];

-- Adds new gaps to the totals that the metrics read. Announcements get their own origin, so that they never count as
-- losses.
CREATE OR REPLACE FUNCTION reconciler.count_gaps() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
  WITH earlier AS (
    DELETE FROM reconciler.gap_total WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM reconciler.gap_total WHERE pipeline_id IN (SELECT pipeline_id FROM added) FOR UPDATE SKIP LOCKED
    ))
    RETURNING *
  )
  INSERT INTO reconciler.gap_total
  SELECT pipeline_id, origin, latency_is_bound, breached, bucket, sum(gaps), sum(latency_seconds), max(last_found_at)
  FROM (
    SELECT * FROM earlier
    UNION ALL
    SELECT pipeline_id, CASE WHEN is_announcement THEN 'announcement' ELSE reconciler.origin_of(found_by) END, latency_is_bound,
      reconciler.is_breach(found_by, backfill_covered, latency_is_bound, detection_latency, max_interval),
      (SELECT upper FROM unnest(reconciler.latency_buckets()) upper WHERE upper >= seconds LIMIT 1), 1, seconds, detected_at
    FROM added, date_part('epoch', detection_latency) seconds
  ) counted
  GROUP BY pipeline_id, origin, latency_is_bound, breached, bucket;
  RETURN NULL;
END
$$;

REVOKE ALL ON FUNCTION reconciler.count_gaps FROM PUBLIC;

CREATE OR REPLACE TRIGGER count_gaps AFTER INSERT ON reconciler.gap
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION reconciler.count_gaps();

-- Keeps a total of ended runs, so that the metrics need not count them.
CREATE OR REPLACE FUNCTION reconciler.count_run() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
  IF NEW.state IS DISTINCT FROM OLD.state THEN
    INSERT INTO reconciler.run_total AS total VALUES (NEW.pipeline_id, NEW.kind, NEW.state, 1)
    ON CONFLICT (pipeline_id, kind, result) DO UPDATE SET runs = total.runs + 1;
  END IF;
  RETURN NULL;
END
$$;

REVOKE ALL ON FUNCTION reconciler.count_run FROM PUBLIC;

CREATE OR REPLACE TRIGGER count_run AFTER INSERT OR UPDATE OF state ON reconciler.run
FOR EACH ROW WHEN (NEW.state IN ('succeeded', 'failed', 'cancelled')) EXECUTE FUNCTION reconciler.count_run();

-- `*` is the only wildcard of a filter.
CREATE OR REPLACE FUNCTION reconciler.matches(key text, pattern text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN key LIKE replace(regexp_replace(pattern, '[\\%_]', '\\\&', 'g'), '*', '%');

-- When coverage of this key and kind of event began. Null if no filter has ever matched the key.
CREATE OR REPLACE FUNCTION reconciler.covered_since(pipeline integer, key text, kind text) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE
AS $$
BEGIN
  RETURN (
    SELECT min(c.since) FROM reconciler.coverage c
    WHERE c.pipeline_id = pipeline AND c.kind = covered_since.kind
      AND (c.prefix = '' OR reconciler.matches(key, c.prefix || '*'))
      AND (c.suffix = '' OR EXISTS (SELECT FROM string_to_table(c.suffix, ',') s WHERE reconciler.matches(key, '*' || s)))
      AND NOT EXISTS (SELECT FROM unnest(c.exclude_prefixes) e WHERE reconciler.matches(key, e || '*'))
  );
END
$$;

-- Decodes a URL-encoded key from an event, in which + is a space. It raises an error if an escape is broken.
CREATE OR REPLACE FUNCTION reconciler.form_decode(encoded text) RETURNS text
LANGUAGE plpgsql STABLE STRICT
AS $$
BEGIN
  IF encoded ~ '%(?![0-9A-Fa-f]{2})' THEN
    RAISE invalid_parameter_value USING MESSAGE = 'the key is not URL-encoded: pass the record as it arrived';
  END IF;
  RETURN (
    SELECT convert_from(string_agg(
      CASE WHEN part[1] LIKE '\%%' THEN decode(substr(part[1], 2), 'hex') ELSE convert_to(part[1], 'UTF8') END,
      '' ORDER BY place), 'UTF8')
    FROM regexp_matches(replace(encoded, '+', ' '), '%..|[^%]+', 'g') WITH ORDINALITY AS parts (part, place)
  );
END
$$;

-- Ceph's sequencer is a time: seconds, then nanoseconds, each as four bytes with the lowest first. This gives that time in
-- hexadecimal nanoseconds, which sort. Any other text stays as it is. The TypeScript parser does the same.
CREATE OR REPLACE FUNCTION reconciler.from_ceph_sequencer(sequencer text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN sequencer COLLATE "C" !~ '^[0-9A-F]{16}$' THEN sequencer ELSE (
  SELECT CASE WHEN nanos < 1000000000 THEN upper(to_hex(seconds * 1000000000 + nanos)) ELSE sequencer END
  FROM regexp_replace(sequencer, '(..)(..)(..)(..)', '\4\3\2\1', 'g') swapped,
    LATERAL (SELECT ('x' || left(swapped, 8))::bit(32)::bigint AS seconds, ('x' || right(swapped, 8))::bit(32)::bigint AS nanos) parts
) END;

CREATE OR REPLACE FUNCTION reconciler.from_millis(millis bigint) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN to_timestamp(millis / 1000.0::float8);

-- Whether events have shown that the pipeline's store does not escape keys. That holds for all pipelines of its bucket.
CREATE OR REPLACE FUNCTION reconciler.has_raw_keys(pipeline integer) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN EXISTS (
  SELECT FROM reconciler.event_origin o
  JOIN reconciler.pipeline shown ON shown.id = o.pipeline_id
  JOIN reconciler.pipeline own ON (own.bucket, own.minio_instance) = (shown.bucket, shown.minio_instance)
  WHERE o.has_raw_keys AND own.id = pipeline AND coalesce(shown.store_type, '') NOT IN ('minio', 'aws')
);

-- The first invalid field of an S3 event record, or null. The TypeScript parser refuses the same fields.
CREATE OR REPLACE FUNCTION reconciler.invalid_field(record jsonb) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN (
  SELECT field
  FROM (VALUES
    ('eventVersion', false, 'string', '^2\.', NULL),
    ('eventSource', false, 'string', '', NULL),
    ('eventName', true, 'string', '', NULL),
    ('eventTime', true, 'string',
      '^[12]\d{3}-\d\d-\d\d[T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-](0\d|1[0-4]):?[0-5]\d)$', NULL),
    ('responseElements', false, 'object', '', NULL),
    ('responseElements.x-reconciler-gap', false, 'string', '^[ -~]*$', 64),
    ('responseElements.x-reconciler-replay', false, 'string', '^[ -~]*$', 64),
    ('s3.bucket.name', true, 'string', '.', NULL),
    ('s3.object.key', true, 'string', '.', NULL),
    ('s3.object.eTag', false, 'string', '^[ -~]*$', 128),
    ('s3.object.etag', false, 'string', '^[ -~]*$', 128),
    ('s3.object.versionId', false, 'string', '^[ -~]*$', 1024),
    ('s3.object.sequencer', false, 'string', '^[ -~]*$', 64)
  ) rule (field, required, type, pattern, longest)
  CROSS JOIN LATERAL (SELECT record #>> string_to_array(field, '.') AS content) found
  WHERE CASE
    WHEN content IS NULL THEN required
    ELSE jsonb_typeof(record #> string_to_array(field, '.')) <> type
      OR content COLLATE "C" !~ pattern OR length(content) > longest
  END
  LIMIT 1
);

-- A process writes a heartbeat every second. It counts as dead once it has stopped, or its heartbeat is 15 seconds old.
CREATE OR REPLACE FUNCTION reconciler.is_alive(stopped boolean, seen_at timestamptz) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN NOT stopped AND seen_at > now() - interval '15 seconds';

-- A latency that is only an upper bound, and is over the limit, may or may not be a breach.
CREATE OR REPLACE FUNCTION reconciler.is_in_doubt(is_bound boolean, latency interval, allowed interval) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN latency > allowed AND is_bound;

-- Whether a gap stayed unsent, or still does, for longer than allowed since it was found or since it was reopened.
CREATE OR REPLACE FUNCTION reconciler.is_overdue(
  detected_at timestamptz, reopened_at timestamptz, sent_at timestamptz[], closed_at timestamptz, allowed interval
) RETURNS boolean LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE
  WHEN reopened_at IS NULL THEN coalesce(sent_at[1], closed_at, now()) - detected_at > allowed
  WHEN sent_at[1] < reopened_at AND sent_at[1] - detected_at > allowed THEN true
  -- width_bucket counts the sends before the reopening.
  ELSE coalesce(sent_at[width_bucket(reopened_at, sent_at) + 1], closed_at, now()) - reopened_at > allowed
END;

-- Whether an event was really due for a gap, so that it counts as a loss or an announcement. A drill drops its event on
-- purpose, and no event was due for a replica or for a write that the bucket's rule leaves out.
CREATE OR REPLACE FUNCTION reconciler.is_owed(found_by text, dismissal text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN found_by <> 'drill' AND (dismissal IS NULL OR dismissal = 'outside_filter');

-- Stores with a new gap when its event was lost, and the maxInterval that was in force then, whatever settings its finder has.
CREATE OR REPLACE FUNCTION reconciler.judge_gap() RETURNS trigger
LANGUAGE plpgsql
AS $$
DECLARE
  earliest timestamptz := NEW.detected_at - NEW.detection_latency;
  allowed interval;
  has_no_events boolean;
BEGIN
  IF NEW.found_by = 'backfill' THEN
    NEW.backfill_covered := (NEW.written_at >= reconciler.covered_since(NEW.pipeline_id, NEW.key, NEW.kind)) IS TRUE;
  ELSIF NEW.found_by <> 'drill' AND NEW.latency_is_bound THEN
    -- Estimate when the loss happened. A write that a run finds with a time from before coverage must have appeared
    -- later than that, so the time of detection is used for it.
    NEW.happened_at := CASE
      WHEN NEW.inferred OR NEW.corrects OR NEW.found_by = 'watch' OR earliest >= reconciler.covered_since(NEW.pipeline_id, NEW.key, NEW.kind)
      THEN date_trunc('milliseconds', earliest)
      ELSE NEW.detected_at
    END;
  END IF;
  -- One query, since this runs for each gap of a flood.
  SELECT coalesce(
      (SELECT l.max_interval FROM reconciler.past_limit l
        WHERE l.pipeline_id = p.id AND l.until > coalesce(NEW.happened_at, earliest) ORDER BY l.until LIMIT 1),
      p.max_interval)
    -- A removal is inferred only at the end of a sweep, which may take half of full_every.
    + p.full_every * CASE WHEN NOT NEW.misses_layout THEN 0 WHEN NEW.inferred THEN 1.5 ELSE 1 END,
    p.feed = 'none'
  INTO allowed, has_no_events FROM reconciler.pipeline p WHERE p.id = NEW.pipeline_id;
  NEW.max_interval := coalesce(allowed, NEW.max_interval);
  NEW.is_announcement := NEW.found_by <> 'drill' AND (NEW.is_announcement OR has_no_events);
  RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER judge_gap BEFORE INSERT ON reconciler.gap FOR EACH ROW EXECUTE FUNCTION reconciler.judge_gap();

-- The parts of a span of write times that were checked too late, each judged by the max_interval in force at its time.
CREATE OR REPLACE FUNCTION reconciler.late_parts(pipeline integer, since timestamptz, until timestamptz, checked_at timestamptz)
RETURNS TABLE (starts_at timestamptz, ends_at timestamptz) LANGUAGE sql STABLE PARALLEL SAFE
AS $$
  SELECT * FROM (
    SELECT greatest(since, lag(l.until) OVER (ORDER BY l.until)) AS starts_at,
      least(late_parts.until, l.until, checked_at - l.max_interval) AS ends_at
    FROM (
      SELECT past.until, past.max_interval FROM reconciler.past_limit past WHERE past.pipeline_id = pipeline
      UNION ALL
      SELECT NULL, p.max_interval FROM reconciler.pipeline p WHERE p.id = pipeline
    ) l
  ) part WHERE part.starts_at < part.ends_at
$$;

-- Notes each former limit, and each span that was checked late, for the report.
CREATE OR REPLACE FUNCTION reconciler.keep_history() RETURNS trigger
LANGUAGE plpgsql
AS $$
BEGIN
  -- A change before the first run has ended is not kept, since the old limit may come from whichever command registered
  -- the pipeline, and not from the scheduled job.
  IF NEW.max_interval <> OLD.max_interval AND OLD.watermark IS NOT NULL THEN
    INSERT INTO reconciler.past_limit VALUES (NEW.id, clock_timestamp(), OLD.max_interval);
  END IF;
  IF NEW.watermark_by_database > coalesce(OLD.watermark_by_database, '-infinity') THEN
    INSERT INTO reconciler.late_check
    SELECT NEW.id, late.*
    -- Spans are on the store's clock. If that clock was ahead, the old watermark overstates what was checked, so it is
    -- capped by the database's time.
    FROM (SELECT NEW.watermark - NEW.watermark_by_database AS skew) clocks, reconciler.late_parts(
      NEW.id,
      greatest(
        least(OLD.watermark, OLD.watermark_by_database + skew + '5 seconds'),
        (SELECT min(c.since) FROM reconciler.coverage c WHERE c.pipeline_id = NEW.id)),
      NEW.watermark, now() + skew) late;
  END IF;
  RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER keep_history AFTER UPDATE OF max_interval, watermark_by_database ON reconciler.pipeline
FOR EACH ROW EXECUTE FUNCTION reconciler.keep_history();

-- Records the time of the first original event of each kind, which shows that something feeds the ledger.
CREATE OR REPLACE FUNCTION reconciler.note_first_events() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
  INSERT INTO reconciler.first_event
  SELECT * FROM (
    SELECT pipeline_id, kind COLLATE "default", min(event_time) FROM added WHERE NOT from_listing GROUP BY pipeline_id, kind
  ) own
  WHERE NOT EXISTS (SELECT FROM reconciler.first_event known WHERE (known.pipeline_id, known.kind) = (own.pipeline_id, own.kind));
  RETURN NULL;
END
$$;

REVOKE ALL ON FUNCTION reconciler.note_first_events FROM PUBLIC;

CREATE OR REPLACE TRIGGER note_first_events AFTER INSERT ON reconciler.ledger
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION reconciler.note_first_events();

-- Whether an event's key is plainly not URL-encoded. The TypeScript parser has the same test.
CREATE OR REPLACE FUNCTION reconciler.shows_raw_keys(source text, key text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN strpos(key, ' ') > 0 OR (source NOT IN ('', 'aws:s3') AND key ~ '%(?![0-9A-Fa-f]{2})');

-- Keeps what re-emits copy from an original event. It writes at most once an hour, and never waits for another recorder,
-- whose transaction may be long.
CREATE OR REPLACE FUNCTION reconciler.note_origin(pipeline integer, record jsonb) RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
  source text := coalesce(record ->> 'eventSource', '');
  -- Ceph's keys are known to be raw, and so are those of MinIO's live stream.
  is_raw boolean := source NOT IN ('minio:s3', 'ceph:s3') AND reconciler.shows_raw_keys(source, record #>> '{s3,object,key}');
  shared jsonb;
BEGIN
  IF EXISTS (
    SELECT FROM reconciler.event_origin
    WHERE pipeline_id = pipeline AND noted_at > now() - interval '1 hour' AND (has_raw_keys OR NOT is_raw)
  ) OR NOT pg_try_advisory_xact_lock('reconciler.event_origin'::regclass::integer, pipeline) THEN
    RETURN;
  END IF;
  SELECT coalesce(jsonb_object_agg(name, record #> path), '{}') INTO shared
  FROM (VALUES
    ('eventSource', '{eventSource}'::text[]),
    ('awsRegion', '{awsRegion}'),
    ('opaqueData', '{opaqueData}'),
    ('configurationId', '{s3,configurationId}'),
    ('bucketArn', '{s3,bucket,arn}'),
    ('bucketId', '{s3,bucket,id}'),
    ('bucketOwner', '{s3,bucket,ownerIdentity,principalId}'),
    ('deploymentId', '{responseElements,x-minio-deployment-id}'),
    ('originEndpoint', '{responseElements,x-minio-origin-endpoint}')
  ) field (name, path)
  WHERE jsonb_typeof(record #> path) = 'string' AND length(record #>> path) <= 1024;
  INSERT INTO reconciler.event_origin AS o VALUES (pipeline, shared, is_raw, now())
  ON CONFLICT (pipeline_id) DO UPDATE SET fields = shared, has_raw_keys = o.has_raw_keys OR is_raw, noted_at = now();
-- Under REPEATABLE READ, another recorder has just done the same.
EXCEPTION WHEN serialization_failure THEN
  RETURN;
END
$$;

REVOKE ALL ON FUNCTION reconciler.note_origin FROM PUBLIC;

-- Whether an original and a re-emit with the same key, version, etag and kind describe the same write. A false match
-- would make a consumer skip an event, so removals have a stricter test: deleting a delete marker repeats its version
-- id at a later time, and an inferred removal has no time of its own.
CREATE OR REPLACE FUNCTION reconciler.pairs(
  kind text, version_id text, original_sequencer text, original_time timestamptz, listed_time timestamptz
) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE
  WHEN kind = 'removed' THEN version_id <> '' AND original_time < listed_time + interval '2 seconds'
  WHEN version_id <> '' THEN true
  WHEN original_sequencer ~ '^[0-7]?[0-9A-F]{1,15}$'
  THEN reconciler.from_millis(('x' || lpad(original_sequencer, 16, '0'))::bit(64)::bigint / 1000000) = listed_time
  ELSE false
END;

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

-- Public. Records one S3 event record in the caller's transaction. False means that it is a duplicate.
CREATE OR REPLACE FUNCTION reconciler.record_delivery(pipeline text, record jsonb) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
  object jsonb := record #> '{s3,object}';
  event_name text := regexp_replace(record ->> 'eventName', '^s3:', '');
  replay_id text := coalesce(record #>> '{responseElements,x-reconciler-replay}', '');
  is_ours boolean := replay_id <> '' OR coalesce(record #>> '{responseElements,x-reconciler-gap}', '') <> '';
  kind text := CASE
    WHEN event_name ~ '^ObjectCreated:(Put|Post|Copy|CompleteMultipartUpload)$' THEN 'created'
    WHEN event_name ~ '^(ObjectRemoved:(?!NoOP)|LifecycleExpiration:|ObjectLifecycle:Expiration:(?!Abort))' THEN 'removed'
  END;
  -- A sequencer may be a whole number, and older Ceph may give no time.
  sequencer text := CASE WHEN jsonb_typeof(object -> 'sequencer') = 'number' THEN (
    SELECT trunc(n)::text FROM CAST(object -> 'sequencer' AS numeric) n WHERE n = trunc(n) AND n BETWEEN 0 AND 9007199254740991
  ) END;
  usual jsonb := CASE WHEN sequencer IS NULL THEN record ELSE jsonb_set(record, '{s3,object,sequencer}', to_jsonb(sequencer)) END;
  invalid text;
  source text := coalesce(record ->> 'eventSource', '');
  bucket text := record #>> '{s3,bucket,name}';
  -- Ceph names a bucket's tenant only in its ARN.
  full_name text := coalesce(substring(record #>> '{s3,bucket,arn}' FROM '^arn:[^:]*:s3:[^:]*:([^:]+:)'), '') || bucket;
  key text;
  event_time timestamptz;
  target reconciler.pipeline;
BEGIN
  IF record -> 'eventTime' = '"0.000000"' THEN
    usual := usual || '{"eventTime": "1970-01-01T00:00:00Z"}';
  END IF;
  invalid := reconciler.invalid_field(usual);
  SELECT * INTO target FROM reconciler.pipeline p WHERE p.name = record_delivery.pipeline;
  IF NOT FOUND THEN
    RAISE invalid_parameter_value USING MESSAGE = format(
      'no pipeline is named %s: check the name, or register it with "bucket-reconciler migrate"', pipeline);
  -- A test event, or an event about the bucket itself, is accepted and not recorded.
  ELSIF (record ->> 'Event' = 's3:TestEvent' AND NOT record ? 's3')
    OR (object -> 'key' = '""' AND jsonb_typeof(record -> 'eventName') = 'string' AND kind IS NULL) THEN
    RETURN true;
  ELSIF invalid IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = format(
      'the event record has no valid %s: pass one element of a notification''s Records, as it arrived', invalid);
  ELSIF target.bucket NOT IN (bucket, full_name) THEN
    RAISE invalid_parameter_value USING MESSAGE = format(
      'the event is of bucket %s, but pipeline %s is of bucket %s', full_name, pipeline, target.bucket);
  END IF;
  event_time := regexp_replace(usual ->> 'eventTime', '(\.\d{3})\d+', '\1');
  key := object ->> 'key';
  -- Decode the key only if it is URL-encoded. Ceph never encodes keys. MinIO's targets encode them, slashes included,
  -- but its live stream does not, so a MinIO key with a character that encoding would have escaped is left as it is.
  IF key ~ '[%+]' AND source <> 'ceph:s3' AND NOT reconciler.shows_raw_keys(source, key)
    AND coalesce(target.event_keys = 'encoded', NOT reconciler.has_raw_keys(target.id))
    AND NOT (source = 'minio:s3' AND key COLLATE "C" ~ '[^A-Za-z0-9_.~+%!''()*-]|%(?![0-9A-Fa-f]{2})') THEN
    key := reconciler.form_decode(key);
  END IF;
  IF octet_length(key) > 1024 THEN
    RAISE invalid_parameter_value USING MESSAGE = 'the key is over 1024 bytes, which no S3 key is';
  END IF;
  IF NOT is_ours THEN
    PERFORM reconciler.note_origin(target.id, record);
  END IF;
  -- Tagging and the like never enter the ledger, so they are never known to be duplicates.
  IF kind IS NULL THEN
    RETURN true;
  END IF;

  sequencer := upper(coalesce(sequencer, object ->> 'sequencer', '') COLLATE "C");
  RETURN 0 < reconciler.record_events(target.id, 'consumer', jsonb_build_array(jsonb_build_object(
    'key', key,
    'versionId', coalesce(nullif(object ->> 'versionId', 'null'), ''),
    'etag', CASE WHEN kind = 'removed' THEN ''
      ELSE regexp_replace(coalesce(object ->> 'eTag', object ->> 'etag', ''), '^(W/)?"|"$', '', 'g') END,
    'sequencer', CASE WHEN source = 'ceph:s3' THEN reconciler.from_ceph_sequencer(sequencer) ELSE sequencer END,
    'kind', kind,
    'eventTime', (extract(epoch FROM event_time) * 1000)::bigint,
    'fromListing', is_ours,
    'replayId', replay_id
  )));
END
$$;

REVOKE ALL ON FUNCTION reconciler.record_delivery FROM PUBLIC;

-- Keeps a row in the outbox for a gap as long as the gap is unfinished, whichever code changes its state.
CREATE OR REPLACE FUNCTION reconciler.sync_outbox() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off
AS $$
DECLARE
  last_sequencer text;
BEGIN
  IF NEW.state NOT IN ('open', 'sent', 'exhausted') THEN
    DELETE FROM reconciler.outbox WHERE gap_id = NEW.id RETURNING sequencer INTO last_sequencer;
    -- The message may have reached the sink, so later messages of its key must sort after it.
    NEW.sequencer := coalesce(last_sequencer, NEW.sequencer);
  ELSIF OLD.state NOT IN ('open', 'sent', 'exhausted') THEN
    INSERT INTO reconciler.outbox (pipeline_id, purpose, gap_id, state, key, version_id, kind, etag, written_at, was_current)
    VALUES (NEW.pipeline_id, CASE NEW.found_by WHEN 'backfill' THEN 'backfill' ELSE 'repair' END, NEW.id, NEW.state,
      NEW.key, NEW.version_id, NEW.kind, NEW.etag, NEW.written_at, NEW.was_current);
  ELSE
    -- A gap that is set back to open loses its backoff and its last failure.
    UPDATE reconciler.outbox SET state = NEW.state, doublings = CASE WHEN NEW.state = 'open' THEN 0 ELSE doublings END,
      failed_at = CASE WHEN NEW.state <> 'open' THEN failed_at END
    WHERE gap_id = NEW.id AND state <> NEW.state;
  END IF;
  RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER sync_outbox BEFORE UPDATE OF state ON reconciler.gap FOR EACH ROW
-- A drain that repairs gaps by sending them deletes their rows itself, all at once, which is quicker in a flood.
WHEN (NEW.state <> OLD.state AND NOT (NEW.state = 'repaired' AND NEW.sent_at <> OLD.sent_at)) EXECUTE FUNCTION reconciler.sync_outbox();

-- How many gaps may be sent before the ledger has had any original event from the store.
CREATE OR REPLACE FUNCTION reconciler.unfed_allowance() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 20;

-- Whether the promise was kept in some period. `breaches` counts the losses that were found or sent too late.
CREATE OR REPLACE FUNCTION reconciler.verdict(breaches bigint, in_doubt bigint, is_checked boolean) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN breaches > 0 THEN 'broken' WHEN in_doubt > 0 OR NOT is_checked THEN 'unproven' ELSE 'kept' END;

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

-- One row for each pipeline and day, up to the watermark or to max_interval ago, whichever is later. A query's
-- condition on `day` limits which days are read.
CREATE OR REPLACE VIEW reconciler.daily_report AS
SELECT p.name AS pipeline, day, reconciler.verdict(l.breaches + l.overdue, l.in_doubt, u.unchecked = '0') AS verdict,
  l.losses, l.repaired, l.open, l.breaches, l.in_doubt, l.detection_max, l.repair_max, u.unchecked, l.announcements, l.overdue
FROM reconciler.pipeline p
CROSS JOIN LATERAL (
  SELECT range_agg(tstzrange(s.starts_at, s.ends_at)) AS spans,
    coalesce(p.bucket_created_at, min(s.ends_at) FILTER (WHERE s.reason = 'before_coverage')) AS since,
    greatest(min(s.starts_at) FILTER (WHERE s.reason = 'past_watermark'), now() - p.max_interval) AS due
  FROM reconciler.unchecked_spans s WHERE s.pipeline = p.name
) known
-- Of a bare series Postgres expects 1,000 days, and then takes a second to compile a query that needs far less.
CROSS JOIN unnest(ARRAY(
  SELECT generate_series(date_bin('24 hours', known.since, to_timestamp(0)), known.due - '1 microsecond'::interval, '24 hours')
)) day
CROSS JOIN LATERAL (
  SELECT coalesce(sum(upper(span) - lower(span)), '0') AS unchecked
  FROM unnest(known.spans * tstzmultirange(tstzrange(day, least(day + '24 hours', known.due)))) span
) u
CROSS JOIN LATERAL (
  SELECT count(*) FILTER (WHERE NOT g.is_announcement) AS losses, count(*) FILTER (WHERE g.is_announcement) AS announcements,
    count(*) FILTER (WHERE NOT g.is_announcement AND g.state = 'repaired') AS repaired,
    count(*) FILTER (WHERE NOT g.is_announcement AND g.state IN ('open', 'sent', 'exhausted')) AS open,
    count(*) FILTER (
      WHERE reconciler.is_breach(g.found_by, g.backfill_covered, g.latency_is_bound, g.detection_latency, g.max_interval)
    ) AS breaches,
    count(*) FILTER (
      WHERE reconciler.is_overdue(g.detected_at, g.reopened_at, g.sent_at, g.closed_at, g.max_interval)
    ) AS overdue,
    count(*) FILTER (WHERE reconciler.is_in_doubt(g.latency_is_bound, g.detection_latency, g.max_interval)) AS in_doubt,
    max(g.detection_latency) FILTER (WHERE NOT g.latency_is_bound) AS detection_max,
    max(g.detection_latency + (g.closed_at - g.detected_at))
      FILTER (WHERE NOT g.latency_is_bound AND g.state = 'repaired' AND NOT g.corrects) AS repair_max
  FROM reconciler.gap g
  WHERE g.pipeline_id = p.id AND reconciler.is_owed(g.found_by, g.dismissal) AND reconciler.is_promised(g.found_by, g.backfill_covered)
    AND date_bin('1 hour', coalesce(g.happened_at, g.written_at), to_timestamp(0)) BETWEEN day AND day + '23 hours'
) l;

CREATE OR REPLACE VIEW reconciler.deliveries AS
SELECT p.name AS pipeline, p.bucket, l.key, l.etag, l.sequencer, l.version_id, l.kind, l.event_time, l.recorded_at,
  l.source
FROM reconciler.ledger l
JOIN reconciler.pipeline p ON p.id = l.pipeline_id;

-- Every hour since coverage start has a row. All steps group by hour, so a query's condition on `hour` can use the
-- index.
CREATE OR REPLACE VIEW reconciler.gap_stats AS
SELECT p.name AS pipeline, s.hour, cover.checked,
  known.zero + s.gaps AS gaps, known.zero + s.unfinished AS unfinished, known.zero + s.repaired AS repaired,
  known.zero + s.late AS late, known.zero + s.superseded AS superseded, known.zero + s.dismissed AS dismissed,
  coalesce(known.zero + s.breached, nullif(s.breached, 0)) AS breached, s.latency_p50, s.latency_p95, s.latency_p99, s.latency_max,
  coalesce(
    s.max_interval,
    (SELECT l.max_interval FROM reconciler.past_limit l WHERE l.pipeline_id = p.id AND l.until > s.hour ORDER BY l.until LIMIT 1),
    p.max_interval
  ) AS max_interval,
  known.zero + s.bound_gaps AS bound_gaps, s.bound_latency_max, s.backfill_gaps, known.zero + s.announcements AS announcements
FROM reconciler.pipeline p
CROSS JOIN LATERAL (SELECT min(c.since) AS since FROM reconciler.coverage c WHERE c.pipeline_id = p.id) start
CROSS JOIN LATERAL (
  SELECT hour,
    count(*) FILTER (WHERE scheduled) AS gaps,
    count(*) FILTER (WHERE scheduled AND state IN ('open', 'sent', 'exhausted')) AS unfinished,
    count(*) FILTER (WHERE scheduled AND state = 'repaired') AS repaired,
    count(*) FILTER (WHERE scheduled AND state = 'late') AS late,
    count(*) FILTER (WHERE scheduled AND state = 'superseded') AS superseded,
    count(*) FILTER (WHERE scheduled AND state = 'dismissed') AS dismissed,
    count(*) FILTER (WHERE breached) AS breached,
    percentile_disc(0.5) WITHIN GROUP (ORDER BY latency) FILTER (WHERE promised AND NOT bound) AS latency_p50,
    percentile_disc(0.95) WITHIN GROUP (ORDER BY latency) FILTER (WHERE promised AND NOT bound) AS latency_p95,
    percentile_disc(0.99) WITHIN GROUP (ORDER BY latency) FILTER (WHERE promised AND NOT bound) AS latency_p99,
    max(latency) FILTER (WHERE promised AND NOT bound) AS latency_max,
    min(max_interval) FILTER (WHERE promised) AS max_interval,
    count(*) FILTER (WHERE scheduled AND bound) AS bound_gaps,
    max(latency) FILTER (WHERE scheduled AND bound) AS bound_latency_max,
    count(*) FILTER (WHERE NOT scheduled AND NOT is_announcement) AS backfill_gaps,
    count(*) FILTER (WHERE is_announcement) AS announcements
  FROM (
    SELECT date_bin('1 hour', coalesce(g.happened_at, g.written_at), to_timestamp(0)) AS hour,
      reconciler.origin_of(g.found_by) = 'scheduled' AND NOT g.is_announcement AS scheduled, g.is_announcement,
      reconciler.is_promised(g.found_by, g.backfill_covered) AS promised,
      reconciler.is_breach(g.found_by, g.backfill_covered, g.latency_is_bound, g.detection_latency, g.max_interval) AS breached,
      g.state, g.detection_latency AS latency, g.latency_is_bound AS bound, g.max_interval
    FROM reconciler.gap g
    WHERE g.pipeline_id = p.id AND reconciler.is_owed(g.found_by, g.dismissal)
    UNION ALL
    SELECT hour, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL
    FROM generate_series(date_bin('1 hour', start.since, to_timestamp(0)), greatest(now(), p.watermark), '1 hour') hour
  ) counted
  GROUP BY hour
) s
CROSS JOIN LATERAL (
  SELECT CASE WHEN p.watermark IS NULL THEN 0 ELSE greatest(0,
    date_part('epoch', least(s.hour + '1 hour', p.watermark) - greatest(s.hour, start.since, p.pruned_before)) / 3600) END AS checked
) cover
-- For an hour that was not checked, or whose gaps were pruned, `zero` is null. Adding it makes the counts null and not
-- 0.
CROSS JOIN LATERAL (SELECT CASE WHEN cover.checked > 0 OR s.gaps + s.announcements > 0 THEN 0 END AS zero) known;

CREATE OR REPLACE VIEW reconciler.gaps AS
SELECT g.id, p.name AS pipeline, p.bucket, g.key, g.version_id, g.kind, g.etag, g.state, reconciler.origin_of(g.found_by) AS origin,
  coalesce(CASE WHEN g.inferred THEN g.happened_at END, g.written_at) AS written_at,
  g.detected_at, g.closed_at, g.original_seen_at, g.attempts, g.last_error, g.reason,
  g.detection_latency, g.latency_is_bound, g.max_interval,
  reconciler.is_breach(g.found_by, g.backfill_covered, g.latency_is_bound, g.detection_latency, g.max_interval)
    AND reconciler.is_owed(g.found_by, g.dismissal) AS breached,
  CASE WHEN g.found_by IN ('watch', 'backfill') THEN g.found_by ELSE 'reconcile' END AS found_by,
  (SELECT o.withheld FROM reconciler.outbox o WHERE o.gap_id = g.id) AS withheld, g.is_announcement
FROM reconciler.gap g
JOIN reconciler.pipeline p ON p.id = g.pipeline_id;

CREATE OR REPLACE VIEW reconciler.operator_actions AS
SELECT a.id, p.name AS pipeline, a.acted_at, a.actor, a.action, a.reason, a.detail
FROM reconciler.operator_action a
LEFT JOIN reconciler.pipeline p ON p.id = a.pipeline_id;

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

INSERT INTO reconciler.event_origin ("pipeline_id", "fields", "has_raw_keys", "noted_at") VALUES
  (1, '{}', false, now() - interval '1 hours'),
  (2, '{}', false, now() - interval '2 hours'),
  (3, '{}', true, now() - interval '3 hours'),
  (4, '{}', false, now() - interval '4 hours'),
  (5, '{}', false, now() - interval '5 hours'),
  (6, '{}', true, now() - interval '6 hours'),
  (7, '{}', false, now() - interval '7 hours');

INSERT INTO reconciler.failed_attempt ("id", "pipeline_id", "failed_at", "kind", "window_start", "window_end", "problem") VALUES
  (1, 1, now() - interval '1 hours', 'window', now() - interval '1 hours', now() - interval '1 hours', '{}'),
  (2, 2, now() - interval '2 hours', 'full', NULL, NULL, '{}'),
  (3, 3, now() - interval '3 hours', 'window', now() - interval '3 hours', now() - interval '3 hours', '{}'),
  (4, 4, now() - interval '4 hours', 'full', NULL, NULL, '{}'),
  (5, 5, now() - interval '5 hours', 'window', now() - interval '5 hours', now() - interval '5 hours', '{}'),
  (6, 6, now() - interval '6 hours', 'full', NULL, NULL, '{}'),
  (7, 7, now() - interval '7 hours', 'window', now() - interval '7 hours', now() - interval '7 hours', '{}');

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

INSERT INTO reconciler.gap ("pipeline_id", "key", "version_id", "kind", "etag", "written_at", "inferred", "was_current", "found_by", "state", "detected_at", "detection_latency", "latency_is_bound", "max_interval", "closed_at", "reason", "original_seen_at", "sequencer", "sent_at", "attempts", "last_error", "reopened_at", "corrects", "happened_at", "backfill_covered", "dismissal", "seen_by_watch", "is_announcement", "misses_layout") VALUES
  (1, '007', '007', 'created', '007', now() - interval '1 hours', false, false, 'scheduled', 'open', now() - interval '1 hours', '10 days', false, '10 days', now() - interval '1 hours', '007', now() - interval '1 hours', '007', ARRAY[now() - interval '1 hours'], 1, '007', now() - interval '1 hours', false, now() - interval '1 hours', false, 'replica', false, false, false),
  (2, 'a+b %20', 'a+b %20', 'removed', 'a+b %20', now() - interval '2 hours', false, false, 'watch', 'sent', now() - interval '2 hours', '20 days', false, '20 days', NULL, NULL, NULL, NULL, ARRAY[now() - interval '2 hours'], 2, NULL, NULL, false, NULL, false, NULL, false, false, false),
  (3, 'Ключ/', 'Ключ/', 'created', 'Ключ/', now() - interval '3 hours', true, true, 'backfill', 'repaired', now() - interval '3 hours', '30 days', true, '30 days', now() - interval '3 hours', 'Ключ/', now() - interval '3 hours', 'Ключ/', ARRAY[now() - interval '3 hours'], 3, 'Ключ/', now() - interval '3 hours', true, now() - interval '3 hours', true, 'outside_filter', true, true, true),
  (4, '😀', '😀', 'removed', '😀', now() - interval '4 hours', false, false, 'drill', 'late', now() - interval '4 hours', '40 days', false, '40 days', NULL, NULL, NULL, NULL, ARRAY[now() - interval '4 hours'], 4, NULL, NULL, false, NULL, false, NULL, false, false, false),
  (5, 'false', 'false', 'created', 'false', now() - interval '5 hours', false, false, 'scheduled', 'superseded', now() - interval '5 hours', '50 days', false, '50 days', now() - interval '5 hours', 'false', now() - interval '5 hours', 'false', ARRAY[now() - interval '5 hours'], 5, 'false', now() - interval '5 hours', false, now() - interval '5 hours', false, 'unannounced', false, false, false),
  (6, 'it''s', 'it''s', 'removed', 'it''s', now() - interval '6 hours', true, true, 'watch', 'exhausted', now() - interval '6 hours', '60 days', true, '60 days', NULL, NULL, NULL, NULL, ARRAY[now() - interval '6 hours'], 6, NULL, NULL, true, NULL, true, NULL, true, true, true),
  (7, 'z', 'z', 'created', 'z', now() - interval '7 hours', false, false, 'backfill', 'dismissed', now() - interval '7 hours', '70 days', false, '70 days', now() - interval '7 hours', 'z', now() - interval '7 hours', 'z', ARRAY[now() - interval '7 hours'], 7, 'z', now() - interval '7 hours', false, now() - interval '7 hours', false, 'replica', false, false, false);

INSERT INTO reconciler.gap_total ("pipeline_id", "origin", "latency_is_bound", "breached", "bucket", "gaps", "latency_seconds", "last_found_at") VALUES
  (1, '007', false, false, 1, 1, 1, now() - interval '1 hours'),
  (2, 'a+b %20', false, false, 2, 2, 2, now() - interval '2 hours'),
  (3, 'Ключ/', true, true, 3, 3, 3, now() - interval '3 hours'),
  (4, '😀', false, false, 4, 4, 4, now() - interval '4 hours'),
  (5, 'false', false, false, 5, 5, 5, now() - interval '5 hours'),
  (6, 'it''s', true, true, 6, 6, 6, now() - interval '6 hours'),
  (7, 'z', false, false, 7, 7, 7, now() - interval '7 hours');

INSERT INTO reconciler.key_range ("run_id", "number", "prefix", "after_key", "until", "done", "position", "tried_at", "listed", "checked", "before_coverage", "priority", "is_last", "problem", "is_folder", "list_calls") VALUES
  (1, 1, '007', '007', '007', false, 1, now() - interval '1 hours', 1, 1, 1, 1, false, '{}', false, 1),
  (2, 2, 'a+b %20', NULL, NULL, false, 2, NULL, 2, 2, 2, 2, false, NULL, false, 2),
  (3, 3, 'Ключ/', 'Ключ/', 'Ключ/', true, 3, now() - interval '3 hours', 3, 3, 3, 3, true, '{}', true, 3),
  (4, 4, '😀', NULL, NULL, false, 4, NULL, 4, 4, 4, 4, false, NULL, false, 4),
  (5, 5, 'false', 'false', 'false', false, 5, now() - interval '5 hours', 5, 5, 5, 5, false, '{}', false, 5),
  (6, 6, 'it''s', NULL, NULL, true, 6, NULL, 6, 6, 6, 6, true, NULL, true, 6),
  (7, 7, 'z', 'z', 'z', false, 7, now() - interval '7 hours', 7, 7, 7, 7, false, '{}', false, 7);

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

INSERT INTO reconciler.outbox ("pipeline_id", "purpose", "gap_id", "state", "run_id", "wanted_by", "queued_at", "key", "version_id", "kind", "etag", "written_at", "was_current", "message", "sequencer", "withheld", "doublings", "failed_at", "refusals", "last_error") VALUES
  (1, 'repair', 1, 'open', 1, '{1}', now() - interval '1 hours', '007', '007', 'created', '007', now() - interval '1 hours', false, '007', '007', 'ledger_unfed', 1, now() - interval '1 hours', 1, '007'),
  (2, 'backfill', NULL, 'sent', 2, '{2}', now() - interval '2 hours', 'a+b %20', 'a+b %20', NULL, 'a+b %20', now() - interval '2 hours', false, NULL, NULL, NULL, 2, NULL, 2, NULL),
  (3, 'replay', 3, 'exhausted', 3, '{3}', now() - interval '3 hours', 'Ключ/', 'Ключ/', 'created', 'Ключ/', now() - interval '3 hours', true, 'Ключ/', 'Ключ/', 'removals_undecided', 3, now() - interval '3 hours', 3, 'Ключ/'),
  (4, 'original', NULL, 'open', 4, '{4}', now() - interval '4 hours', '😀', '😀', NULL, '😀', now() - interval '4 hours', false, NULL, NULL, NULL, 4, NULL, 4, NULL),
  (5, 'repair', 5, 'sent', 5, '{5}', now() - interval '5 hours', 'false', 'false', 'created', 'false', now() - interval '5 hours', false, 'false', 'false', 'ledger_unfed', 5, now() - interval '5 hours', 5, 'false'),
  (6, 'backfill', NULL, 'exhausted', 6, '{6}', now() - interval '6 hours', 'it''s', 'it''s', NULL, 'it''s', now() - interval '6 hours', true, NULL, NULL, NULL, 6, NULL, 6, NULL),
  (7, 'replay', 7, 'open', 7, '{7}', now() - interval '7 hours', 'z', 'z', 'created', 'z', now() - interval '7 hours', false, 'z', 'z', 'removals_undecided', 7, now() - interval '7 hours', 7, 'z');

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

INSERT INTO reconciler.pipeline ("name", "bucket", "registered_at", "prefix", "suffix", "events", "confirm", "mode", "max_interval", "full_every", "minio_instance", "minio_target", "store_type", "watermark", "watermark_by_database", "checked_filter", "last_full_at", "paused_at", "pause_reason", "event_keys", "sink", "date_prefix", "undated_key", "bucket_deleted_at", "buckets_error", "pruned_before", "exclude_prefixes", "pattern", "predecessor_ids", "has_successor", "rules", "sends_unsubscribed", "filter_mismatch", "key_offset_minutes", "hold", "removals_hold", "unfed_gaps", "infers_removals", "feed", "feed_source", "pulls_feed", "shared_settings", "table_error", "query_mismatch", "deployment_ids", "deployment_checked", "bucket_created_at", "ledger_pruned_before", "imported_from") VALUES
  ('007', '007', now() - interval '1 hours', '007', '007', '{created}', '007', '007', '10 days', '10 days', '007', '007', '007', now() - interval '1 hours', now() - interval '1 hours', '{}', now() - interval '1 hours', now() - interval '1 hours', '007', 'encoded', '007', '007', '007', now() - interval '1 hours', '007', now() - interval '1 hours', '{created}', '007', '{1}', false, '{}', false, '007', 1, '{}', '{}', 1, false, 'push', '007', false, '{}', '007', '007', '{created}', false, now() - interval '1 hours', now() - interval '1 hours', now() - interval '1 hours'),
  ('a+b %20', 'a+b %20', now() - interval '2 hours', 'a+b %20', 'a+b %20', '{created}', 'a+b %20', 'a+b %20', '20 days', '20 days', 'a+b %20', 'a+b %20', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{created}', NULL, '{2}', false, NULL, false, NULL, NULL, NULL, NULL, 2, false, 'sink', NULL, false, NULL, NULL, NULL, '{created}', false, NULL, NULL, NULL),
  ('Ключ/', 'Ключ/', now() - interval '3 hours', 'Ключ/', 'Ключ/', '{created}', 'Ключ/', 'Ключ/', '30 days', '30 days', 'Ключ/', 'Ключ/', 'Ключ/', now() - interval '3 hours', now() - interval '3 hours', '{}', now() - interval '3 hours', now() - interval '3 hours', 'Ключ/', 'encoded', 'Ключ/', 'Ключ/', 'Ключ/', now() - interval '3 hours', 'Ключ/', now() - interval '3 hours', '{created}', 'Ключ/', '{3}', true, '{}', true, 'Ключ/', 3, '{}', '{}', 3, true, 'queue', 'Ключ/', true, '{}', 'Ключ/', 'Ключ/', '{created}', true, now() - interval '3 hours', now() - interval '3 hours', now() - interval '3 hours'),
  ('😀', '😀', now() - interval '4 hours', '😀', '😀', '{created}', '😀', '😀', '40 days', '40 days', '😀', '😀', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{created}', NULL, '{4}', false, NULL, false, NULL, NULL, NULL, NULL, 4, false, 'table', NULL, false, NULL, NULL, NULL, '{created}', false, NULL, NULL, NULL),
  ('false', 'false', now() - interval '5 hours', 'false', 'false', '{created}', 'false', 'false', '50 days', '50 days', 'false', 'false', 'false', now() - interval '5 hours', now() - interval '5 hours', '{}', now() - interval '5 hours', now() - interval '5 hours', 'false', 'encoded', 'false', 'false', 'false', now() - interval '5 hours', 'false', now() - interval '5 hours', '{created}', 'false', '{5}', false, '{}', false, 'false', 5, '{}', '{}', 5, false, 'none', 'false', false, '{}', 'false', 'false', '{created}', false, now() - interval '5 hours', now() - interval '5 hours', now() - interval '5 hours'),
  ('it''s', 'it''s', now() - interval '6 hours', 'it''s', 'it''s', '{created}', 'it''s', 'it''s', '60 days', '60 days', 'it''s', 'it''s', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{created}', NULL, '{6}', true, NULL, true, NULL, NULL, NULL, NULL, 6, true, 'push', NULL, true, NULL, NULL, NULL, '{created}', true, NULL, NULL, NULL),
  ('z', 'z', now() - interval '7 hours', 'z', 'z', '{created}', 'z', 'z', '70 days', '70 days', 'z', 'z', 'z', now() - interval '7 hours', now() - interval '7 hours', '{}', now() - interval '7 hours', now() - interval '7 hours', 'z', 'encoded', 'z', 'z', 'z', now() - interval '7 hours', 'z', now() - interval '7 hours', '{created}', 'z', '{7}', false, '{}', false, 'z', 7, '{}', '{}', 7, false, 'sink', 'z', false, '{}', 'z', 'z', '{created}', false, now() - interval '7 hours', now() - interval '7 hours', now() - interval '7 hours');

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

INSERT INTO reconciler.rule_reading ("pipeline_id", "rules", "first_seen", "last_seen", "read_at") VALUES
  (1, '{}', now() - interval '1 hours', now() - interval '1 hours', now() - interval '1 hours'),
  (2, '{}', now() - interval '2 hours', now() - interval '2 hours', now() - interval '2 hours'),
  (3, '{}', now() - interval '3 hours', now() - interval '3 hours', now() - interval '3 hours'),
  (4, '{}', now() - interval '4 hours', now() - interval '4 hours', now() - interval '4 hours'),
  (5, '{}', now() - interval '5 hours', now() - interval '5 hours', now() - interval '5 hours'),
  (6, '{}', now() - interval '6 hours', now() - interval '6 hours', now() - interval '6 hours'),
  (7, '{}', now() - interval '7 hours', now() - interval '7 hours', now() - interval '7 hours');

INSERT INTO reconciler.run ("pipeline_id", "kind", "state", "window_start", "window_end", "plan", "window_checked", "started_at", "finished_at", "listed", "checked", "before_coverage", "gaps", "removals", "sent", "worst_latency", "given_up", "problem", "interrupted_at", "list_calls") VALUES
  (1, 'window', 'running', now() - interval '1 hours', now() - interval '1 hours', '{}', false, now() - interval '1 hours', now() - interval '1 hours', 1, 1, 1, 1, 1, 1, '10 days', 1, '{}', now() - interval '1 hours', 1),
  (2, 'full', 'sending', NULL, NULL, '{}', false, now() - interval '2 hours', NULL, 2, 2, 2, 2, 2, 2, NULL, 2, NULL, NULL, 2),
  (3, 'backfill', 'succeeded', now() - interval '3 hours', now() - interval '3 hours', '{}', true, now() - interval '3 hours', now() - interval '3 hours', 3, 3, 3, 3, 3, 3, '30 days', 3, '{}', now() - interval '3 hours', 3),
  (4, 'window', 'failed', NULL, NULL, '{}', false, now() - interval '4 hours', NULL, 4, 4, 4, 4, 4, 4, NULL, 4, NULL, NULL, 4),
  (5, 'full', 'cancelled', now() - interval '5 hours', now() - interval '5 hours', '{}', false, now() - interval '5 hours', now() - interval '5 hours', 5, 5, 5, 5, 5, 5, '50 days', 5, '{}', now() - interval '5 hours', 5),
  (6, 'backfill', 'running', NULL, NULL, '{}', true, now() - interval '6 hours', NULL, 6, 6, 6, 6, 6, 6, NULL, 6, NULL, NULL, 6),
  (7, 'window', 'sending', now() - interval '7 hours', now() - interval '7 hours', '{}', false, now() - interval '7 hours', now() - interval '7 hours', 7, 7, 7, 7, 7, 7, '70 days', 7, '{}', now() - interval '7 hours', 7);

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

INSERT INTO reconciler.young_write ("pipeline_id", "key", "written_at", "seen_at") VALUES
  (1, '007', now() - interval '1 hours', now() - interval '1 hours'),
  (2, 'a+b %20', now() - interval '2 hours', now() - interval '2 hours'),
  (3, 'Ключ/', now() - interval '3 hours', now() - interval '3 hours'),
  (4, '😀', now() - interval '4 hours', now() - interval '4 hours'),
  (5, 'false', now() - interval '5 hours', now() - interval '5 hours'),
  (6, 'it''s', now() - interval '6 hours', now() - interval '6 hours'),
  (7, 'z', now() - interval '7 hours', now() - interval '7 hours');
