-- The first invalid field of an S3 event record, or null. The TypeScript parser refuses the same fields.
CREATE OR REPLACE FUNCTION reconciler.invalid_field(record jsonb) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN (
  SELECT field
  FROM (VALUES
    ('eventVersion', false, 'string', '^2\.', NULL),
    ('eventSource', false, 'string', '', NULL),
    ('eventName', true, 'string', '', NULL),
    ('eventTime', true, 'string',
      '^[12]\d{3}-\d\d-\d\d[T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-](0\d|1[0-4]):?[0-5]\d)$', NULL),
    ('responseElements', false, 'object', '', NULL),
    ('responseElements.x-reconciler-gap', false, 'string', '^[ -~]*$', 64),
    ('responseElements.x-reconciler-replay', false, 'string', '^[ -~]*$', 64),
    ('s3.bucket.name', true, 'string', '.', NULL),
    ('s3.object.key', true, 'string', '.', NULL),
    ('s3.object.eTag', false, 'string', '^[ -~]*$', 128),
    ('s3.object.etag', false, 'string', '^[ -~]*$', 128),
    ('s3.object.versionId', false, 'string', '^[ -~]*$', 1024),
    ('s3.object.sequencer', false, 'string', '^[ -~]*$', 64)
  ) rule (field, required, type, pattern, longest)
  CROSS JOIN LATERAL (SELECT record #>> string_to_array(field, '.') AS content) found
  WHERE CASE
    WHEN content IS NULL THEN required
    ELSE jsonb_typeof(record #> string_to_array(field, '.')) <> type
      OR content COLLATE "C" !~ pattern OR length(content) > longest
  END
  LIMIT 1
);
