-- Keeps what re-emits copy from an original event. It writes at most once an hour, and never waits for another recorder,
-- whose transaction may be long.
CREATE OR REPLACE FUNCTION reconciler.note_origin(pipeline integer, record jsonb) RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
  source text := coalesce(record ->> 'eventSource', '');
  -- Ceph's keys are known to be raw, and so are those of MinIO's live stream.
  is_raw boolean := source NOT IN ('minio:s3', 'ceph:s3') AND reconciler.shows_raw_keys(source, record #>> '{s3,object,key}');
  shared jsonb;
BEGIN
  IF EXISTS (
    SELECT FROM reconciler.event_origin
    WHERE pipeline_id = pipeline AND noted_at > now() - interval '1 hour' AND (has_raw_keys OR NOT is_raw)
  ) OR NOT pg_try_advisory_xact_lock('reconciler.event_origin'::regclass::integer, pipeline) THEN
    RETURN;
  END IF;
  SELECT coalesce(jsonb_object_agg(name, record #> path), '{}') INTO shared
  FROM (VALUES
    ('eventSource', '{eventSource}'::text[]),
    ('awsRegion', '{awsRegion}'),
    ('opaqueData', '{opaqueData}'),
    ('configurationId', '{s3,configurationId}'),
    ('bucketArn', '{s3,bucket,arn}'),
    ('bucketId', '{s3,bucket,id}'),
    ('bucketOwner', '{s3,bucket,ownerIdentity,principalId}'),
    ('deploymentId', '{responseElements,x-minio-deployment-id}'),
    ('originEndpoint', '{responseElements,x-minio-origin-endpoint}')
  ) field (name, path)
  WHERE jsonb_typeof(record #> path) = 'string' AND length(record #>> path) <= 1024;
  INSERT INTO reconciler.event_origin AS o VALUES (pipeline, shared, is_raw, now())
  ON CONFLICT (pipeline_id) DO UPDATE SET fields = shared, has_raw_keys = o.has_raw_keys OR is_raw, noted_at = now();
-- Under REPEATABLE READ, another recorder has just done the same.
EXCEPTION WHEN serialization_failure THEN
  RETURN;
END
$$;

REVOKE ALL ON FUNCTION reconciler.note_origin FROM PUBLIC;
