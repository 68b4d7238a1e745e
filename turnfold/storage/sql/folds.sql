-- A worker changes a conversation only through one of these statements, never in an open transaction,
-- so a worker that freezes holds no lock that an append could wait for.

-- Turns after `after_seq`, up to `max_turns` and about `max_tokens` past `count_from`.
CREATE FUNCTION turnfold.read_turns(
    conversation text, after_seq integer, count_from integer, through integer, max_tokens bigint
) RETURNS TABLE (seq integer, tokens integer, pinned boolean, role text, at double precision, body text)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off
SET enable_bitmapscan = off SET max_parallel_workers_per_gather = 0 SET jit = off AS $$
DECLARE
    past integer;
BEGIN
    SELECT min(t.seq) INTO past FROM turnfold.turns t
    WHERE t.conversation_id = conversation AND t.seq > count_from AND t.seq <= through
        AND t.running_tokens > max_tokens + turnfold.running_tokens(conversation, count_from);
    RETURN QUERY
    SELECT t.seq, CASE WHEN t.counted THEN t.tokens END, t.pinned, t.role, date_part('epoch', t.created_at), t.message::text
    FROM turnfold.turns t
    WHERE t.conversation_id = conversation AND t.seq > after_seq AND t.seq <= least(through, past + 1) ORDER BY t.seq;
END $$;

CREATE FUNCTION turnfold.running_tokens(conversation text, turn integer) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT t.running_tokens FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.seq = turn), 0
    );
END $$;

-- Writes back a locked row whose fold has ended well, or whose turns were edited. Returns whether one is due.
CREATE FUNCTION turnfold.reschedule(c turnfold.conversations, may_be_due boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    due_now timestamptz;
BEGIN
    SELECT clock_timestamp() INTO due_now FROM turnfold.policies p
    WHERE p.name = turnfold.policy_key(c.id, c.policy) AND (
        num_nonnulls(c.requested_seq, c.draft_generation, c.reindex_from) > 0 OR (may_be_due AND turnfold.is_over_threshold(c, p))
    );
    UPDATE turnfold.conversations SET
        last_seq = c.last_seq, last_user_seq = c.last_user_seq, leading_turns = c.leading_turns,
        running_tokens = c.running_tokens, settled_seq = c.settled_seq, settled_tokens = c.settled_tokens,
        edits = c.edits, summary = c.summary, last_summary = c.last_summary, generation = c.generation,
        draft_summary = c.draft_summary, draft_generation = c.draft_generation, requested_seq = c.requested_seq,
        changed_through = c.changed_through, redactions = c.redactions, reindex_from = c.reindex_from,
        calls = c.calls, prompt_tokens = c.prompt_tokens, completion_tokens = c.completion_tokens,
        due_at = due_now, sweep_at = due_now, lease = NULL, lease_until = NULL, worker = NULL,
        attempts = 0, strikes = 0, failing_since = NULL, failed_at = NULL, retry_at = NULL, parked = false,
        error_kind = NULL, error = NULL, only_indexing = NULL
    WHERE id = c.id;
    RETURN due_now IS NOT NULL;
END $$;

-- The conversation with that summary as the one that readers get.
CREATE FUNCTION turnfold.with_summary(c turnfold.conversations, summary_number integer) RETURNS turnfold.conversations
LANGUAGE plpgsql AS $$
BEGIN
    IF c.summary IS DISTINCT FROM summary_number THEN
        c.changed_through := c.last_seq + 1;  -- a reply may be on its way
    END IF;
    c.summary := summary_number;
    SELECT s.settled_seq, s.settled_tokens INTO c.settled_seq, c.settled_tokens
    FROM turnfold.summaries s WHERE s.conversation_id = c.id AND s.number = summary_number;
    c.settled_seq := coalesce(c.settled_seq, 0);
    c.settled_tokens := coalesce(c.settled_tokens, 0);
    RETURN c;
END $$;

-- Ends a fold. `summary` is NULL if there was nothing to store. Returns NULL if the fold was overtaken,
-- or else whether another is due.
CREATE FUNCTION turnfold.finish_fold(
    conversation text, held_lease uuid, seen_edits integer, seen_parent integer, seen_last_seq integer,
    summary json, changes json, new_facts json, settled_after integer, more boolean, spent integer[]
) RETURNS boolean
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET lock_timeout = '10s' AS $$
DECLARE
    c turnfold.conversations;
    s turnfold.summaries;
    rebuilding boolean;
BEGIN
    SELECT * INTO c FROM turnfold.conversations WHERE id = conversation FOR NO KEY UPDATE;
    rebuilding := c.draft_generation IS NOT NULL;
    IF c.lease IS DISTINCT FROM held_lease OR c.edits IS DISTINCT FROM seen_edits
        OR seen_parent IS DISTINCT FROM (CASE WHEN rebuilding THEN c.draft_summary ELSE c.summary END)
    THEN
        RETURN NULL;
    END IF;

    IF summary IS NOT NULL THEN
        s := json_populate_record(s, summary);
        c.last_summary := c.last_summary + 1;
        s.conversation_id := conversation;
        s.number := c.last_summary;
        s.generation := coalesce(c.draft_generation, c.generation);
        s.parent := seen_parent;
        s.changes := changes;
        s.seen_seq := c.last_seq;
        s.settled_seq := s.settled_seq + settled_after;
        s.settled_tokens := s.settled_tokens + turnfold.running_tokens(conversation, settled_after);
        s.created_at := clock_timestamp();
        INSERT INTO turnfold.summaries SELECT (s).*;
        INSERT INTO turnfold.facts AS old
            (conversation_id, generation, seq, digest, text, speaker, date, kind, summary, replaced_by, replaced_in)
        SELECT conversation, s.generation, f.seq, sha256(convert_to(f.text, 'UTF8')), f.text, f.speaker, f.date, f.kind,
            s.number, f.replaced_by, CASE WHEN f.replaced_by IS NOT NULL THEN s.number END
        FROM json_to_recordset(new_facts) f (seq integer, text text, speaker text, date text, kind text, replaced_by integer)
        ON CONFLICT ON CONSTRAINT facts_pkey DO UPDATE SET replaced_by = excluded.replaced_by, replaced_in = excluded.replaced_in
        WHERE old.replaced_by IS NULL;
        IF rebuilding THEN
            c.draft_summary := s.number;
        ELSE
            c := turnfold.with_summary(c, s.number);
        END IF;
    END IF;
    IF rebuilding AND NOT more THEN
        c := turnfold.with_summary(c, c.draft_summary);
        c.generation := c.draft_generation;
        c.draft_generation := NULL;
        c.draft_summary := NULL;
    END IF;
    IF summary IS NULL AND settled_after > c.settled_seq THEN
        -- The policy chose to do nothing with these turns; it is asked again after as many new ones.
        c.settled_seq := settled_after;
        c.settled_tokens := turnfold.running_tokens(conversation, settled_after);
    END IF;

    -- A pause gets one fold, even if that leaves much. One that began after this fold fell due has yet to have it.
    IF c.quiet_at IS NOT NULL AND NOT more THEN
        UPDATE turnfold.conversations SET quiet_at = (
            SELECT quiet FROM turnfold.policies p, turnfold.quiet_time(c, p) quiet WHERE p.name = turnfold.policy_key(c.id, c.policy) AND quiet > c.due_at
        ) WHERE id = conversation;
    END IF;

    c.requested_seq := CASE
        WHEN more THEN greatest(c.requested_seq, seen_last_seq)
        WHEN c.requested_seq > seen_last_seq THEN c.requested_seq
    END;
    c.calls := c.calls + spent[1];
    c.prompt_tokens := c.prompt_tokens + spent[2];
    c.completion_tokens := c.completion_tokens + spent[3];
    RETURN turnfold.reschedule(c, summary IS NOT NULL OR c.last_seq <> seen_last_seq);
END $$;
