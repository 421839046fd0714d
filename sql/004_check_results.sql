-- Evidence for the platform standard: what `capacity`, its rehearsal and `drill` found.
CREATE TABLE reconciler.check_result (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  kind text NOT NULL CHECK (kind IN ('capacity', 'rehearsal', 'drill')),
  -- Null when the check was run without a pipeline.
  pipeline_id integer REFERENCES reconciler.pipeline ON DELETE CASCADE,
  checked_at timestamptz NOT NULL DEFAULT now(),
  passed boolean NOT NULL,
  detail jsonb NOT NULL
);
CREATE INDEX check_result_latest ON reconciler.check_result (kind, pipeline_id, id DESC);
