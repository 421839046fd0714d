-- A process writes a heartbeat every second. It counts as dead once it has stopped, or its heartbeat is 15 seconds old.
CREATE OR REPLACE FUNCTION reconciler.is_alive(stopped boolean, seen_at timestamptz) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN NOT stopped AND seen_at > now() - interval '15 seconds';
