-- Gives an imported conversation what its file says of it, where it has no value of its own. `last_append` counts
-- only if the conversation ends where the file's does.
CREATE FUNCTION turnfold.restore_details(
    conversation text, user_key text, file_title text, file_metadata json, file_family uuid, began timestamptz,
    last_append timestamptz, file_turns integer
) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '10s' AS $$
DECLARE
    tenant constant text := turnfold.tenant_of(conversation);
    apart constant uuid := encode(substr(sha256(convert_to(tenant, 'UTF8') || uuid_send(file_family)), 1, 16), 'hex')::uuid;
    kin uuid;
BEGIN
    -- No family spans tenants. If another has this one, all its members here take the same new one.
    IF file_family IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock(hashtext('turnfold.family'), hashtext(file_family::text));
        kin := file_family;
        IF EXISTS (SELECT FROM turnfold.conversations c WHERE c.family = apart)
            OR (SELECT turnfold.tenant_of(c.id) <> tenant FROM turnfold.conversations c WHERE c.family = kin LIMIT 1)
        THEN
            kin := apart;
        END IF;
        IF (SELECT turnfold.tenant_of(c.id) <> tenant FROM turnfold.conversations c WHERE c.family = kin LIMIT 1) THEN
            kin := NULL;
        END IF;
    END IF;
    UPDATE turnfold.conversations c SET
        title = coalesce(c.title, file_title), metadata = coalesce(c.metadata, file_metadata), family = coalesce(c.family, kin),
        created_at = CASE WHEN began < coalesce(c.created_at, c.updated_at) THEN began ELSE c.created_at END,
        (updated_at, listed_at) = (
            SELECT at, at FROM least(c.updated_at, CASE WHEN c.last_seq = file_turns THEN last_append END) at
        )
    WHERE c.id = conversation AND coalesce(c.user_id = user_key, true);
END $$;
