-- The parts of a span of write times that were checked too late, each judged by the max_interval in force at its time.
CREATE OR REPLACE FUNCTION reconciler.late_parts(pipeline integer, since timestamptz, until timestamptz, checked_at timestamptz)
RETURNS TABLE (starts_at timestamptz, ends_at timestamptz) LANGUAGE sql STABLE PARALLEL SAFE
AS $$
  SELECT * FROM (
    SELECT greatest(since, lag(l.until) OVER (ORDER BY l.until)) AS starts_at,
      least(late_parts.until, l.until, checked_at - l.max_interval) AS ends_at
    FROM (
      SELECT past.until, past.max_interval FROM reconciler.past_limit past WHERE past.pipeline_id = pipeline
      UNION ALL
      SELECT NULL, p.max_interval FROM reconciler.pipeline p WHERE p.id = pipeline
    ) l
  ) part WHERE part.starts_at < part.ends_at
$$;
