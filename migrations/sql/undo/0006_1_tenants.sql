DO $$
DECLARE
    old text COLLATE "C";
    child text;
BEGIN
    IF EXISTS (SELECT FROM turnfold.conversations WHERE id > E'\x1f' AND id < ' ' AND substr(id, 2, 1) <> E'\x1f') THEN
        RAISE 'an earlier release cannot keep tenants apart; export and delete them first. Nothing was changed.' USING ERRCODE = 'TF001';
    END IF;
    FOR old IN SELECT id FROM turnfold.conversations WHERE id >= E'\x1f' AND id < ' ' ORDER BY length(id) LOOP
        UPDATE turnfold.conversations SET id = substr(id, 3) WHERE id = old;
        FOREACH child IN ARRAY '{turns,summaries,facts,index_outlines,index_batches,index_postings}'::text[] LOOP
            EXECUTE format('UPDATE turnfold.%I SET conversation_id = $1 WHERE conversation_id = $2', child) USING substr(old, 3), old;
        END LOOP;
    END LOOP;
END $$;

DELETE FROM turnfold.policies WHERE ascii(name) = 31;
ALTER TABLE turnfold.conversations DROP user_id, DROP title, DROP metadata, DROP created_at, DROP family, DROP corrections,
    DROP memory_at, DROP listed_at, DROP only_indexing;
ALTER TABLE turnfold.turns DROP id, DROP metadata;
