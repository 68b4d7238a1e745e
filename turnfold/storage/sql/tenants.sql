-- A tenant's names are stored as keys. turnfold/tenants.py explains them, and is tested equal.

CREATE FUNCTION turnfold.key_of(tenant text, name text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN tenant <> 'default' THEN E'\x1f' || tenant || E'\x1f' || name
        WHEN ascii(name) = 31 THEN E'\x1f\x1f' || name ELSE name END
$$;

CREATE FUNCTION turnfold.tenant_of(key text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN ascii(key) = 31 THEN coalesce(nullif(split_part(key, E'\x1f', 2), ''), 'default') ELSE 'default' END
$$;

-- The policy that a conversation follows: its tenant's own of that name, or else the shared one.
CREATE FUNCTION turnfold.policy_key(conversation text, policy text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN ascii(conversation) = 31 THEN turnfold.tenants_policy(conversation, policy) ELSE policy END COLLATE "default"
$$;

-- Apart, so that `policy_key` has no subquery and is inlined.
CREATE FUNCTION turnfold.tenants_policy(conversation text, policy text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    own constant text COLLATE "default" := turnfold.key_of(turnfold.tenant_of(conversation), policy);
BEGIN
    RETURN CASE WHEN EXISTS (SELECT FROM turnfold.policies p WHERE p.name = own) THEN own ELSE policy END;
END $$;
