-- Public. Records one S3 event record in the caller's transaction. False means that it is a duplicate.
CREATE OR REPLACE FUNCTION reconciler.record_delivery(pipeline text, record jsonb) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
  object jsonb := record #> '{s3,object}';
  event_name text := regexp_replace(record ->> 'eventName', '^s3:', '');
  replay_id text := coalesce(record #>> '{responseElements,x-reconciler-replay}', '');
  is_ours boolean := replay_id <> '' OR coalesce(record #>> '{responseElements,x-reconciler-gap}', '') <> '';
  kind text := CASE
    WHEN event_name ~ '^ObjectCreated:(Put|Post|Copy|CompleteMultipartUpload)$' THEN 'created'
    WHEN event_name ~ '^(ObjectRemoved:(?!NoOP)|LifecycleExpiration:|ObjectLifecycle:Expiration:(?!Abort))' THEN 'removed'
  END;
  -- A sequencer may be a whole number, and older Ceph may give no time.
  sequencer text := CASE WHEN jsonb_typeof(object -> 'sequencer') = 'number' THEN (
    SELECT trunc(n)::text FROM CAST(object -> 'sequencer' AS numeric) n WHERE n = trunc(n) AND n BETWEEN 0 AND 9007199254740991
  ) END;
  usual jsonb := CASE WHEN sequencer IS NULL THEN record ELSE jsonb_set(record, '{s3,object,sequencer}', to_jsonb(sequencer)) END;
  invalid text;
  source text := coalesce(record ->> 'eventSource', '');
  bucket text := record #>> '{s3,bucket,name}';
  -- Ceph names a bucket's tenant only in its ARN.
  full_name text := coalesce(substring(record #>> '{s3,bucket,arn}' FROM '^arn:[^:]*:s3:[^:]*:([^:]+:)'), '') || bucket;
  key text;
  event_time timestamptz;
  target reconciler.pipeline;
BEGIN
  IF record -> 'eventTime' = '"0.000000"' THEN
    usual := usual || '{"eventTime": "1970-01-01T00:00:00Z"}';
  END IF;
  invalid := reconciler.invalid_field(usual);
  SELECT * INTO target FROM reconciler.pipeline p WHERE p.name = record_delivery.pipeline;
  IF NOT FOUND THEN
    RAISE invalid_parameter_value USING MESSAGE = format(
      'no pipeline is named %s: check the name, or register it with "bucket-reconciler migrate"', pipeline);
  -- A test event, or an event about the bucket itself, is accepted and not recorded.
  ELSIF (record ->> 'Event' = 's3:TestEvent' AND NOT record ? 's3')
    OR (object -> 'key' = '""' AND jsonb_typeof(record -> 'eventName') = 'string' AND kind IS NULL) THEN
    RETURN true;
  ELSIF invalid IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = format(
      'the event record has no valid %s: pass one element of a notification''s Records, as it arrived', invalid);
  ELSIF target.bucket NOT IN (bucket, full_name) THEN
    RAISE invalid_parameter_value USING MESSAGE = format(
      'the event is of bucket %s, but pipeline %s is of bucket %s', full_name, pipeline, target.bucket);
  END IF;
  event_time := regexp_replace(usual ->> 'eventTime', '(\.\d{3})\d+', '\1');
  key := object ->> 'key';
  -- Decode the key only if it is URL-encoded. Ceph never encodes keys. MinIO's targets encode them, slashes included,
  -- but its live stream does not, so a MinIO key with a character that encoding would have escaped is left as it is.
  IF key ~ '[%+]' AND source <> 'ceph:s3' AND NOT reconciler.shows_raw_keys(source, key)
    AND coalesce(target.event_keys = 'encoded', NOT reconciler.has_raw_keys(target.id))
    AND NOT (source = 'minio:s3' AND key COLLATE "C" ~ '[^A-Za-z0-9_.~+%!''()*-]|%(?![0-9A-Fa-f]{2})') THEN
    key := reconciler.form_decode(key);
  END IF;
  IF octet_length(key) > 1024 THEN
    RAISE invalid_parameter_value USING MESSAGE = 'the key is over 1024 bytes, which no S3 key is';
  END IF;
  IF NOT is_ours THEN
    PERFORM reconciler.note_origin(target.id, record);
  END IF;
  -- Tagging and the like never enter the ledger, so they are never known to be duplicates.
  IF kind IS NULL THEN
    RETURN true;
  END IF;

  sequencer := upper(coalesce(sequencer, object ->> 'sequencer', '') COLLATE "C");
  RETURN 0 < reconciler.record_events(target.id, 'consumer', jsonb_build_array(jsonb_build_object(
    'key', key,
    'versionId', coalesce(nullif(object ->> 'versionId', 'null'), ''),
    'etag', CASE WHEN kind = 'removed' THEN ''
      ELSE regexp_replace(coalesce(object ->> 'eTag', object ->> 'etag', ''), '^(W/)?"|"$', '', 'g') END,
    'sequencer', CASE WHEN source = 'ceph:s3' THEN reconciler.from_ceph_sequencer(sequencer) ELSE sequencer END,
    'kind', kind,
    'eventTime', (extract(epoch FROM event_time) * 1000)::bigint,
    'fromListing', is_ours,
    'replayId', replay_id
  )));
END
$$;

REVOKE ALL ON FUNCTION reconciler.record_delivery FROM PUBLIC;
