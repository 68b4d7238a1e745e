CREATE OR REPLACE FUNCTION turnfold.read_turns(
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

CREATE OR REPLACE FUNCTION turnfold.finish_fold(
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
            SELECT quiet FROM turnfold.policies p, turnfold.quiet_time(c, p) quiet WHERE p.name = c.policy AND quiet > c.due_at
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

CREATE OR REPLACE FUNCTION turnfold.quiet_time(c turnfold.conversations, p turnfold.policies) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN c.running_tokens - c.settled_tokens > (p.additions ->> 'quiet_tokens')::numeric
        THEN c.updated_at + make_interval(secs => (p.additions ->> 'quiet_seconds')::double precision) END
$$;

CREATE OR REPLACE FUNCTION turnfold.mark_quiet(most integer) RETURNS integer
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
        SELECT turnfold.quiet_time(c, p) INTO quiet FROM turnfold.policies p WHERE p.name = c.policy;
        due := CASE WHEN quiet <= now() THEN now() END;
        UPDATE turnfold.conversations SET quiet_at = quiet, due_at = due, sweep_at = due WHERE id = c.id;
        seen := seen + 1;
    END LOOP;
    RETURN seen;
END $$;

CREATE OR REPLACE FUNCTION turnfold.write_turns(
    conversation text, messages json, roles text[], counts integer[], pins boolean[], times timestamptz[],
    batch_key text, policy_name text,
    are_counted boolean DEFAULT true, after_seq integer DEFAULT NULL,
    keys text[] DEFAULT NULL, erased boolean[] DEFAULT NULL, request json DEFAULT NULL, briefly boolean DEFAULT false,
    offsets smallint[] DEFAULT NULL,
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
    SELECT * INTO c FROM turnfold.conversations WHERE id = conversation FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        -- As in lock_briefly. An open transaction may also hold a conversation by having created it.
        IF briefly THEN
            SET LOCAL lock_timeout = '25ms';
        END IF;
        LOOP
            INSERT INTO turnfold.conversations (id) VALUES (conversation) ON CONFLICT DO NOTHING;
            SELECT * INTO c FROM turnfold.conversations WHERE id = conversation FOR NO KEY UPDATE;
            EXIT WHEN FOUND;
        END LOOP;
        SET LOCAL lock_timeout = '10s';
    END IF;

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
    -- A timestamptz has no offset. Where the caller gave none beside it, the policy's zone says what it was.
    IF p.additions ->> 'timezone' IS NOT NULL THEN
        FOR n IN 1..size LOOP
            offsets[n] := coalesce(offsets[n], round(date_part('epoch',
                timezone(p.additions ->> 'timezone', coalesce(times[n], stamp)) - timezone('UTC', coalesce(times[n], stamp))
            ) / 60));
        END LOOP;
    END IF;
    INSERT INTO turnfold.turns (
        conversation_id, seq, created_at, running_tokens, tokens, counted, pinned, redacted, role, key, message, request,
        utc_offset
    )
    SELECT conversation, c.last_seq + m.n, coalesce(times[m.n], stamp), running[m.n], counts[m.n], are_counted,
        pins[m.n], coalesce(erased[m.n], false), roles[m.n],
        coalesce(keys[m.n], CASE WHEN m.n = size THEN batch_key END), m.message,
        CASE WHEN m.n = (write_turns.request ->> 'place')::integer THEN write_turns.request END,
        nullif(offsets[m.n], 0::smallint)
    FROM json_array_elements(messages) WITH ORDINALITY m (message, n);

    c.last_seq := c.last_seq + size;
    became_due := c.due_at IS NULL AND size > 0 AND turnfold.is_over_threshold(c, p);
    -- One that an import or a rebuild left waiting for the sweep goes ahead once it is in use again.
    wake := became_due OR (
        c.due_at IS NOT NULL AND c.lease IS NULL AND c.retry_at IS NULL
        AND (c.last_seq - c.settled_seq) / (p.threshold + 1::bigint) > (c.last_seq - size - c.settled_seq) / (p.threshold + 1::bigint)
    );
    IF p.additions ->> 'quiet_seconds' IS NOT NULL AND size > 0 THEN
        c.updated_at := stamp;
        c.quiet_at := least(c.quiet_at, turnfold.quiet_time(c, p));
    END IF;
    UPDATE turnfold.conversations SET
        policy = c.policy, last_seq = c.last_seq, last_user_seq = c.last_user_seq, leading_turns = c.leading_turns,
        running_tokens = c.running_tokens, updated_at = stamp, quiet_at = c.quiet_at,
        large_through = CASE WHEN pg_column_size(messages) > 8192 * least(size, 100) THEN c.last_seq
            ELSE coalesce(large_through, c.last_seq - size) END,
        due_at = CASE WHEN became_due THEN stamp ELSE due_at END,
        sweep_at = CASE WHEN became_due THEN stamp ELSE sweep_at END
    WHERE id = conversation;
    last_seq := c.last_seq;
END $$;
