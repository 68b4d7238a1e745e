CREATE TABLE turnfold.api_keys (
    hash bytea PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    tenant text COLLATE "C" NOT NULL,
    label text,
    read_only boolean NOT NULL,
    operator boolean NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);

-- Erasing a tenant removes its keys, so a role that may erase gets that right. None may make a key unless it is granted.
DO $$
DECLARE
    eraser regrole;
BEGIN
    FOR eraser IN
        SELECT grantee FROM pg_class, aclexplode(relacl)
        WHERE oid = 'turnfold.conversations'::regclass AND privilege_type = 'DELETE' AND grantee NOT IN (0, relowner)
    LOOP
        EXECUTE format('GRANT SELECT, DELETE ON turnfold.api_keys TO %s', eraser);
    END LOOP;
END $$;
