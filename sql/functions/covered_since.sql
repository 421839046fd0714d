-- When coverage of this key and kind of event began. Null if no filter has ever matched the key.
CREATE OR REPLACE FUNCTION reconciler.covered_since(pipeline integer, key text, kind text) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE
AS $$
BEGIN
  RETURN (
    SELECT min(c.since) FROM reconciler.coverage c
    WHERE c.pipeline_id = pipeline AND c.kind = covered_since.kind
      AND (c.prefix = '' OR reconciler.matches(key, c.prefix || '*'))
      AND (c.suffix = '' OR EXISTS (SELECT FROM string_to_table(c.suffix, ',') s WHERE reconciler.matches(key, '*' || s)))
      AND NOT EXISTS (SELECT FROM unnest(c.exclude_prefixes) e WHERE reconciler.matches(key, e || '*'))
  );
END
$$;
