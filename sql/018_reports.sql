-- What reports need to know of a pipeline's past.

ALTER TABLE reconciler.pipeline
  -- For a pattern's member whose bucket was made while the pattern was in force. Before this, nothing could be lost.
  ADD COLUMN bucket_created_at timestamptz,
  -- Events that were recorded before this may have been deleted.
  ADD COLUMN ledger_pruned_before timestamptz,
  -- The time of the oldest event that `record` has read from a file.
  ADD COLUMN imported_from timestamptz;

-- Earlier releases noted only how far back gaps were kept. By default they keep ledger rows for 370 days less.
UPDATE reconciler.pipeline SET ledger_pruned_before = least(now(), pruned_before + interval '370 days') WHERE pruned_before IS NOT NULL;
