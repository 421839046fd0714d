-- Tables are private, and have singular names. Views, and the function record_delivery, are the public surface.
-- Keys sort by bytes, as stores list them. Absent parts of an identity are empty, since NULLs are never equal.

CREATE TABLE reconciler.pipeline (
  id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  name text NOT NULL UNIQUE,
  bucket text NOT NULL,
  registered_at timestamptz NOT NULL DEFAULT now(),
  -- As last configured, for readers that have no configuration.
  prefix text NOT NULL,
  suffix text NOT NULL,
  events text[] NOT NULL,
  confirm text NOT NULL,
  mode text NOT NULL,
  max_interval interval NOT NULL,
  full_every interval NOT NULL,
  minio_instance text NOT NULL DEFAULT '',
  minio_target text NOT NULL DEFAULT '',
  -- Learned from the store; it decides how sequencers are read.
  store_type text,
  -- The end of the last window that was checked completely, on the store's clock.
  watermark timestamptz,
  -- The same moment on the database's clock, so that a store whose clock runs ahead cannot look fresh.
  watermark_by_database timestamptz,
  -- The filter of that run. Any other filter needs a full run first.
  checked_filter jsonb,
  last_full_at timestamptz,
  paused_at timestamptz,
  pause_reason text,
  -- Paused by a brake, and not by a person.
  held boolean NOT NULL DEFAULT false
);

-- Every filter that a pipeline has had. A key is covered from the earliest one that took it in.
CREATE TABLE reconciler.coverage (
  pipeline_id integer NOT NULL REFERENCES reconciler.pipeline ON DELETE CASCADE,
  prefix text NOT NULL,
  suffix text NOT NULL,
  kind text NOT NULL CHECK (kind IN ('created', 'removed')),
  since timestamptz NOT NULL DEFAULT date_trunc('milliseconds', now()),
  -- False until the first contact with the store has corrected `since` for the skew between the two clocks.
  on_store_clock boolean NOT NULL DEFAULT false,
  -- What is older than `since` was adopted, so full runs have no lower bound.
  baselined boolean NOT NULL DEFAULT false,
  PRIMARY KEY (pipeline_id, prefix, suffix, kind)
);

-- Delivered events. There is no foreign key, whose check would lock the pipeline's row on every insert.
CREATE TABLE reconciler.ledger (
  event_time timestamptz NOT NULL,
  recorded_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  pipeline_id integer NOT NULL,
  -- A re-emit, a replay or an adoption: its event time is exactly one write's listed time.
  from_listing boolean NOT NULL,
  key text COLLATE "C" NOT NULL,
  version_id text COLLATE "C" NOT NULL,
  etag text COLLATE "C" NOT NULL,
  sequencer text COLLATE "C" NOT NULL,
  kind text COLLATE "C" NOT NULL CHECK (kind IN ('created', 'removed')),
  source text NOT NULL CHECK (source IN ('sink', 'consumer', 'import', 'adopted', 'assumed')),
  replay_id text NOT NULL DEFAULT '',
  PRIMARY KEY (pipeline_id, key, version_id, etag, sequencer, kind)
);
-- Time comes first, so that a planner without statistics cannot mistake this index for a way to find a key.
CREATE INDEX ledger_recorded ON reconciler.ledger (recorded_at, pipeline_id);

CREATE TABLE reconciler.run (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  pipeline_id integer NOT NULL REFERENCES reconciler.pipeline ON DELETE CASCADE,
  kind text NOT NULL CHECK (kind IN ('window', 'full', 'backfill')),
  state text NOT NULL CHECK (state IN ('running', 'sending', 'succeeded', 'failed', 'cancelled')),
  -- A null start is no lower bound. Both are null when the run failed before it had a window.
  window_start timestamptz,
  window_end timestamptz,
  -- All else that a resumed or shared run must keep.
  plan jsonb NOT NULL DEFAULT '{}',
  window_checked boolean NOT NULL DEFAULT false,
  started_at timestamptz NOT NULL DEFAULT now(),
  finished_at timestamptz,
  listed bigint NOT NULL DEFAULT 0,
  checked bigint NOT NULL DEFAULT 0,
  before_coverage bigint NOT NULL DEFAULT 0,
  gaps bigint NOT NULL DEFAULT 0,
  removals bigint NOT NULL DEFAULT 0,
  sent bigint NOT NULL DEFAULT 0,
  worst_latency interval,
  error text
);
CREATE UNIQUE INDEX run_one_scheduled ON reconciler.run (pipeline_id) WHERE state = 'running' AND kind <> 'backfill';
CREATE INDEX run_started ON reconciler.run (pipeline_id, started_at);

-- The keys under `prefix` in (after, until] that a run has yet to list. `after` advances with each page.
CREATE TABLE reconciler.key_range (
  run_id bigint NOT NULL REFERENCES reconciler.run ON DELETE CASCADE,
  number integer NOT NULL,
  prefix text COLLATE "C" NOT NULL,
  after text COLLATE "C",
  until text COLLATE "C",
  done boolean NOT NULL DEFAULT false,
  PRIMARY KEY (run_id, number)
);

-- Where the last listing found keys, so that the next can be split evenly. Only a hint: any rows, or none, are safe.
-- A row describes the keys after the row before it, up to its own.
CREATE TABLE reconciler.split_point (
  pipeline_id integer NOT NULL REFERENCES reconciler.pipeline ON DELETE CASCADE,
  key text COLLATE "C" NOT NULL,
  writes bigint NOT NULL,
  -- The deepest folder that holds them all, and how many of its entries they are.
  folder text NOT NULL,
  entries bigint NOT NULL,
  PRIMARY KEY (pipeline_id, key)
);

-- A write that no ledger event covers. It is also the outbox: the message is committed before it is sent.
CREATE TABLE reconciler.gap (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  pipeline_id integer NOT NULL,
  -- The run that answers for it. It may have been pruned.
  run_id bigint,
  key text COLLATE "C" NOT NULL,
  version_id text COLLATE "C" NOT NULL,
  kind text NOT NULL CHECK (kind IN ('created', 'removed')),
  -- An inferred removal has the etag and time of the creation that it ends.
  etag text COLLATE "C" NOT NULL,
  written_at timestamptz NOT NULL,
  inferred boolean NOT NULL DEFAULT false,
  was_current boolean NOT NULL DEFAULT true,
  origin text NOT NULL CHECK (origin IN ('scheduled', 'backfill', 'drill')),
  state text NOT NULL DEFAULT 'open'
    CHECK (state IN ('open', 'sent', 'repaired', 'late', 'superseded', 'exhausted', 'dismissed')),
  detected_at timestamptz NOT NULL DEFAULT now(),
  detection_latency interval NOT NULL,
  latency_is_bound boolean NOT NULL,
  max_interval interval NOT NULL,
  closed_at timestamptz,
  -- It was closed unsent, and then a run found it again.
  reopened boolean NOT NULL DEFAULT false,
  -- Why it was dismissed.
  reason text,
  original_seen_at timestamptz,
  message text,
  sequencer text COLLATE "C",
  -- Each time the sink accepted it. Sends during an outage of the consumer use up no attempt.
  sent_at timestamptz[] NOT NULL DEFAULT '{}',
  attempts integer NOT NULL DEFAULT 0,
  -- How often the wait for the consumer's record has doubled.
  doublings smallint NOT NULL DEFAULT 0,
  last_error text,
  UNIQUE (pipeline_id, key, version_id, kind, etag, written_at)
);
CREATE INDEX gap_unfinished ON reconciler.gap (pipeline_id, state, written_at, id)
  WHERE state IN ('open', 'sent', 'exhausted');

-- Keys seen live in an unversioned bucket whose removals are reconciled.
CREATE TABLE reconciler.live_key (
  pipeline_id integer NOT NULL,
  key text COLLATE "C" NOT NULL,
  -- As last listed; null when only the ledger has seen the key.
  etag text,
  written_at timestamptz,
  -- A completely listed span lacked it.
  unlisted boolean NOT NULL DEFAULT false,
  -- It was still there at this time, which bounds the latency of its removal.
  live_at timestamptz,
  -- When HEAD first found it absent.
  absent_since timestamptz,
  PRIMARY KEY (pipeline_id, key)
);
CREATE INDEX live_key_unlisted ON reconciler.live_key (pipeline_id, key) WHERE unlisted;

-- Long work is guarded by a row on database time. A fence is never reused, so a former holder's commits fail.
CREATE TABLE reconciler.lease (
  name text PRIMARY KEY,
  fence bigint GENERATED BY DEFAULT AS IDENTITY,
  expires_at timestamptz NOT NULL
);

-- Messages that were set aside so that they hold up nothing behind them.
CREATE TABLE reconciler.quarantined_message (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  received_at timestamptz NOT NULL DEFAULT now(),
  -- What a retry must do: forward it to the sink, or only record it.
  purpose text NOT NULL CHECK (purpose IN ('forward', 'record')),
  -- The pipeline that the sender named, if any.
  pipeline text,
  reason text NOT NULL,
  body bytea NOT NULL
);

CREATE TABLE reconciler.operator_action (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  pipeline_id integer REFERENCES reconciler.pipeline ON DELETE CASCADE,
  acted_at timestamptz NOT NULL DEFAULT now(),
  actor text NOT NULL,
  action text NOT NULL,
  reason text,
  detail jsonb NOT NULL DEFAULT '{}'
);
