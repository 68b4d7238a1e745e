-- What a conversation gives to its user's other conversations: an index of all its turns, and a row of `user_memory`.
-- `memory_at` is set while those are behind. An append sets it once, and the sweep moves it on, as with `quiet_at`.

-- Call it, with the row locked, whenever turns or facts change other than by an append or a fold.
CREATE FUNCTION turnfold.drop_user_memory(conversation text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE turnfold.conversations SET memory_at = clock_timestamp() WHERE id = conversation AND user_id IS NOT NULL;
    IF FOUND THEN
        DELETE FROM turnfold.user_memory WHERE conversation_id = conversation;
    END IF;
END $$;

-- Looks at up to `most` conversations that are behind, and returns how many. Each falls due, or is put off until
-- it has been idle for long enough. One that has no row yet does not wait.
CREATE FUNCTION turnfold.mark_user_memory(idle_seconds double precision, most integer) RETURNS integer
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    c record;
    seen integer := 0;
BEGIN
    FOR c IN
        SELECT id, updated_at + make_interval(secs => idle_seconds) AS idle_at FROM turnfold.conversations
        WHERE memory_at <= now() AND due_at IS NULL ORDER BY memory_at LIMIT most FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        IF c.idle_at > now() AND EXISTS (SELECT FROM turnfold.user_memory WHERE conversation_id = c.id) THEN
            UPDATE turnfold.conversations SET memory_at = c.idle_at WHERE id = c.id;
        ELSE
            UPDATE turnfold.conversations SET due_at = now(), sweep_at = now(), only_indexing = true WHERE id = c.id;
        END IF;
        seen := seen + 1;
    END LOOP;
    RETURN seen;
END $$;

-- Makes the conversation's terms findable by its user. A row for each term is ten times the size of a batch, so
-- a user's first few conversations keep theirs.
CREATE FUNCTION turnfold.share_index(conversation text, holder uuid) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    owner text COLLATE "C";
BEGIN
    -- As in index_write.
    PERFORM FROM turnfold.conversations c WHERE c.id = conversation FOR KEY SHARE;
    SELECT c.user_id INTO owner FROM turnfold.conversations c WHERE c.id = conversation AND c.lease = holder;
    IF owner IS NULL THEN
        RETURN;
    END IF;
    IF NOT EXISTS (SELECT FROM turnfold.user_memory WHERE conversation_id = conversation) THEN
        UPDATE turnfold.index_postings SET user_id = owner WHERE conversation_id = conversation AND user_id IS NULL;
    END IF;
    IF EXISTS (SELECT FROM turnfold.conversations c WHERE c.user_id = owner OFFSET 4) THEN
        PERFORM turnfold.index_merge(conversation);
    END IF;
END $$;

-- Stores nothing if the conversation was edited or corrected since `seen_memory_at`.
CREATE FUNCTION turnfold.store_user_memory(
    conversation text, holder uuid, seen_memory_at timestamptz, seen_last_seq integer, new_facts text, new_notes text
) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '10s' AS $$
BEGIN
    UPDATE turnfold.conversations SET memory_at = CASE WHEN last_seq <> seen_last_seq THEN memory_at END
    WHERE id = conversation AND lease = holder AND memory_at = seen_memory_at;
    IF FOUND THEN
        INSERT INTO turnfold.user_memory (conversation_id, facts, notes, changed_at)
        VALUES (conversation, new_facts, new_notes, clock_timestamp())
        ON CONFLICT (conversation_id) DO UPDATE SET facts = excluded.facts, notes = excluded.notes, changed_at = excluded.changed_at;
    END IF;
END $$;
