-- Postgres roles for bucket-reconciler. Run it as an administrator of the database, before or after the first
-- migration, and then give each role a password. It is safe to run again.
--
--   reconciler_migrator  owns the schema
--   reconciler_writer    changes rows, and nothing else
--   reconciler_monitor   reads everything
--   reconciler_reader    reads the views
--   reconciler_recorder  calls record_delivery
BEGIN;

DO $$
DECLARE
  name text;
BEGIN
  FOREACH name IN ARRAY '{reconciler_migrator, reconciler_writer, reconciler_monitor, reconciler_reader, reconciler_recorder}'::text[] LOOP
    IF to_regrole(name) IS NULL THEN
      EXECUTE format('CREATE ROLE %I LOGIN', name);
    END IF;
    EXECUTE format('GRANT CONNECT ON DATABASE %I TO %I', current_database(), name);
  END LOOP;
END
$$;

-- An administrator who is no superuser can give things only to a role that they are a member of.
GRANT reconciler_migrator TO CURRENT_USER;
CREATE SCHEMA IF NOT EXISTS reconciler;
ALTER SCHEMA reconciler OWNER TO reconciler_migrator;
GRANT USAGE ON SCHEMA reconciler TO reconciler_writer, reconciler_monitor, reconciler_reader, reconciler_recorder;

-- Default privileges cannot tell a view from a table. So `bucket-reconciler migrate` calls this procedure, in the
-- migration's own transaction, and what an upgrade adds or replaces has its rights from the first moment.
CREATE OR REPLACE PROCEDURE reconciler.grant_rights()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
  item record;
BEGIN
  FOR item IN
    SELECT oid::regclass AS name, relname, relkind, relowner FROM pg_class
    WHERE relnamespace = 'reconciler'::regnamespace AND relkind IN ('r', 'p', 'v', 'm', 'c')
  LOOP
    IF item.relowner <> 'reconciler_migrator'::regrole THEN
      EXECUTE format('ALTER %s %s OWNER TO reconciler_migrator',
        CASE item.relkind WHEN 'c' THEN 'TYPE' ELSE 'TABLE' END, item.name);
    END IF;
    IF item.relkind IN ('v', 'm') THEN
      EXECUTE format('GRANT SELECT ON %s TO reconciler_reader', item.name);
    ELSIF item.relname = 'operator_action' THEN
      -- Who did what cannot be rewritten.
      EXECUTE format('GRANT INSERT ON %s TO reconciler_writer', item.name);
    ELSIF item.relkind <> 'c' AND item.relname <> 'migration' THEN
      EXECUTE format('GRANT INSERT, UPDATE, DELETE ON %s TO reconciler_writer', item.name);
    END IF;
  END LOOP;

  FOR item IN
    SELECT oid::regprocedure AS name, proname, prokind, prosecdef, provolatile FROM pg_proc
    WHERE pronamespace = 'reconciler'::regnamespace
  LOOP
    EXECUTE format('ALTER ROUTINE %s OWNER TO reconciler_migrator', item.name);
    EXECUTE format('REVOKE ALL ON ROUTINE %s FROM PUBLIC', item.name);
    IF item.proname = 'record_delivery' THEN
      EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO reconciler_recorder', item.name);
    ELSIF item.prokind = 'f' AND NOT item.prosecdef THEN
      -- These run with the caller's own rights. Views call some of those that write nothing.
      EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO reconciler_writer %s', item.name,
        CASE WHEN item.provolatile <> 'v' THEN ', reconciler_monitor, reconciler_reader' END);
    END IF;
  END LOOP;

  GRANT SELECT ON ALL TABLES IN SCHEMA reconciler TO reconciler_writer, reconciler_monitor;
  GRANT USAGE ON ALL SEQUENCES IN SCHEMA reconciler TO reconciler_writer;
END
$$;

CALL reconciler.grant_rights();

COMMIT;
