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

-- For the public functions. NULL is refused, so that a variable that was never set cannot mean the default tenant.
CREATE FUNCTION turnfold.check_tenant(tenant text) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF length(tenant) > 128 THEN
        RAISE 'the tenant has % characters; the limit is 128.', length(tenant) USING ERRCODE = 'TF004';
    END IF;
    -- Unicode's controls, format characters, private use, and separators other than the space.
    IF tenant IS NULL OR btrim(tenant) = '' OR tenant COLLATE "C" ~ (
        E'[\\u0001-\\u001f\\u007f-\\u00a0\\u00ad\\u0600-\\u0605\\u061c\\u06dd\\u070f\\u0890\\u0891\\u08e2\\u1680\\u180e'
        '\\u2000-\\u200f\\u2028-\\u202f\\u205f-\\u206f\\u3000\\ue000-\\uf8ff\\ufeff\\ufff9-\\ufffb\\U000110bd\\U000110cd'
        '\\U00013430-\\U0001343f\\U0001bca0-\\U0001bca3\\U0001d173-\\U0001d17a\\U000e0000-\\U000e007f\\U000f0000-\\U0010ffff]'
    ) THEN
        RAISE 'the tenant is null, empty or not printable; pass its name, or leave it out for the default tenant.'
            USING ERRCODE = 'TF001';
    END IF;
    RETURN tenant;
END $$;

-- The policy that a conversation follows: its tenant's own of that name, or else the shared one.
CREATE FUNCTION turnfold.policy_key(conversation text, policy text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN ascii(conversation) = 31 THEN turnfold.tenants_policy(conversation, policy) ELSE policy END COLLATE "default"
$$;

-- Apart, so that `policy_key` has no subquery and is inlined.
CREATE FUNCTION turnfold.tenants_policy(conversation text, policy text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    own text;
BEGIN
    -- Spelled out, since key_of and tenant_of would double this function's time in every request.
    SELECT p.name INTO own FROM turnfold.policies p
    WHERE p.name = E'\x1f' || split_part(conversation, E'\x1f', 2) || E'\x1f' || policy;
    RETURN coalesce(own, policy);
END $$;
