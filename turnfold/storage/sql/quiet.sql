-- Folds of conversations that have gone quiet. An append sets `quiet_at` once, and the sweep moves it on if more have
-- followed: writing an indexed column at every append would keep the row from being updated in place.

-- When a quiet fold is due if nothing more is appended; NULL if never. Tested equal to `Unfolded.quiet_in`.
CREATE FUNCTION turnfold.quiet_time(c turnfold.conversations, p turnfold.policies) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN c.running_tokens - c.settled_tokens > (p.additions ->> 'quiet_tokens')::numeric
        THEN c.updated_at + make_interval(secs => (p.additions ->> 'quiet_seconds')::double precision) END
$$;

-- Looks at up to `most` conversations whose `quiet_at` has come, and returns how many. Each falls due, is put off or
-- is let go, so none is looked at twice for nothing.
CREATE FUNCTION turnfold.mark_quiet(most integer) RETURNS integer
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    c turnfold.conversations;
    quiet timestamptz;
    due timestamptz;
    seen integer := 0;
BEGIN
    FOR c IN
        SELECT * FROM turnfold.conversations WHERE quiet_at <= now() AND due_at IS NULL
        ORDER BY quiet_at LIMIT most FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        SELECT turnfold.quiet_time(c, p) INTO quiet FROM turnfold.policies p WHERE p.name = turnfold.policy_key(c.id, c.policy);
        due := CASE WHEN quiet <= now() THEN now() END;
        UPDATE turnfold.conversations SET quiet_at = quiet, due_at = due, sweep_at = due WHERE id = c.id;
        seen := seen + 1;
    END LOOP;
    RETURN seen;
END $$;
