-- All that is still to be sent. A row goes when its gap closes, or else when its message has been sent.
-- There is no foreign key, whose check would lock a gap's or a pipeline's row on every insert.
CREATE TABLE reconciler.outbox (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  pipeline_id integer NOT NULL,
  -- The re-emit of a gap, of a backfill's gap, or of a forced backfill's write. Or the store's own event, which the relay has
  -- answered for while the sink was failing.
  purpose text NOT NULL CHECK (purpose IN ('repair', 'backfill', 'replay', 'original')),
  -- Each unfinished gap has one row here, with the same state. The trigger `sync_outbox` keeps that so.
  gap_id bigint UNIQUE,
  state text NOT NULL DEFAULT 'open' CHECK (state IN ('open', 'sent', 'exhausted')),
  -- The run or backfill that queued it, or 0 for none. That run may have been pruned.
  run_id bigint NOT NULL DEFAULT 0,
  -- Other backfills that found it open, and so send it too.
  wanted_by bigint[] NOT NULL DEFAULT '{}',
  queued_at timestamptz NOT NULL DEFAULT now(),
  key text COLLATE "C" NOT NULL,
  version_id text COLLATE "C" NOT NULL,
  -- Null for an original that neither creates nor removes, such as that of tagging.
  kind text CHECK (kind IN ('created', 'removed')),
  etag text COLLATE "C" NOT NULL,
  -- Of an original, when it was stored.
  written_at timestamptz NOT NULL,
  -- Whether the write was its key's newest. Of an original removal, whether it left the key without an object.
  was_current boolean NOT NULL,
  -- Committed before the first send, so that every attempt is the same. It holds the object's metadata.
  message text,
  sequencer text COLLATE "C",
  -- Why it waits for an operator.
  withheld text CHECK (withheld IN ('ledger_unfed', 'target_ambiguous', 'removals_undecided', 'replicas_undecided')),
  -- How often the wait for the consumer's record has doubled.
  doublings smallint NOT NULL DEFAULT 0,
  -- When it last could not be verified or sent. It is then at the back of the line.
  failed_at timestamptz,
  -- Of an original. A gap keeps its own attempts and error, since they outlast this row.
  refusals integer NOT NULL DEFAULT 0,
  last_error text
);

INSERT INTO reconciler.outbox (pipeline_id, purpose, gap_id, state, run_id, wanted_by, queued_at, key, version_id, kind, etag,
  written_at, was_current, message, sequencer, doublings, failed_at, withheld)
SELECT g.pipeline_id, CASE g.origin WHEN 'backfill' THEN 'backfill' ELSE 'repair' END, g.id, g.state, coalesce(g.run_id, 0),
  g.wanted_by, coalesce(g.reopened_at, g.detected_at), g.key, g.version_id, g.kind, g.etag, g.written_at, g.was_current,
  -- AWS's own events have no metadata, so such a message is rendered again without it.
  CASE WHEN g.message NOT LIKE '%"eventSource":"aws:s3"%"userMetadata"%' THEN g.message END,
  g.sequencer, g.doublings, g.failed_at,
  CASE WHEN g.state = 'open' AND g.origin = 'scheduled' AND p.unfed_gaps > 20 THEN 'ledger_unfed' END
FROM reconciler.gap g JOIN reconciler.pipeline p ON p.id = g.pipeline_id
WHERE g.state IN ('open', 'sent', 'exhausted') ORDER BY g.id;

INSERT INTO reconciler.outbox (pipeline_id, purpose, run_id, key, version_id, kind, etag, written_at, was_current, failed_at)
SELECT r.pipeline_id, 'replay', r.id, w.key, w.version_id, w.kind, w.etag, w.written_at, w.was_current, w.failed_at
FROM reconciler.replay w JOIN reconciler.run r ON r.id = w.run_id ORDER BY w.id;
DROP TABLE reconciler.replay;

-- In the order of sending: a run's keys are adjacent in the store, and a key's writes go oldest first.
CREATE INDEX outbox_due ON reconciler.outbox (pipeline_id, state, purpose, run_id, key, written_at, id);
CREATE INDEX outbox_failed ON reconciler.outbox (pipeline_id, failed_at, written_at, id) WHERE failed_at IS NOT NULL;
CREATE INDEX outbox_failed_key ON reconciler.outbox (key, written_at) WHERE failed_at IS NOT NULL;
CREATE INDEX outbox_withheld ON reconciler.outbox (pipeline_id, withheld) WHERE withheld IS NOT NULL;
CREATE INDEX outbox_original ON reconciler.outbox (pipeline_id, id) WHERE purpose = 'original';

-- A gap's sequencer now tells that a message which was given up may have reached the sink.
UPDATE reconciler.gap SET sequencer = NULL WHERE state IN ('superseded', 'dismissed') AND message IS NULL AND sequencer IS NOT NULL;

DROP INDEX reconciler.gap_unfinished, reconciler.gap_failed;
DROP FUNCTION reconciler.is_breach, reconciler.is_promised;

-- `scheduled` is a scheduled run, and `drill` is such a run finding a drill's canary.
ALTER TABLE reconciler.gap RENAME origin TO found_by;
-- The rows that are there meet the narrower check, so they need not be read.
ALTER TABLE reconciler.gap DROP CONSTRAINT gap_origin_check,
  ADD CONSTRAINT gap_found_by_check CHECK (found_by IN ('scheduled', 'watch', 'backfill', 'drill')) NOT VALID;
UPDATE reconciler.gap SET found_by = 'watch', seen_by_watch = true WHERE heard AND found_by = 'scheduled';
ALTER TABLE reconciler.gap
  DROP COLUMN heard, DROP COLUMN run_id, DROP COLUMN wanted_by, DROP COLUMN message, DROP COLUMN doublings, DROP COLUMN failed_at;
ALTER TABLE reconciler.pipeline DROP COLUMN heard_since, DROP COLUMN heard_gaps, DROP COLUMN heard_removals;

CREATE INDEX gap_unfinished ON reconciler.gap (pipeline_id, state, id) WHERE state IN ('open', 'sent', 'exhausted');
-- For the brakes, which count what `watch` has found lately.
CREATE INDEX gap_by_watch ON reconciler.gap (pipeline_id, inferred, detected_at) WHERE found_by = 'watch';
-- It holds all that gap_stats and a report read. No look-up of a key meets its condition, so a planner without statistics
-- cannot mistake it for a way to find one.
CREATE INDEX gap_by_hour ON reconciler.gap (pipeline_id, date_bin('1 hour', coalesce(happened_at, written_at), to_timestamp(0)))
  INCLUDE (happened_at, written_at, detected_at, closed_at, detection_latency, max_interval, latency_is_bound, found_by,
    backfill_covered, state, corrects, is_announcement)
  -- As the function is_owed has it.
  WHERE found_by <> 'drill' AND (dismissal IS NULL OR dismissal = 'outside_filter');
