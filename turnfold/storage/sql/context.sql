-- turnfold.context, for services in other languages. It follows messages.groups, storage.views and
-- policy.assemble rule by rule, and tests hold the two sides equal.

-- Pairs each tool result with the nearest open call.
-- By place: which messages call, the last result of each, and the results left over.
CREATE FUNCTION turnfold.pair(
    messages jsonb[], roles text[], OUT calls boolean[], OUT last_result integer[], OUT unpaired integer[]
)
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    m jsonb;
    link record;
    place integer;
    open_ids text[] := '{}';  -- newest first
    open_places integer[] := '{}';
BEGIN
    last_result := array_fill(0, ARRAY[cardinality(messages)]);
    calls := array_fill(false, ARRAY[cardinality(messages)]);
    unpaired := '{}';
    FOR n IN 1..cardinality(messages) LOOP
        m := messages[n];
        CONTINUE WHEN roles[n] <> 'tool' AND jsonb_typeof(m -> 'content') = 'string' AND m ->> 'role' IS NOT NULL
            AND NOT m ?| '{tool_calls,function_call}';
        FOR link IN
            SELECT roles[n] <> 'tool' AS is_call,
                m ->> CASE WHEN m ? 'call_id' THEN 'call_id' WHEN m ? 'approval_request_id' THEN 'approval_request_id' ELSE 'id' END AS id
            WHERE m ->> 'role' IS NULL AND (m ? 'call_id' OR roles[n] = 'tool' OR m ->> 'type' = 'mcp_approval_request')
            UNION ALL SELECT false, m ->> 'tool_call_id' WHERE m ->> 'role' = 'tool'
            UNION ALL SELECT false, 'function' WHERE m ->> 'role' = 'function'
            UNION ALL SELECT true, c ->> 'id'
            FROM jsonb_path_query(m, 'strict $.tool_calls[*] ? (@.type() == "object")', silent => true) c WHERE m ->> 'role' IS NOT NULL
            UNION ALL SELECT true, 'function' WHERE m ->> 'role' IS NOT NULL AND m ->> 'function_call' NOT IN ('', '{}', 'false')
            UNION ALL SELECT is_use, b ->> CASE WHEN is_use THEN 'id' ELSE 'tool_use_id' END
            FROM jsonb_path_query(m, 'strict $.content[*] ? (@.type() == "object")', silent => true) b,
                coalesce(right(b ->> 'type', 8) = 'tool_use', false) is_use
            WHERE m ->> 'role' IS NOT NULL AND (is_use OR b ? 'tool_use_id')
        LOOP
            place := array_position(open_ids, link.id);
            IF link.is_call THEN
                calls[n] := roles[n] = 'assistant';
                open_ids := link.id || open_ids;
                open_places := n || open_places;
            ELSIF place IS NULL THEN
                unpaired := unpaired || n;
            ELSE
                last_result[open_places[place]] := n;
                open_ids := open_ids[:place - 1] || open_ids[place + 1:];
                open_places := open_places[:place - 1] || open_places[place + 1:];
            END IF;
        END LOOP;
    END LOOP;
END $$;

-- A long backlog is read in runs, and a group at the edge of a run may lack its other half.
-- Gives the turns of one run that may stay.
CREATE FUNCTION turnfold.whole_groups(
    first_seq integer, messages jsonb[], roles text[], protected boolean[], is_oldest boolean, is_newest boolean
) RETURNS SETOF integer
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    calls boolean[];
    last_result integer[];
    m jsonb;
    groups integer[] := '{}';
    total integer := 0;
    bound_through integer := 0;
    in_response boolean := false;
    is_reasoning boolean;
BEGIN
    SELECT p.calls, p.last_result INTO calls, last_result FROM turnfold.pair(messages, roles) p;
    FOR n IN 1..cardinality(messages) LOOP
        m := messages[n];
        is_reasoning := (m ->> 'type' = 'reasoning') IS TRUE;
        in_response := in_response AND roles[n] = 'assistant' AND (m ? 'type' OR calls[n]);
        IF n = 1 OR NOT (n <= bound_through OR in_response OR roles[n] = 'tool'
            OR (m ->> 'role' = 'system' AND jsonb_typeof(m -> 'content') = 'array') IS TRUE) THEN
            total := total + 1;
        END IF;
        groups[n] := total;
        bound_through := greatest(bound_through, last_result[n],
            CASE WHEN is_reasoning OR m #>> '{content,-1,type}' IN ('thinking', 'redacted_thinking') THEN n + 1 END);
        in_response := in_response OR calls[n] OR is_reasoning;
    END LOOP;
    RETURN QUERY
    SELECT first_seq + x.n::integer - 1 FROM (
        SELECT u.*, bool_or(u.is_protected) OVER (PARTITION BY u.number) AS stays
        FROM unnest(groups, protected) WITH ORDINALITY u (number, is_protected, n)
    ) x WHERE x.stays OR (is_oldest AND x.number < total) OR (is_newest AND x.number > 1);
END $$;

-- Works on the text, so that all else stays as written. NULL if nothing but thinking was there.
CREATE FUNCTION turnfold.without_thinking(message text) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    -- Stands in for every \u escape, since -> fails on some of them.
    mask constant text := E'\\/' || md5(message);
    masked constant text := replace(message, E'\\u', mask);
    content constant json := masked::json -> 'content';
BEGIN
    RETURN (
        SELECT replace(replace(masked, content::text, '[' || string_agg(block::text, ',' ORDER BY n) || ']'), mask, E'\\u')
        FROM json_array_elements(content) WITH ORDINALITY b (block, n)
        WHERE coalesce(block ->> 'type', '') NOT IN ('thinking', 'redacted_thinking')
    );
END $$;

CREATE FUNCTION turnfold.context(conversation_id text) RETURNS json
LANGUAGE plpgsql STABLE SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    c turnfold.conversations;
    s turnfold.summaries;
    p turnfold.policies;
    -- The turns in view, side by side.
    seqs integer[];
    pins boolean[];
    roles text[];
    bodies text[];
    messages jsonb[];
    hows text[];
    hidden integer[] := '{}';  -- places in those arrays
    front integer[] := '{}';
    rest integer[] := '{}';
    left_out json[] := '{}';
    start_after integer;
    expected integer;
    anthropic boolean;
    drops_thinking boolean;
    place integer;
    summary text;
    summary_message text;
BEGIN
    IF conversation_id IS NULL OR conversation_id !~ '[^[:space:]]' THEN
        RAISE 'the conversation id is empty; pass text that names it.' USING ERRCODE = 'TF001';
    END IF;
    SELECT * INTO c FROM turnfold.conversations WHERE id = context.conversation_id;
    SELECT * INTO s FROM turnfold.summaries x WHERE x.conversation_id = c.id AND x.number = c.summary;
    SELECT * INTO p FROM turnfold.policies WHERE name = c.policy;
    start_after := coalesce(s.start_after, 0);
    expected := coalesce(s.through, 0) + 1;
    anthropic := coalesce(s.anthropic, false);
    drops_thinking := turnfold.inspect(p.definition::text) @> '{"drop_old_thinking": true}';

    WITH read AS MATERIALIZED (
        SELECT r.*, r.seq - row_number() OVER (PARTITION BY r.seq > start_after ORDER BY r.seq) AS run
        FROM turnfold.read_context(c.id) r WHERE r.seq > 0
    ), changes AS (
        SELECT parts[1]::integer AS seq, btrim(parts[2], '"') AS how, parts[4] AS body
        FROM json_array_elements(s.changes) x, LATERAL (SELECT ARRAY(SELECT json_array_elements(x)::text)) a (parts)
    ), visible AS (
        SELECT r.seq, r.pinned, r.role, coalesce(changes.body, r.body) AS body, changes.how
        FROM read r LEFT JOIN changes USING (seq)
        WHERE changes.body IS DISTINCT FROM 'null' AND (
            r.seq <= start_after OR (SELECT count(*) FROM read WHERE seq > start_after) = c.last_seq - start_after
            OR r.seq IN (
                SELECT turnfold.whole_groups(
                    min(seq), array_agg(turnfold.inspect(body) ORDER BY seq), array_agg(role ORDER BY seq),
                    array_agg(pinned OR seq IN (c.last_user_seq, c.last_seq) ORDER BY seq),
                    min(seq) = start_after + 1, max(seq) = c.last_seq
                ) FROM read WHERE seq > start_after GROUP BY run
            )
        ) ORDER BY r.seq
    )
    SELECT array_agg(seq), array_agg(pinned), array_agg(role), array_agg(body), array_agg(how), array_agg(turnfold.inspect(body))
    INTO seqs, pins, roles, bodies, hows, messages FROM visible;

    -- A late result whose call is no longer in view would make the request invalid.
    -- An item_reference may hide any call, and Ollama's results carry no id.
    IF cardinality(seqs) < c.last_seq AND 'tool' = ANY (roles)
        AND NOT '{"type": "item_reference"}' <@ ANY (messages) THEN
        hidden := (turnfold.pair(messages, roles)).unpaired;
    END IF;
    FOR n IN 1..coalesce(cardinality(seqs), 0) LOOP
        CONTINUE WHEN roles[n] = 'tool' AND n = ANY (hidden)
            AND (messages[n] ->> 'role' IS DISTINCT FROM 'tool' OR messages[n] ? 'tool_call_id');
        IF drops_thinking AND seqs[n] <= s.seen_seq AND messages[n] -> 'content'
            @> ANY (ARRAY['[{"type": "thinking"}]', '[{"type": "redacted_thinking"}]']::jsonb[]) THEN
            bodies[n] := turnfold.without_thinking(bodies[n]);
            CONTINUE WHEN bodies[n] IS NULL;
            messages[n] := turnfold.inspect(bodies[n]);
            hows[n] := 'shortened';
        END IF;
        anthropic := anthropic OR (messages[n] @? 'strict $ ? (exists(@.content[*] ? (exists(@.source) || exists(@.cache_control)
            || @.type like_regex "^((redacted_)?thinking|(server_|mcp_)?tool_use|tool_result|container_upload)$"
            || (@.type == "text" && $.role == "assistant"))))') IS TRUE;
        IF s.text IS NOT NULL AND pins[n]
            AND (seqs[n] <= start_after OR (seqs[n] = cardinality(front) + 1 AND roles[n] = 'system')) THEN
            front := front || n;
        ELSE
            rest := rest || n;
        END IF;
        IF seqs[n] > expected THEN
            left_out := left_out || json_build_array(expected, seqs[n] - 1);
        END IF;
        expected := greatest(expected, seqs[n] + 1);
    END LOOP;
    IF expected <= c.last_seq THEN
        left_out := left_out || json_build_array(expected, c.last_seq);
    END IF;

    IF s.text IS NOT NULL THEN
        -- Anthropic's requests begin with a user turn, so the summary goes before a pinned reply.
        SELECT min(i) INTO place FROM generate_subscripts(front, 1) i WHERE roles[front[i]] <> 'system';
        IF anthropic AND roles[front[place]] <> 'user' THEN
            rest := ARRAY(SELECT unnest(front[place:] || rest) ORDER BY 1);
            front := front[:place - 1];
        END IF;
        summary := concat_ws(E'\n\n', nullif(s.text, ''), nullif(s.facts_text, ''));
        summary_message := json_build_object(
            'role', CASE WHEN p.summary_role <> 'auto' THEN p.summary_role WHEN anthropic THEN 'user' ELSE 'system' END,
            'content', '[Earlier conversation summary]: ' || summary
        );
        front := front || 0;  -- a place that holds no turn
    END IF;
    RETURN (
        SELECT json_build_object(
            'messages', ('[' || coalesce(string_agg(coalesce(t.body, summary_message), ',' ORDER BY o.i), '') || ']')::json,
            'summary', summary,
            'summarized_through', coalesce(s.through, 0),
            'last_seq', coalesce(c.last_seq, 0),
            'seqs', coalesce(array_agg(t.seq ORDER BY o.i), '{}'),
            'left_out', left_out,
            'cleared', coalesce(array_agg(t.seq ORDER BY t.seq) FILTER (WHERE t.how = 'cleared'), '{}'),
            'shortened', coalesce(array_agg(t.seq ORDER BY t.seq) FILTER (WHERE t.how = 'shortened'), '{}')
        )
        FROM unnest(front || rest) WITH ORDINALITY o (n, i)
        LEFT JOIN unnest(seqs, bodies, hows) WITH ORDINALITY t (seq, body, how, n) USING (n)
    );
END $$;
