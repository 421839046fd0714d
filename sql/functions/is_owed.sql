-- Whether an event was really due for a gap, so that it counts as a loss or an announcement. A drill drops its event on
-- purpose, and no event was due for a replica or for a write that the bucket's rule leaves out.
CREATE OR REPLACE FUNCTION reconciler.is_owed(found_by text, dismissal text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN found_by <> 'drill' AND (dismissal IS NULL OR dismissal = 'outside_filter');
