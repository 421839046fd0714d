-- When the ledger had the store's own event of each kind for the first time. It has no key, so that no writer waits for
-- another's open transaction; the earliest row counts.
-- Writers may be waiting for this migration, so it reads only one event of each pipeline, and the newest 100,000 of all.
-- A kind that this misses counts from its next event.
CREATE TABLE reconciler.first_event AS
SELECT pipeline_id, kind COLLATE "default", min(event_time) AS event_time FROM (
  SELECT own.* FROM reconciler.pipeline p CROSS JOIN LATERAL (
    SELECT * FROM reconciler.ledger WHERE pipeline_id = p.id AND NOT from_listing ORDER BY key LIMIT 1
  ) own
  UNION ALL
  (SELECT * FROM reconciler.ledger ORDER BY recorded_at DESC LIMIT 100000)
) sample
WHERE NOT from_listing GROUP BY pipeline_id, kind;
ALTER TABLE reconciler.first_event
  ALTER pipeline_id SET NOT NULL, ALTER kind SET NOT NULL, ALTER event_time SET NOT NULL,
  ADD CHECK (kind IN ('created', 'removed'));
CREATE INDEX first_event_kind ON reconciler.first_event (pipeline_id, kind);

-- All at once, so that nothing that waits for this holds what it needs later.
LOCK reconciler.pipeline, reconciler.coverage, reconciler.pattern, reconciler.gap, reconciler.ledger, reconciler.run;

-- The rows that are there meet the narrower check, so they need not be read.
ALTER TABLE reconciler.ledger DROP CONSTRAINT ledger_source_check,
  ADD CONSTRAINT ledger_source_check CHECK (source IN ('sink', 'consumer', 'import', 'table', 'adopted', 'assumed')) NOT VALID;

-- Each set of notification rules that a pipeline's bucket was seen to have, for all of its targets.
CREATE TABLE reconciler.rule_reading (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  pipeline_id integer NOT NULL REFERENCES reconciler.pipeline ON DELETE CASCADE,
  rules jsonb NOT NULL,
  -- On the store's clock.
  first_seen timestamptz NOT NULL,
  last_seen timestamptz NOT NULL,
  -- `last_seen` on the database's clock, which orders the readings of several processes.
  read_at timestamptz NOT NULL
);
CREATE INDEX rule_reading_pipeline ON reconciler.rule_reading (pipeline_id, id);

-- What the first listing of a span of keys found there that is older than coverage, and not in the ledger.
CREATE TABLE reconciler.preexisting (
  pipeline_id integer NOT NULL REFERENCES reconciler.pipeline ON DELETE CASCADE,
  -- What both bounds start with. A row can hold a key only if this starts that key, so a B-tree finds overlapping rows.
  stem text COLLATE "C" NOT NULL,
  first_key text COLLATE "C" NOT NULL,
  last_key text COLLATE "C" NOT NULL,
  -- One for each write.
  hashes bigint[] NOT NULL,
  -- The listing saw all writes of this scope from `first_key` through `listed_until`. Both are null if it does not say.
  scope jsonb,
  listed_until text COLLATE "C"
);
CREATE INDEX preexisting_stem ON reconciler.preexisting (pipeline_id, stem);

-- Keys whose write a run found within its grace, and without an event. One that stays so is rewritten too often to age.
CREATE TABLE reconciler.young_write (
  pipeline_id integer NOT NULL REFERENCES reconciler.pipeline ON DELETE CASCADE,
  key text COLLATE "C" NOT NULL,
  -- Of the first such write.
  written_at timestamptz NOT NULL,
  seen_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (pipeline_id, key)
);

-- Versions that `prune` found gone, with no event that says so. A degraded store denies live objects, so it looks again.
CREATE TABLE reconciler.absence (
  pipeline_id integer NOT NULL REFERENCES reconciler.pipeline ON DELETE CASCADE,
  key text COLLATE "C" NOT NULL,
  version_id text COLLATE "C" NOT NULL,
  since timestamptz NOT NULL DEFAULT now(),
  seen_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (pipeline_id, key, version_id)
);

ALTER TABLE reconciler.pipeline
  ADD COLUMN exclude_prefixes text[] NOT NULL DEFAULT '{}',
  -- The pattern whose member it is.
  ADD COLUMN pattern text,
  -- The pipelines whose work it took over under a new name.
  ADD COLUMN predecessor_ids integer[] NOT NULL DEFAULT '{}',
  ADD COLUMN has_successor boolean NOT NULL DEFAULT false,
  -- What the bucket's rules say of the job's target, and when they did. Null until a turn has asked.
  ADD COLUMN rules jsonb,
  -- An operator has let it send although the bucket has no rule for it.
  ADD COLUMN sends_unsubscribed boolean NOT NULL DEFAULT false,
  -- While the settings take in no key by mistake, why.
  ADD COLUMN filter_mismatch text,
  -- The offset from UTC that the dates in recent keys have, while it is not that of `timeZone`.
  ADD COLUMN key_offset_minutes integer,
  -- Why all gaps are held, and why inferred removals are. Each is a code with its parameters, and with the same in words as `text`.
  ADD COLUMN hold jsonb,
  ADD COLUMN removals_hold jsonb,
  -- The gaps that were found or resent before the ledger had any event of the store's own.
  ADD COLUMN unfed_gaps bigint NOT NULL DEFAULT 0,
  -- A key may have been deleted without a marker, and that is not settled yet. It outlasts the start of versioning.
  ADD COLUMN infers_removals boolean NOT NULL DEFAULT true,
  ADD COLUMN feed text NOT NULL DEFAULT 'push' CHECK (feed IN ('push', 'sink', 'queue', 'table', 'none'));

UPDATE reconciler.pipeline SET hold = jsonb_build_object('code', 'error', 'text', pause_reason), pause_reason = NULL WHERE held;
UPDATE reconciler.pipeline SET removals_hold = hold, hold = NULL, paused_at = NULL
WHERE hold ->> 'text' LIKE '%(maxRemovals)%' AND hold ->> 'text' NOT LIKE '%(holdAbove)%';
ALTER TABLE reconciler.pipeline DROP COLUMN held;
UPDATE reconciler.pipeline p
SET unfed_gaps = (SELECT coalesce(sum(gaps), 0) FROM reconciler.gap_total WHERE pipeline_id = p.id AND origin = 'scheduled')
WHERE NOT EXISTS (SELECT FROM reconciler.first_event WHERE pipeline_id = p.id);

-- A baseline left nothing older than coverage outside the ledger, so it stands for a first listing that noted nothing.
INSERT INTO reconciler.preexisting
SELECT pipeline_id, '', '', repeat(U&'\+10FFFF', 256), '{}', jsonb_build_object(
    'filter', jsonb_build_object('prefix', prefix, 'suffix', suffix, 'events', jsonb_agg(kind ORDER BY kind)),
    'targets', NULL, 'rulesSeen', 0),
  repeat(U&'\+10FFFF', 256)
FROM reconciler.coverage WHERE baselined AND strpos(prefix || suffix, '*') + strpos(suffix, ',') = 0
GROUP BY pipeline_id, prefix, suffix;

-- What a wildcard or a list now adds to a filter is covered from this release on.
UPDATE reconciler.coverage SET since = date_trunc('milliseconds', now()), since_by_database = date_trunc('milliseconds', now()),
  on_store_clock = false
WHERE strpos(prefix || suffix, '*') + strpos(suffix, ',') > 0;
DELETE FROM reconciler.pattern WHERE strpos(prefix || suffix, '*') + strpos(suffix, ',') > 0;

ALTER TABLE reconciler.coverage
  DROP COLUMN baselined,
  ADD COLUMN exclude_prefixes text[] NOT NULL DEFAULT '{}',
  DROP CONSTRAINT coverage_pkey,
  ADD PRIMARY KEY (pipeline_id, prefix, suffix, kind, exclude_prefixes);

ALTER TABLE reconciler.pattern
  ADD COLUMN exclude_prefixes text[] NOT NULL DEFAULT '{}',
  -- The buckets, by name or by pattern, that it has ever left out. Their coverage starts only when it takes them.
  ADD COLUMN left_out text[] NOT NULL DEFAULT '{}',
  DROP CONSTRAINT pattern_pkey,
  ADD PRIMARY KEY (name, prefix, suffix, kind, exclude_prefixes);

-- A backfill's `--prefix` is text, where a filter's prefix is now a pattern.
UPDATE reconciler.run SET plan = plan || jsonb_build_object('prefix', plan #> '{filter,prefix}')
WHERE kind = 'backfill' AND state = 'running' AND plan ? 'filter';

-- Newer releases of Postgres will not add a column to a table whose row is a function's argument.
DROP FUNCTION reconciler.happened_at(reconciler.gap);

ALTER TABLE reconciler.gap
  -- Why the product dismissed it. Null when an operator did: `reason` is then their own text, and decides nothing.
  ADD COLUMN dismissal text CHECK (dismissal IN ('replica', 'unannounced', 'outside_filter')),
  -- `watch` saw its event in the store's live stream, whoever found it first.
  ADD COLUMN seen_by_watch boolean NOT NULL DEFAULT false,
  -- It is ours to send, and no loss: the store sends no events, or the application's table cannot tell.
  ADD COLUMN is_announcement boolean NOT NULL DEFAULT false;

DROP INDEX reconciler.gap_by_hour;
DROP FUNCTION reconciler.is_loss(text, text, text);

UPDATE reconciler.gap g SET dismissal = 'replica'
WHERE state = 'dismissed' AND reason = 'replica' AND NOT EXISTS (
  SELECT FROM reconciler.operator_action a
  WHERE a.pipeline_id = g.pipeline_id AND a.action = 'gaps dismiss' AND a.acted_at = g.closed_at
);

ALTER TABLE reconciler.migration
  -- On the latest row: the checksum of the files in functions/ and views/, as they were last applied.
  ADD COLUMN definitions text;
