-- How far `record --stream` has read.
CREATE TABLE reconciler.stream_reader (
  id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  stream text NOT NULL,
  -- Sorted. A reader skips the records of all other pipelines, so its checkpoints hold only for these.
  pipelines text[] NOT NULL,
  -- Tells a stream from an earlier one of the same name.
  incarnation text NOT NULL,
  -- Null when the service does not give it.
  retention interval,
  -- When the shards were last listed: one that appears later has no older record.
  described_at timestamptz NOT NULL DEFAULT now(),
  -- Records older than this were there before the reader, or their expiry has been reported.
  answerable_from timestamptz NOT NULL DEFAULT now(),
  -- When the reader last found that records may have expired unread.
  expired_at timestamptz,
  UNIQUE (stream, pipelines)
);

CREATE TABLE reconciler.stream_checkpoint (
  reader_id integer NOT NULL REFERENCES reconciler.stream_reader ON DELETE CASCADE,
  shard_id text NOT NULL,
  -- Of the last record that was committed; null before the first.
  sequence_number text,
  -- Every record that arrived before this has been read.
  read_until timestamptz NOT NULL,
  -- The shard is closed and was read to its end.
  finished boolean NOT NULL DEFAULT false,
  PRIMARY KEY (reader_id, shard_id)
);
