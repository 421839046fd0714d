-- Runs that list only where a period's keys are, and sweeps that are paced.

ALTER TABLE reconciler.key_range
  -- The prefix is a folder of the layout, in which only the keys of the run's period are listed.
  ADD COLUMN is_folder boolean NOT NULL DEFAULT false,
  ADD COLUMN list_calls bigint NOT NULL DEFAULT 0;
-- A run's next range. A run may have tens of thousands.
CREATE INDEX key_range_next ON reconciler.key_range (run_id, (problem IS NOT NULL), tried_at NULLS FIRST, number) WHERE NOT done;

ALTER TABLE reconciler.run ADD COLUMN list_calls bigint NOT NULL DEFAULT 0;

ALTER TABLE reconciler.gap
  -- The time in its key is not that of the write, so only a sweep could find it. Its limit includes full_every.
  ADD COLUMN misses_layout boolean NOT NULL DEFAULT false;
