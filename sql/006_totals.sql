-- Running totals for the monitor's counters. `prune` leaves them alone, so they never fall, and a scrape reads a few
-- rows however many gaps there are. The triggers run as the owner, so that no role needs a right on these tables.

-- Gaps as they were found. A combination may have several rows: readers add them up.
CREATE TABLE reconciler.gap_total (
  pipeline_id integer NOT NULL,
  origin text NOT NULL,
  latency_is_bound boolean NOT NULL,
  breached boolean NOT NULL,
  -- The lowest of latency_buckets() that the latency does not exceed.
  bucket float8 NOT NULL,
  gaps bigint NOT NULL,
  latency_seconds float8 NOT NULL,
  last_found_at timestamptz NOT NULL
);

-- In seconds.
CREATE FUNCTION reconciler.latency_buckets() RETURNS float8[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '{30, 60, 120, 180, 300, 450, 600, 900, 1800, 3600, 14400, 86400, Infinity}'::float8[];

-- It merges the rows that no other transaction holds, so the pods of one run never wait for each other here.
CREATE FUNCTION reconciler.count_gaps() RETURNS trigger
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
    SELECT pipeline_id, origin, latency_is_bound, detection_latency > max_interval,
      (SELECT upper FROM unnest(reconciler.latency_buckets()) upper WHERE upper >= seconds LIMIT 1), 1, seconds, detected_at
    FROM added, date_part('epoch', detection_latency) seconds
  ) counted
  GROUP BY pipeline_id, origin, latency_is_bound, breached, bucket;
  RETURN NULL;
END
$$;

CREATE TRIGGER count_gaps AFTER INSERT ON reconciler.gap
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION reconciler.count_gaps();

CREATE TABLE reconciler.run_total (
  pipeline_id integer NOT NULL,
  kind text NOT NULL,
  result text NOT NULL,
  runs bigint NOT NULL,
  PRIMARY KEY (pipeline_id, kind, result)
);

CREATE FUNCTION reconciler.count_run() RETURNS trigger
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

CREATE TRIGGER count_run AFTER INSERT OR UPDATE OF state ON reconciler.run
FOR EACH ROW WHEN (NEW.state IN ('succeeded', 'failed', 'cancelled')) EXECUTE FUNCTION reconciler.count_run();

REVOKE ALL ON FUNCTION reconciler.count_gaps, reconciler.count_run FROM PUBLIC;
