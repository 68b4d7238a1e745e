-- Conversations first, as every statement takes them. No column has a default, so no table is rewritten.
ALTER TABLE turnfold.conversations ADD user_id text COLLATE "C", ADD title text, ADD metadata json, ADD created_at timestamptz,
    ADD family uuid, ADD corrections json, ADD memory_at timestamptz, ADD listed_at timestamptz, ADD only_indexing boolean;
ALTER TABLE turnfold.turns ADD id uuid, ADD metadata json;

-- An id that begins as a tenant's key does is stored behind a prefix from now on. The longest go first, so none collide.
DO $$
DECLARE
    old text COLLATE "C";
    child text;
BEGIN
    FOR old IN SELECT id FROM turnfold.conversations WHERE id >= E'\x1f' AND id < ' ' ORDER BY length(id) DESC LOOP
        UPDATE turnfold.conversations SET id = E'\x1f\x1f' || id WHERE id = old;
        FOREACH child IN ARRAY '{turns,summaries,facts,index_outlines,index_batches,index_postings}'::text[] LOOP
            EXECUTE format('UPDATE turnfold.%I SET conversation_id = $1 WHERE conversation_id = $2', child)
            USING E'\x1f\x1f' || old, old;
        END LOOP;
    END LOOP;
END $$;

-- These gain arguments. A call that waits inside one would fail if it were dropped, so they stay, under other names.
ALTER FUNCTION turnfold.write_turns RENAME TO write_turns_before_tenants;
ALTER FUNCTION turnfold.append RENAME TO append_before_tenants;
ALTER FUNCTION turnfold.context RENAME TO context_before_tenants;
