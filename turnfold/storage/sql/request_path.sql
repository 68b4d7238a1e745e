-- The request path is functions because Postgres keeps their plans, also behind a transaction pooler.
-- Every lookup is by key, so the plan is fixed to an index however small the table was when it was made.

CREATE FUNCTION turnfold.is_over_threshold(c turnfold.conversations, p turnfold.policies) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT c.last_seq - c.settled_seq > p.threshold OR c.running_tokens - c.settled_tokens > p.token_threshold
$$;

CREATE FUNCTION turnfold.store_turns(
    conversation text, messages json, roles text[], counts integer[], pins boolean[], times timestamptz[],
    batch_key text, policy_name text,
    are_counted boolean DEFAULT true, after_seq integer DEFAULT NULL,
    keys text[] DEFAULT NULL, erased boolean[] DEFAULT NULL,
    OUT last_seq integer, OUT wake boolean
)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET lock_timeout = '10s' AS $$
DECLARE
    c turnfold.conversations;
    p turnfold.policies;
    size constant integer := cardinality(roles);
    stamp constant timestamptz := clock_timestamp();
    running bigint[];
    became_due boolean;
BEGIN
    wake := false;
    LOOP
        SELECT * INTO c FROM turnfold.conversations WHERE id = conversation FOR NO KEY UPDATE;
        EXIT WHEN FOUND;
        INSERT INTO turnfold.conversations (id) VALUES (conversation) ON CONFLICT DO NOTHING;
    END LOOP;

    IF batch_key IS NOT NULL THEN
        SELECT t.seq INTO last_seq FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.key = batch_key;
        IF FOUND THEN
            IF size > 0 AND size = (
                SELECT count(*) FROM json_array_elements(messages) WITH ORDINALITY m (message, n)
                JOIN turnfold.turns t ON t.conversation_id = conversation AND t.seq = last_seq - size + m.n::integer
                WHERE t.redacted OR t.message::text = m.message::text
            ) THEN
                RETURN;
            END IF;
            RAISE 'this key already stored other messages, ending at turn %; use a new key for new messages. Nothing was stored.',
                last_seq USING ERRCODE = 'TF002';
        END IF;
    END IF;
    IF after_seq <> c.last_seq THEN
        RAISE 'the conversation ends at turn %, not %; read it again. Nothing was stored.', c.last_seq, after_seq
            USING ERRCODE = 'TF005';
    END IF;

    c.policy := coalesce(policy_name, c.policy);
    SELECT * INTO p FROM turnfold.policies WHERE name = c.policy;
    IF NOT FOUND THEN
        RAISE 'there is no policy named "%"; store it with set_policy or `turnfold policy apply`. Nothing was stored.',
            c.policy USING ERRCODE = 'TF003';
    END IF;

    FOR n IN 1..size LOOP
        IF roles[n] = 'user' THEN
            c.last_user_seq := c.last_seq + n;
        ELSIF roles[n] = 'system' AND c.leading_turns = c.last_seq + n - 1 THEN
            c.leading_turns := c.leading_turns + 1;
            pins[n] := true;
        END IF;
        -- No fold can remove a pinned turn, so its tokens must not make one due.
        IF NOT pins[n] THEN
            c.running_tokens := c.running_tokens + counts[n];
        END IF;
        running[n] := c.running_tokens;
    END LOOP;
    INSERT INTO turnfold.turns
        (conversation_id, seq, created_at, running_tokens, tokens, counted, pinned, redacted, role, key, message)
    SELECT conversation, c.last_seq + m.n, coalesce(times[m.n], stamp), running[m.n], counts[m.n], are_counted,
        pins[m.n], coalesce(erased[m.n], false), roles[m.n],
        coalesce(keys[m.n], CASE WHEN m.n = size THEN batch_key END), m.message
    FROM json_array_elements(messages) WITH ORDINALITY m (message, n);

    c.last_seq := c.last_seq + size;
    became_due := c.due_at IS NULL AND size > 0 AND turnfold.is_over_threshold(c, p);
    -- One that an import or a rebuild left waiting for the sweep goes ahead once it is in use again.
    wake := became_due OR (
        c.due_at IS NOT NULL AND c.lease IS NULL AND c.retry_at IS NULL
        AND (c.last_seq - c.settled_seq) / (p.threshold + 1::bigint) > (c.last_seq - size - c.settled_seq) / (p.threshold + 1::bigint)
    );
    UPDATE turnfold.conversations SET
        policy = c.policy, last_seq = c.last_seq, last_user_seq = c.last_user_seq, leading_turns = c.leading_turns,
        running_tokens = c.running_tokens, updated_at = stamp,
        due_at = CASE WHEN became_due THEN stamp ELSE due_at END,
        sweep_at = CASE WHEN became_due THEN stamp ELSE sweep_at END
    WHERE id = conversation;
    last_seq := c.last_seq;
END $$;

-- The first row, with seq 0, holds the summary and the policy. STABLE gives all rows one snapshot.
CREATE FUNCTION turnfold.read_context(conversation text)
RETURNS TABLE (seq integer, tokens integer, pinned boolean, role text, at double precision, body text)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    h record;
    newest_from integer;
    wanted integer[];
BEGIN
    SELECT c.last_seq, c.last_user_seq, c.running_tokens, c.settled_tokens, p.read_turns,
        greatest(1000000, 2 * p.token_threshold::bigint) AS read_tokens,
        coalesce(s.start_after, 0) AS start_after, s.held, s.anchor,
        json_build_array(
            c.last_seq, c.last_user_seq, c.due_at IS NOT NULL, p.definition::text, s.text, s.facts_text, s.tokens,
            s.through, s.start_after, s.held, s.anchor, s.anthropic, s.changes, s.trimmed_chars, s.seen_seq
        )::text AS head,
        s.facts::text AS facts
    INTO h FROM turnfold.conversations c
    JOIN turnfold.policies p ON p.name = c.policy
    LEFT JOIN turnfold.summaries s ON s.conversation_id = c.id AND s.number = c.summary
    WHERE c.id = conversation;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    seq := 0;
    role := h.facts;
    body := h.head;
    RETURN NEXT;

    wanted := h.held;
    IF h.anchor IS NOT NULL OR h.last_user_seq BETWEEN 1 AND h.start_after THEN
        wanted := wanted || h.anchor || CASE WHEN h.last_user_seq <= h.start_after THEN h.last_user_seq END;
    END IF;
    newest_from := h.start_after + 1;
    IF h.last_seq - h.start_after > h.read_turns OR h.running_tokens - h.settled_tokens > h.read_tokens THEN
        -- The worker is far behind. Read the newest turns, the oldest for their facts, and the protected ones.
        SELECT min(t.seq) INTO newest_from FROM turnfold.turns t
        WHERE t.conversation_id = conversation AND t.seq > greatest(h.start_after, h.last_seq - h.read_turns)
            AND t.running_tokens > h.running_tokens - h.read_tokens;
        wanted := wanted || h.last_user_seq || ARRAY(
            SELECT t.seq FROM turnfold.turns t
            WHERE t.conversation_id = conversation AND t.seq BETWEEN h.start_after + 1 AND h.start_after + 100
                AND t.running_tokens <= h.settled_tokens + h.read_tokens / 10
            UNION ALL
            -- A pinned call or result needs the rest of its group.
            SELECT generate_series(greatest(t.seq - near.turns, h.start_after + 1), t.seq + near.turns)
            FROM turnfold.turns t, LATERAL (SELECT CASE WHEN t.role IN ('assistant', 'tool') THEN 64 ELSE 0 END) near (turns)
            WHERE t.conversation_id = conversation AND t.pinned AND t.seq > h.start_after AND t.seq < newest_from + 64
        );
    END IF;
    IF cardinality(wanted) > 0 THEN
        RETURN QUERY
        SELECT t.seq, CASE WHEN t.counted THEN t.tokens END, t.pinned OR t.seq = ANY (coalesce(h.held, '{}')),
            t.role, date_part('epoch', t.created_at), t.message::text
        FROM turnfold.turns t
        WHERE t.conversation_id = conversation AND t.seq = ANY (wanted) AND t.seq + 0 < newest_from ORDER BY t.seq;
    END IF;
    RETURN QUERY
    SELECT t.seq, CASE WHEN t.counted THEN t.tokens END, t.pinned, t.role, date_part('epoch', t.created_at), t.message::text
    FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.seq >= newest_from ORDER BY t.seq;
END $$;
