-- Ceph's sequencer is a time: seconds, then nanoseconds, each as four bytes with the lowest first. This gives that time in
-- hexadecimal nanoseconds, which sort. Any other text stays as it is. The TypeScript parser does the same.
CREATE OR REPLACE FUNCTION reconciler.from_ceph_sequencer(sequencer text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN sequencer COLLATE "C" !~ '^[0-9A-F]{16}$' THEN sequencer ELSE (
  SELECT CASE WHEN nanos < 1000000000 THEN upper(to_hex(seconds * 1000000000 + nanos)) ELSE sequencer END
  FROM regexp_replace(sequencer, '(..)(..)(..)(..)', '\4\3\2\1', 'g') swapped,
    LATERAL (SELECT ('x' || left(swapped, 8))::bit(32)::bigint AS seconds, ('x' || right(swapped, 8))::bit(32)::bigint AS nanos) parts
) END;
