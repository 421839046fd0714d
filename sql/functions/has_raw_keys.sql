-- Whether events have shown that the pipeline's store does not escape keys. That holds for all pipelines of its bucket.
CREATE OR REPLACE FUNCTION reconciler.has_raw_keys(pipeline integer) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN EXISTS (
  SELECT FROM reconciler.event_origin o
  JOIN reconciler.pipeline shown ON shown.id = o.pipeline_id
  JOIN reconciler.pipeline own ON (own.bucket, own.minio_instance) = (shown.bucket, shown.minio_instance)
  WHERE o.has_raw_keys AND own.id = pipeline AND coalesce(shown.store_type, '') NOT IN ('minio', 'aws')
);
