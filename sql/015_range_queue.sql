-- A turn that failed before it had a run, or that left its run unfinished. The view `runs` shows it as a failed run.
CREATE TABLE reconciler.failed_attempt (
  -- From the sequence of the table `run`.
  id bigint PRIMARY KEY,
  pipeline_id integer NOT NULL REFERENCES reconciler.pipeline ON DELETE CASCADE,
  failed_at timestamptz NOT NULL DEFAULT now(),
  -- Those of the run, if there was one.
  kind text NOT NULL DEFAULT 'window' CHECK (kind IN ('window', 'full')),
  window_start timestamptz,
  window_end timestamptz,
  -- A problem is a code with its parameters. Its field `text` says the same in words, for the views.
  problem jsonb NOT NULL
);
CREATE INDEX failed_attempt_latest ON reconciler.failed_attempt (pipeline_id, failed_at);

WITH attempts AS (
  DELETE FROM reconciler.run
  WHERE state = 'failed' AND kind <> 'backfill' AND NOT plan ? 'filter' AND error IS NOT NULL AND finished_at = started_at
  RETURNING *
)
INSERT INTO reconciler.failed_attempt
SELECT id, pipeline_id, started_at, kind, window_start, window_end, jsonb_build_object('code', 'error', 'text', error) FROM attempts;

ALTER TABLE reconciler.run
  -- Why it failed, or was cancelled.
  ADD COLUMN problem jsonb,
  -- When it was last left unfinished, with no process at work on it. What it had found by then may be sent, and its window counts as old.
  ADD COLUMN interrupted_at timestamptz;
UPDATE reconciler.run SET problem = jsonb_build_object('code', 'error', 'text', error) WHERE error IS NOT NULL;
UPDATE reconciler.run SET interrupted_at = now() WHERE state = 'running';

ALTER TABLE reconciler.key_range
  -- The lowest is taken first: 0 for a run that checks recent writes and for a backfill, and 1 for a sweep.
  ADD COLUMN priority smallint NOT NULL DEFAULT 0,
  -- A scheduled run's last range can be taken once the others are done. It covers the keys that they did not list.
  ADD COLUMN is_last boolean NOT NULL DEFAULT false,
  -- Why it made no progress. Its next page clears this.
  ADD COLUMN problem jsonb;
UPDATE reconciler.key_range SET problem = jsonb_build_object('code', 'error', 'text', error) WHERE error IS NOT NULL;
INSERT INTO reconciler.key_range (run_id, number, prefix, after_key, is_last)
SELECT id, 0, '', removals_after, true FROM reconciler.run WHERE state = 'running' AND kind <> 'backfill';
UPDATE reconciler.key_range SET priority = 1 WHERE run_id IN (SELECT id FROM reconciler.run WHERE state = 'running' AND plan ? 'sweep');

ALTER TABLE reconciler.key_range DROP COLUMN error;
ALTER TABLE reconciler.run DROP COLUMN error, DROP COLUMN turn_began_at, DROP COLUMN removals_after;

-- No process leads a run any more, and none of an earlier release can go on with its work.
DELETE FROM reconciler.lease WHERE name LIKE 'run %' OR name LIKE 'lead %';
