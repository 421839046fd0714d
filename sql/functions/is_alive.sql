-- A process beats every second, and counts as dead once it has been silent for longer than this.
CREATE OR REPLACE FUNCTION reconciler.is_alive(stopped boolean, seen_at timestamptz) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN NOT stopped AND seen_at > now() - interval '15 seconds';
