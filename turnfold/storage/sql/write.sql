-- The request path is functions because Postgres keeps their plans, also behind a transaction pooler.
-- Every lookup is by key, so the plan is fixed to an index however small the table was when it was made.

CREATE FUNCTION turnfold.is_over_threshold(c turnfold.conversations, p turnfold.policies) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT c.last_seq - c.settled_seq > p.threshold OR c.running_tokens - c.settled_tokens > p.token_threshold
$$;

-- A random number and the time. An id need not be secret, and gen_random_uuid adds a twentieth to an append.
CREATE FUNCTION turnfold.new_turn_id(stamp timestamptz) RETURNS uuid
LANGUAGE sql AS $$
    SELECT encode(int8send((random() * 9e18::float8)::bigint) || timestamptz_send(stamp), 'hex')::uuid
$$;

CREATE FUNCTION turnfold.write_turns(
    conversation text, messages json, roles text[], counts integer[], pins boolean[], times timestamptz[],
    batch_key text, policy_name text,
    are_counted boolean DEFAULT true, after_seq integer DEFAULT NULL,
    keys text[] DEFAULT NULL, erased boolean[] DEFAULT NULL, request json DEFAULT NULL, briefly boolean DEFAULT false,
    offsets smallint[] DEFAULT NULL, user_key text DEFAULT NULL, metadata json DEFAULT NULL, ids uuid[] DEFAULT NULL,
    OUT last_seq integer, OUT wake boolean
)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET lock_timeout = '10s' AS $$
DECLARE
    c turnfold.conversations;
    p turnfold.policies;
    size constant integer := cardinality(roles);
    stamp constant timestamptz := clock_timestamp();
    running bigint[];
    objects json[];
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
            INSERT INTO turnfold.conversations (id, user_id, created_at, listed_at, memory_at)
            VALUES (conversation, user_key, stamp, stamp, CASE WHEN user_key IS NOT NULL THEN stamp END) ON CONFLICT DO NOTHING;
            SELECT * INTO c FROM turnfold.conversations WHERE id = conversation FOR NO KEY UPDATE;
            EXIT WHEN FOUND;
        END LOOP;
        SET LOCAL lock_timeout = '10s';
    END IF;

    IF user_key <> c.user_id THEN
        RAISE 'the conversation belongs to another user; use a conversation of this user''s own. Nothing was stored.'
            USING ERRCODE = 'TF008';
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
    SELECT * INTO p FROM turnfold.policies WHERE name = turnfold.policy_key(c.id, c.policy);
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
    IF metadata IS NOT NULL THEN
        objects := ARRAY(SELECT CASE WHEN json_typeof(item) = 'object' THEN item END FROM json_array_elements(metadata) item);
    END IF;
    INSERT INTO turnfold.turns (
        conversation_id, seq, created_at, running_tokens, tokens, counted, pinned, redacted, role, key, message, request,
        utc_offset, id, metadata
    )
    SELECT conversation, c.last_seq + m.n, coalesce(times[m.n], stamp), running[m.n], counts[m.n], are_counted,
        pins[m.n], coalesce(erased[m.n], false), roles[m.n],
        coalesce(keys[m.n], CASE WHEN m.n = size THEN batch_key END), m.message,
        CASE WHEN m.n = (write_turns.request ->> 'place')::integer THEN write_turns.request END,
        nullif(offsets[m.n], 0::smallint), coalesce(ids[m.n], turnfold.new_turn_id(stamp)), objects[m.n]
    FROM json_array_elements(messages) WITH ORDINALITY m (message, n);

    c.last_seq := c.last_seq + size;
    became_due := (c.due_at IS NULL OR c.only_indexing IS NOT NULL) AND size > 0 AND turnfold.is_over_threshold(c, p);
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
        running_tokens = c.running_tokens, quiet_at = c.quiet_at, user_id = coalesce(user_id, user_key),
        -- After a wait for the lock, the stamp may be older than the last append's, and paging would meet it twice.
        updated_at = greatest(updated_at, stamp),
        memory_at = coalesce(memory_at, CASE WHEN coalesce(user_id, user_key) IS NOT NULL THEN stamp END),
        listed_at = CASE WHEN listed_at = stamp THEN stamp END,
        large_through = CASE WHEN pg_column_size(messages) > 8192 * least(size, 100) THEN c.last_seq
            ELSE coalesce(large_through, c.last_seq - size) END,
        due_at = CASE WHEN became_due THEN stamp ELSE due_at END,
        only_indexing = CASE WHEN NOT became_due THEN only_indexing END,
        sweep_at = CASE WHEN became_due THEN stamp ELSE sweep_at END
    WHERE id = conversation;
    last_seq := c.last_seq;
END $$;
