-- A message holds the object's metadata, which must not outlive its use.
CREATE OR REPLACE FUNCTION reconciler.close_gap() RETURNS trigger
LANGUAGE plpgsql
AS $$
BEGIN
  NEW.message := NULL;
  NEW.withheld := NULL;
  RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER close_gap BEFORE UPDATE OF state ON reconciler.gap FOR EACH ROW
WHEN (NEW.state IN ('repaired', 'late', 'superseded', 'dismissed') AND (NEW.message IS NOT NULL OR NEW.withheld IS NOT NULL))
EXECUTE FUNCTION reconciler.close_gap();
