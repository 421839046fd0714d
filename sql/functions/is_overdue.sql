-- Whether a gap stayed unsent, or still does, for longer than allowed since it was opened.
CREATE OR REPLACE FUNCTION reconciler.is_overdue(opened_at timestamptz, sent_at timestamptz[], closed_at timestamptz, allowed interval)
RETURNS boolean LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(sent_at[1], closed_at, now()) - opened_at > allowed;
