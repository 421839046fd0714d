-- Whether a gap stayed unsent, or still does, for longer than allowed since it was found or since it was reopened.
CREATE OR REPLACE FUNCTION reconciler.is_overdue(
  detected_at timestamptz, reopened_at timestamptz, sent_at timestamptz[], closed_at timestamptz, allowed interval
) RETURNS boolean LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE
  WHEN reopened_at IS NULL THEN coalesce(sent_at[1], closed_at, now()) - detected_at > allowed
  WHEN sent_at[1] < reopened_at AND sent_at[1] - detected_at > allowed THEN true
  -- width_bucket counts the sends before the reopening.
  ELSE coalesce(sent_at[width_bucket(reopened_at, sent_at) + 1], closed_at, now()) - reopened_at > allowed
END;
