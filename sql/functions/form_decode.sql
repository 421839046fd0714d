-- Decodes a URL-encoded key from an event, in which + is a space. It raises an error if an escape is broken.
CREATE OR REPLACE FUNCTION reconciler.form_decode(encoded text) RETURNS text
LANGUAGE plpgsql STABLE STRICT
AS $$
BEGIN
  IF encoded ~ '%(?![0-9A-Fa-f]{2})' THEN
    RAISE invalid_parameter_value USING MESSAGE = 'the key is not URL-encoded: pass the record as it arrived';
  END IF;
  RETURN (
    SELECT convert_from(string_agg(
      CASE WHEN part[1] LIKE '\%%' THEN decode(substr(part[1], 2), 'hex') ELSE convert_to(part[1], 'UTF8') END,
      '' ORDER BY place), 'UTF8')
    FROM regexp_matches(replace(encoded, '+', ' '), '%..|[^%]+', 'g') WITH ORDINALITY AS parts (part, place)
  );
END
$$;
