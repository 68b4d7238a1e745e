-- The read of the request path. write.sql says why its plans are fixed.

-- A policy's fields as one JSON object.
CREATE FUNCTION turnfold.policy_text(p turnfold.policies) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p.additions IS NULL THEN p.definition::text
        ELSE left(p.definition::text, -1) || ',' || substr(p.additions::text, 2) END
$$;

-- The first row has only `head` and `facts`, and the others are the turns. STABLE gives all one snapshot.
-- `fits` says that the reader will fit them to `max_tokens`, or else to the policy's.
-- One long conversation skews the estimates for all, so each range has two ends: an open one would start
-- parallel workers. A further setting would cost every call.
CREATE FUNCTION turnfold.read_view(
    conversation text, newest_summary boolean, fits boolean DEFAULT false, max_tokens integer DEFAULT NULL
) RETURNS TABLE (
    seq integer, tokens integer, pinned boolean, role text, at double precision, message text, request text,
    head text, facts text, utc_offset smallint
)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    h record;
    earlier integer;
    newest_from integer;
    exchange_from integer;
    wanted integer[];
    -- Bytes of turns: what any read may load, and what one may load that has the tokens to return them.
    free_bytes constant integer := 8 * 2 ^ 20;
    most_bytes constant integer := 128 * 2 ^ 20;
    within_bytes_from integer;
    trimmed_seqs integer[];
    trimmed_saved integer[];
    trimmed_bodies text[];
BEGIN
    LOOP
        SELECT c.last_seq, c.last_user_seq, c.running_tokens, c.settled_tokens, c.changed_through, p.read_turns,
            greatest(1000000, 2 * p.token_threshold::bigint) AS read_tokens,
            coalesce(s.start_after, 0) AS start_after, s.held, s.anchor, s.facts::text AS facts, s.changes,
            coalesce(c.large_through, c.last_seq) AS large_through, p.definition,
            json_build_object(
                'last_seq', c.last_seq, 'last_user_seq', c.last_user_seq, 'redactions', coalesce(c.redactions, 0),
                'changed_through', coalesce(c.changed_through, s.seen_seq + 1, 0), 'due', c.due_at IS NOT NULL AND c.only_indexing IS NULL,
                'held_back', earlier IS NOT NULL, 'policy', turnfold.policy_text(p),
                'number', s.number, 'text', s.text, 'facts_text', s.facts_text, 'tokens', s.tokens, 'through', s.through,
                'start_after', s.start_after, 'held', s.held, 'anchor', s.anchor, 'format', s.format,
                'anthropic', s.anthropic, 'trimmed_chars', s.trimmed_chars, 'changes', s.changes, 'notes', s.notes,
                'corrections', c.corrections
            )::text AS head
        INTO h FROM turnfold.conversations c
        JOIN turnfold.policies p ON p.name = turnfold.policy_key(c.id, c.policy)
        LEFT JOIN turnfold.summaries s ON s.conversation_id = c.id AND s.number = coalesce(earlier, c.summary)
        WHERE c.id = conversation;
        IF NOT FOUND THEN
            RETURN;
        END IF;
        EXIT WHEN newest_summary OR earlier IS NOT NULL
            OR (h.last_seq > h.last_user_seq + 1 AND h.changed_through > h.last_user_seq) IS NOT TRUE;
        earlier := turnfold.summary_of_exchange(conversation);
        EXIT WHEN earlier IS NULL;
    END LOOP;
    head := h.head;
    facts := h.facts;
    RETURN NEXT;

    wanted := h.held;
    IF h.anchor IS NOT NULL OR h.last_user_seq BETWEEN 1 AND h.start_after THEN
        wanted := wanted || h.anchor || CASE WHEN h.last_user_seq <= h.start_after THEN h.last_user_seq END;
    END IF;
    newest_from := h.start_after + 1;
    IF h.large_through > h.start_after THEN
        -- What a fold has cleared or shortened is read, and weighed, as the fold left it.
        SELECT array_agg(parts[1]::integer), array_agg(parts[3]::integer), array_agg(parts[4])
        INTO trimmed_seqs, trimmed_saved, trimmed_bodies
        FROM json_array_elements(h.changes) x, LATERAL (SELECT ARRAY(SELECT json_array_elements(x)::text)) a (parts)
        WHERE parts[4] <> 'null';
        within_bytes_from := turnfold.newest_within(
            conversation, greatest(h.start_after, h.last_seq - h.read_turns), free_bytes, most_bytes,
            -- Twice the budget, since the reader may count with another tokenizer.
            2 * coalesce(max_tokens, CASE WHEN fits THEN (turnfold.inspect(h.definition::text) ->> 'max_tokens')::numeric END),
            trimmed_seqs, trimmed_saved, trimmed_bodies
        );
    END IF;
    IF h.last_seq - h.start_after > h.read_turns OR h.running_tokens - h.settled_tokens > h.read_tokens
        OR within_bytes_from IS NOT NULL
    THEN
        -- The worker is far behind. Read the newest turns, the oldest for their facts, and the protected ones.
        SELECT min(t.seq) INTO newest_from FROM turnfold.turns t
        WHERE t.conversation_id = conversation AND t.seq > greatest(h.start_after, h.last_seq - h.read_turns)
            AND t.seq <= h.last_seq AND t.running_tokens > h.running_tokens - h.read_tokens;
        exchange_from := turnfold.exchange_start(conversation, h.last_seq, 10 * h.read_turns::bigint, 10 * h.read_tokens);
        newest_from := greatest(least(greatest(newest_from, within_bytes_from), exchange_from), h.start_after + 1);
        wanted := wanted || h.last_user_seq || ARRAY(
            SELECT t.seq FROM turnfold.turns t
            WHERE t.conversation_id = conversation AND t.seq > h.start_after
                AND t.seq < (SELECT coalesce(
                    turnfold.first_beyond(conversation, h.start_after, h.start_after + 100, free_bytes / 2), h.start_after + 101
                ))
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
            t.role, date_part('epoch', t.created_at),
            coalesce(trimmed_bodies[array_position(trimmed_seqs, t.seq)], t.message::text), t.request::text, NULL, NULL,
            t.utc_offset
        FROM turnfold.turns t
        WHERE t.conversation_id = conversation AND t.seq = ANY (wanted) AND t.seq + 0 < newest_from ORDER BY t.seq;
    END IF;
    IF trimmed_seqs IS NULL THEN
        -- Nearly every read ends here, and need not look for trims at each turn.
        RETURN QUERY
        SELECT t.seq, CASE WHEN t.counted THEN t.tokens END, t.pinned, t.role, date_part('epoch', t.created_at),
            t.message::text, t.request::text, NULL, NULL, t.utc_offset
        FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.seq BETWEEN newest_from AND h.last_seq ORDER BY t.seq;
        RETURN;
    END IF;
    RETURN QUERY
    SELECT t.seq, CASE WHEN t.counted THEN t.tokens END, t.pinned, t.role, date_part('epoch', t.created_at),
        coalesce(trimmed_bodies[array_position(trimmed_seqs, t.seq)], t.message::text), t.request::text, NULL, NULL,
        t.utc_offset
    FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.seq BETWEEN newest_from AND h.last_seq ORDER BY t.seq;
END $$;

-- A new summary would cost a tool exchange its thinking. This gives the one that the exchange was made from (0 for
-- none), until twice the thresholds have piled up behind it; otherwise NULL.
CREATE FUNCTION turnfold.summary_of_exchange(conversation text) RETURNS integer
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    RETURN (
        SELECT made.summary FROM turnfold.conversations c
        JOIN turnfold.policies p ON p.name = turnfold.policy_key(c.id, c.policy)
        JOIN turnfold.turns newest ON newest.conversation_id = conversation AND newest.seq = c.last_seq AND newest.role = 'tool'
        CROSS JOIN LATERAL (
            SELECT r.* FROM turnfold.turns t, json_to_record(t.request) r (summary integer, redactions integer, seqs text)
            WHERE t.conversation_id = conversation AND t.request IS NOT NULL
                AND t.seq > greatest(c.last_user_seq, c.last_seq - 2 * p.threshold::bigint)
            ORDER BY t.seq DESC LIMIT 1
        ) made
        LEFT JOIN turnfold.summaries s ON s.conversation_id = conversation AND s.number = made.summary
        WHERE c.id = conversation AND made.summary <> c.summary AND made.redactions = coalesce(c.redactions, 0) AND made.seqs IS NOT NULL
            AND (made.summary = 0 OR s.number IS NOT NULL)
            AND c.last_seq - coalesce(s.settled_seq, 0) <= 2 * p.threshold::bigint
            AND c.running_tokens - coalesce(s.settled_tokens, 0) <= 2 * p.token_threshold::bigint
    );
END $$;

-- Where the results at the end of a conversation begin, with the calls before them. NULL if it ends otherwise.
CREATE FUNCTION turnfold.exchange_start(conversation text, last_seq integer, most_turns bigint, most_tokens bigint)
RETURNS integer
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    t record;
    start integer;
    among_calls boolean := false;
    total constant bigint := turnfold.running_tokens(conversation, last_seq);
BEGIN
    FOR t IN SELECT seq, role, running_tokens FROM turnfold.turns WHERE conversation_id = conversation ORDER BY seq DESC LOOP
        CONTINUE WHEN t.role = 'system' AND t.seq = last_seq;
        EXIT WHEN t.role <> 'assistant' AND (among_calls OR t.role <> 'tool') OR (start IS NULL AND t.role <> 'tool');
        IF last_seq - t.seq >= most_turns OR total - t.running_tokens > most_tokens THEN
            RAISE 'the tool exchange in progress is too large to read: over % turns or % tokens. '
                'Rewind past it, or raise the policy''s max_read_turns.', most_turns, most_tokens USING ERRCODE = 'TF007';
        END IF;
        start := t.seq;
        among_calls := t.role = 'assistant';
    END LOOP;
    RETURN start;
END $$;
