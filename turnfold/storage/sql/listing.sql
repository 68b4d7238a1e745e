-- Conversations by their last append. An index on `updated_at` would keep every append from updating its row in place.
-- So the index is on `listed_at`, which is either equal to it or NULL. An append clears it, and the sweep sets it again
-- once the conversation is idle. A page merges the index's next rows with the few that are active.

-- For a conversation from before `created_at` was stored.
CREATE FUNCTION turnfold.first_written(conversation text, updated_at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN least(updated_at, (SELECT t.created_at FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.seq = 1));
END $$;

-- One user's, or with no `user_key` the tenant's. A bitmap scan would not mark the dead entries of `conversations_active`.
CREATE FUNCTION turnfold.list_conversations(tenant text, user_key text, before_at timestamptz, before_id text, most integer)
RETURNS TABLE (id text, user_id text, title text, metadata json, created_at timestamptz, updated_at timestamptz, last_seq integer)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off SET max_parallel_workers_per_gather = 0 AS $$
BEGIN
    IF user_key IS NULL THEN
        RETURN QUERY (
            SELECT c.id, c.user_id, c.title, c.metadata, c.created_at, c.listed_at, c.last_seq FROM turnfold.conversations c
            WHERE turnfold.tenant_of(c.id) = tenant AND (c.listed_at, c.id) < (before_at, before_id) AND c.listed_at IS NOT NULL
            ORDER BY 6 DESC, 1 DESC LIMIT most
        ) UNION ALL (
            SELECT c.id, c.user_id, c.title, c.metadata, c.created_at, c.updated_at, c.last_seq FROM turnfold.conversations c
            WHERE turnfold.tenant_of(c.id) = tenant AND c.listed_at IS NULL AND (c.updated_at, c.id) < (before_at, before_id)
            ORDER BY 6 DESC, 1 DESC LIMIT most
        ) ORDER BY 6 DESC, 1 DESC LIMIT most;
    ELSE
        RETURN QUERY (
            SELECT c.id, c.user_id, c.title, c.metadata, c.created_at, c.listed_at, c.last_seq FROM turnfold.conversations c
            WHERE c.user_id = user_key AND (c.listed_at, c.id) < (before_at, before_id)
            ORDER BY 6 DESC, 1 DESC LIMIT most
        ) UNION ALL (
            SELECT c.id, c.user_id, c.title, c.metadata, c.created_at, c.updated_at, c.last_seq FROM turnfold.conversations c
            -- Without the tenant, a plan on `conversations_active` would read every tenant's entries.
            WHERE turnfold.tenant_of(c.id) = tenant AND c.user_id = user_key
                AND c.listed_at IS NULL AND (c.updated_at, c.id) < (before_at, before_id)
            ORDER BY 6 DESC, 1 DESC LIMIT most
        ) ORDER BY 6 DESC, 1 DESC LIMIT most;
    END IF;
END $$;

-- Gives up to `most` idle conversations their place in the index, and returns how many.
CREATE FUNCTION turnfold.list_idle(idle_seconds double precision, most integer) RETURNS integer
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    listed integer;
BEGIN
    UPDATE turnfold.conversations SET listed_at = updated_at WHERE id = ANY (ARRAY(
        SELECT id FROM turnfold.conversations WHERE listed_at IS NULL AND updated_at < now() - make_interval(secs => idle_seconds)
        LIMIT most FOR NO KEY UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS listed = ROW_COUNT;
    RETURN listed;
END $$;
