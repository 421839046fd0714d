-- A relay, a standing reader or a `watch`, for a day after its last heartbeat.
CREATE TABLE reconciler.process (
  id text PRIMARY KEY,
  role text NOT NULL CHECK (role IN ('relay', 'reader', 'watch')),
  seen_at timestamptz NOT NULL,
  stopped boolean NOT NULL
);

-- What a process does for one pipeline, or for the buckets that a pattern is yet to get.
CREATE TABLE reconciler.process_pipeline (
  pipeline text NOT NULL,
  process_id text NOT NULL REFERENCES reconciler.process ON DELETE CASCADE,
  -- Named as `pipeline.sink` is. Empty for none.
  sink text NOT NULL,
  -- Those of `pipeline.shared_settings` that matter to it.
  settings jsonb NOT NULL,
  -- What it reads as the feed, if anything.
  source text,
  -- Why `watch` is not connected to the store, or an empty string.
  problem text,
  PRIMARY KEY (pipeline, process_id)
);
CREATE INDEX process_pipeline_process ON reconciler.process_pipeline (process_id);

INSERT INTO reconciler.process
SELECT id, 'relay', seen_at, stopped FROM reconciler.relay UNION ALL SELECT 'watch ' || id, 'watch', seen_at, false FROM reconciler.watcher;
INSERT INTO reconciler.process_pipeline
SELECT key, id, value, '{}'::jsonb, NULL, NULL FROM reconciler.relay, jsonb_each_text(sinks)
UNION ALL SELECT key, 'watch ' || id, '', '{}', NULL, value FROM reconciler.watcher, jsonb_each_text(problems);
DROP TABLE reconciler.relay, reconciler.watcher;

ALTER TABLE reconciler.pipeline
  -- What the setting `feed` names.
  ADD COLUMN feed_source text,
  -- Turns read that source themselves, so it needs no standing reader.
  ADD COLUMN pulls_feed boolean NOT NULL DEFAULT false,
  -- The job's settings that other processes must agree with. Null until a turn has stored them.
  ADD COLUMN shared_settings jsonb,
  -- Why the last turn could not ask the application's table, and why its rows are not this bucket's objects.
  ADD COLUMN table_error text,
  ADD COLUMN query_mismatch text,
  -- The MinIO deployments whose events of this bucket its feed has had.
  ADD COLUMN deployment_ids text[] NOT NULL DEFAULT '{}',
  -- One of those events has matched a listed object, or an operator was asked.
  ADD COLUMN deployment_checked boolean NOT NULL DEFAULT false;

-- A row for each source that feeds a pipeline. `reader` is null until one has taken it up.
ALTER TABLE reconciler.feed RENAME sink TO source;
ALTER TABLE reconciler.feed
  DROP CONSTRAINT feed_pkey,
  ADD PRIMARY KEY (pipeline_id, source),
  ALTER reader DROP NOT NULL,
  DROP COLUMN seen_at,
  -- The source is the pipeline's own sink, and so changes with it.
  ADD COLUMN of_sink boolean NOT NULL DEFAULT true,
  -- The pattern that the reader follows. Its new members are fed alike.
  ADD COLUMN pattern text;

ALTER TABLE reconciler.stream_reader ADD COLUMN reader text UNIQUE;
UPDATE reconciler.stream_reader SET reader = left(gen_random_uuid()::text, 13);
INSERT INTO reconciler.feed (pipeline_id, source, reader, read_until, of_sink)
SELECT p.id, 'stream ' || r.stream, r.reader, least(r.described_at, (
    SELECT min(read_until) FROM reconciler.stream_checkpoint WHERE reader_id = r.id AND NOT finished
  )), p.sink IS NOT DISTINCT FROM 'stream ' || r.stream
FROM reconciler.stream_reader r
JOIN reconciler.pipeline p ON EXISTS (SELECT FROM unnest(r.pipelines) entry WHERE p.name LIKE replace(replace(entry, '_', '\_'), '*', '%'))
ON CONFLICT DO NOTHING;
ALTER TABLE reconciler.stream_reader ALTER reader SET NOT NULL, DROP COLUMN stream, DROP COLUMN pipelines;

-- In milliseconds since 1970, on the database's clock.
ALTER TYPE reconciler.event RENAME ATTRIBUTE "sentMsAgo" TO "sentAfter";
