-- turnfold.context, for services in other languages. It follows messages.groups, storage.views and
-- turnfold.assembly rule by rule, and tests hold the two sides equal.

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
        FOR link IN SELECT * FROM turnfold.links(m) LOOP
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
    is_item boolean;
BEGIN
    SELECT p.calls, p.last_result INTO calls, last_result FROM turnfold.pair(messages, roles) p;
    FOR n IN 1..cardinality(messages) LOOP
        m := messages[n];
        is_item := (turnfold.format_of(m) = 'responses' OR m ? 'type') AND NOT turnfold.sets_state(m);
        in_response := in_response AND roles[n] = 'assistant' AND (is_item OR calls[n]);
        IF n = 1 OR NOT (n <= bound_through OR in_response OR roles[n] = 'tool'
            OR (m ->> 'role' = 'system' AND jsonb_typeof(m -> 'content') = 'array') IS TRUE) THEN
            total := total + 1;
        END IF;
        groups[n] := total;
        bound_through := greatest(bound_through, last_result[n], CASE WHEN turnfold.leads(m) THEN n + 1 END);
        in_response := in_response OR calls[n] OR (is_item AND turnfold.leads(m));
    END LOOP;
    RETURN QUERY
    SELECT first_seq + x.n::integer - 1 FROM (
        SELECT u.*, bool_or(u.is_protected) OVER (PARTITION BY u.number) AS stays
        FROM unnest(groups, protected) WITH ORDINALITY u (number, is_protected, n)
    ) x WHERE x.stays OR (is_oldest AND x.number < total) OR (is_newest AND x.number > 1);
END $$;

-- The first turn that keeps its thinking. `request` is this read, as assembly.requests describes one.
CREATE FUNCTION turnfold.first_with_thinking(
    newest integer, made_from jsonb, request jsonb, in_exchange boolean, is_cautious boolean,
    last_user_seq integer, changed_through integer
) RETURNS integer
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    before jsonb;
BEGIN
    IF made_from IS NULL THEN
        RETURN CASE WHEN NOT is_cautious OR changed_through = 0 THEN 0
            WHEN in_exchange THEN greatest(last_user_seq, changed_through) + 1 ELSE newest + 1 END;
    END IF;
    before := (made_from -> 'seqs') || to_jsonb(ARRAY(SELECT generate_series((made_from ->> 'last_seq')::integer + 1, newest)));
    IF made_from @> ((request - 'seqs') || jsonb_build_object('seq', newest)) AND made_from -> 'recalled' = '[]'
        AND before = jsonb_path_query_array(request, '$.seqs[0 to $end]', jsonb_build_object('end', jsonb_array_length(before) - 1))
    THEN
        RETURN made_from ->> 'thinking_from';
    END IF;
    RETURN newest + 1;
END $$;

CREATE FUNCTION turnfold.context(conversation_id text, tenant text DEFAULT 'default') RETURNS json
LANGUAGE plpgsql STABLE SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    head text;
    h record;
    policy jsonb;
    -- The turns in view, side by side.
    seqs integer[];
    pins boolean[];
    roles text[];
    bodies text[];
    messages jsonb[];
    requests jsonb[];
    hows text[];
    -- Places in those arrays; 0 is the summary's.
    orphans integer[] := '{}';
    shown integer[] := '{}';
    front integer[] := '{}';
    place integer;
    newest integer;
    first_kept integer;
    marks integer[] := '{}';
    excess integer := -4;
    format text;
    summary text;
    summary_role text;
BEGIN
    IF conversation_id IS NULL OR conversation_id !~ '[^[:space:]]' THEN
        RAISE 'the conversation id is empty; pass text that names it.' USING ERRCODE = 'TF001';
    END IF;
    conversation_id := turnfold.key_of(turnfold.check_tenant(tenant), conversation_id);
    SELECT max(v.head), array_agg(v.seq), array_agg(v.pinned), array_agg(v.message), array_agg(v.request::jsonb)
    INTO head, seqs, pins, bodies, requests FROM turnfold.read_view(conversation_id, false) v;
    SELECT coalesce(r.last_seq, 0) AS last_seq, r.last_user_seq, r.redactions, r.changed_through,
        coalesce(r.number, 0) AS number, coalesce(s.through, 0) AS through, coalesce(s.start_after, 0) AS start_after,
        CASE WHEN r.corrections IS NOT NULL THEN turnfold.added_facts(r.corrections, s.notes) END AS added,
        s.text, s.facts_text, s.changes, coalesce(s.format, CASE WHEN s.anthropic THEN 'anthropic' END, 'chat') AS format
    INTO h FROM jsonb_to_record(turnfold.inspect(coalesce(head, '{}')))
        r (last_seq integer, last_user_seq integer, redactions integer, changed_through integer, number integer, corrections jsonb)
    LEFT JOIN turnfold.summaries s ON s.conversation_id = context.conversation_id AND s.number = r.number;
    SELECT turnfold.inspect(turnfold.policy_text(p)) INTO policy
    FROM turnfold.conversations c JOIN turnfold.policies p ON p.name = turnfold.policy_key(c.id, c.policy) WHERE c.id = context.conversation_id;
    IF policy ->> 'layout' <> 'default' THEN
        RAISE 'turnfold.context cannot give the % layout; read this conversation through the Python client.', policy ->> 'layout'
            USING ERRCODE = 'TF006';
    ELSIF h.format NOT IN ('chat', 'responses', 'anthropic', 'gemini', 'bedrock', 'vercel_model', 'vercel_ui') THEN
        RAISE 'turnfold.context cannot write the format %; read this conversation through the Python client.', h.format
            USING ERRCODE = 'TF006';
    END IF;

    WITH read AS MATERIALIZED (
        SELECT v.*, m, turnfold.role_of(m) AS true_role,
            v.seq - row_number() OVER (PARTITION BY v.seq > h.start_after ORDER BY v.seq) AS run
        FROM unnest(seqs, pins, bodies, requests) v (seq, pinned, message, request), turnfold.inspect(v.message) m
        WHERE v.seq IS NOT NULL
    ), changes AS (
        SELECT parts[1]::integer AS seq, btrim(parts[2], '"') AS how, parts[4] AS body
        FROM json_array_elements(h.changes) x, LATERAL (SELECT ARRAY(SELECT json_array_elements(x)::text)) a (parts)
    ), visible AS (
        SELECT r.seq, r.pinned, r.true_role, coalesce(changes.body, r.message) AS body, changes.how, r.request,
            coalesce(turnfold.inspect(changes.body), r.m) AS m
        FROM read r LEFT JOIN changes USING (seq)
        WHERE changes.body IS DISTINCT FROM 'null' AND (
            r.seq <= h.start_after OR (SELECT count(*) FROM read WHERE seq > h.start_after) = h.last_seq - h.start_after
            OR r.seq IN (
                SELECT turnfold.whole_groups(
                    min(seq), array_agg(m ORDER BY seq), array_agg(true_role ORDER BY seq),
                    array_agg(pinned OR seq IN (h.last_user_seq, h.last_seq) ORDER BY seq),
                    min(seq) = h.start_after + 1, max(seq) = h.last_seq
                ) FROM read WHERE seq > h.start_after GROUP BY run
            )
        ) ORDER BY r.seq
    )
    SELECT array_agg(seq), array_agg(pinned), array_agg(true_role), array_agg(body), array_agg(how), array_agg(m),
        array_agg(request)
    INTO seqs, pins, roles, bodies, hows, messages, requests FROM visible;

    -- A provider would refuse an empty reply, or a result whose call is no longer in view.
    -- An item_reference may hide any call, and Ollama's results carry no id.
    IF cardinality(seqs) < h.last_seq AND 'tool' = ANY (roles) AND NOT EXISTS (
        SELECT FROM unnest(messages) m WHERE m ->> 'type' = 'item_reference' OR m - 'id' = '{}'
    ) THEN
        orphans := (turnfold.pair(messages, roles)).unpaired;
    END IF;
    FOR n IN 1..coalesce(cardinality(seqs), 0) LOOP
        CONTINUE WHEN roles[n] = 'tool' AND n = ANY (orphans) AND (
            messages[n] ->> 'role' IS DISTINCT FROM 'tool' OR messages[n] ? 'tool_call_id' OR turnfold.blocks(messages[n]) <> '[]'
        );
        CONTINUE WHEN turnfold.is_empty_reply(CASE WHEN roles[n + 1] = 'user' AND turnfold.has_signed(messages[n])
            THEN turnfold.inspect((turnfold.without(bodies[n], true, 0)).value) ELSE messages[n] END) AND NOT (n > 1 AND turnfold.leads(messages[n - 1]));
        shown := shown || n;
        IF roles[n] = 'assistant' AND turnfold.has_signed(messages[n]) THEN
            newest := n;
        END IF;
        IF pins[n] AND (seqs[n] <= h.start_after OR (seqs[n] = cardinality(front) + 1 AND roles[n] = 'system')) THEN
            front := front || n;
        END IF;
    END LOOP;
    place := shown[cardinality(shown)];

    IF h.text IS NOT NULL OR h.added IS NOT NULL THEN
        SELECT coalesce(
            (array_agg(f ORDER BY n DESC) FILTER (WHERE n = place OR seqs[n] = h.last_user_seq))[1],
            CASE WHEN h.format <> 'chat' OR count(*) > 0 THEN 'anthropic' ELSE 'chat' END
        ) INTO format FROM unnest(shown) n, turnfold.format_of(messages[n]) f WHERE f NOT IN ('chat', 'responses');
        summary := concat_ws(E'\n\n', nullif(h.text, ''), nullif(h.facts_text, ''), h.added);
        summary_role := CASE WHEN policy ->> 'summary_role' <> 'auto' THEN policy ->> 'summary_role'
            WHEN format = 'chat' THEN 'system' ELSE 'user' END;
        -- Where a request must open with the user, the summary goes before a pinned reply.
        front := coalesce((
            SELECT CASE WHEN format <> 'chat' AND roles[front[i]] <> 'user' THEN front[:i - 1] END
            FROM generate_subscripts(front, 1) i WHERE roles[front[i]] <> 'system' AND NOT turnfold.sets_state(messages[front[i]])
            ORDER BY i LIMIT 1
        ), front);
        shown := front || 0 || ARRAY(SELECT n FROM unnest(shown) n WHERE n <> ALL (front) ORDER BY n);
    END IF;

    IF newest IS NOT NULL AND NOT policy @> '{"keep_thinking": true}' THEN
        first_kept := turnfold.first_with_thinking(
            seqs[newest], requests[newest],
            jsonb_build_object(
                'redactions', h.redactions, 'summary', h.number, 'summary_role', summary_role, 'layout', 'default',
                'seqs', ARRAY(SELECT coalesce(seqs[n], -1) FROM unnest(shown) WITH ORDINALITY o (n, i) ORDER BY i)
            ),
            seqs[newest] > h.last_user_seq AND (roles[place] = 'tool' OR EXISTS (SELECT FROM turnfold.links(messages[place]))
                OR (turnfold.blocks(messages[place]) -> -1 ? 'toolCallId') IS TRUE),
            policy @> '{"drop_old_thinking": true}' OR array_remove(requests, NULL) <> '{}', h.last_user_seq, h.changed_through
        );
        FOREACH place IN ARRAY shown LOOP
            CONTINUE WHEN (seqs[place] < first_kept AND turnfold.has_signed(messages[place])) IS NOT TRUE;
            bodies[place] := (turnfold.without(bodies[place], true, 0)).value;
            hows[place] := coalesce(hows[place], 'shortened');
            IF turnfold.is_empty_reply(turnfold.inspect(bodies[place])) THEN
                shown := array_remove(shown, place);
            END IF;
        END LOOP;
    END IF;

    -- Four cache marks at most. The oldest go first, and the system prompt's last.
    FOR place IN SELECT n FROM unnest(shown) n WHERE bodies[n] ~ '"cache(_control|Control|Point)"' LOOP
        marks[place] := 1000000 - (turnfold.without(bodies[place], false, 1000000)).marks;
        excess := excess + marks[place];
    END LOOP;
    FOR place IN SELECT n FROM unnest(shown) WITH ORDINALITY o (n, i) WHERE marks[n] > 0 ORDER BY roles[n] = 'system', i LOOP
        EXIT WHEN excess <= 0;
        bodies[place] := (turnfold.without(bodies[place], false, excess)).value;
        hows[place] := coalesce(hows[place], 'shortened');
        excess := excess - marks[place];
    END LOOP;

    RETURN (
        SELECT json_build_object(
            'messages', ('[' || coalesce(string_agg(CASE
                WHEN t.seq IS NULL THEN turnfold.write_message(format, summary_role, '[Earlier conversation summary]: ' || summary)::text
                -- Bytes from Python's SDKs, which their APIs take as base64.
                ELSE regexp_replace(
                    t.body, '("(bytes|redactedContent|data|thought_?[sS]ignature)": ?")data:application/x-python-bytes;base64,', '\1', 'g'
                ) END, ',' ORDER BY o.i), '') || ']')::json,
            'summary', summary,
            'summarized_through', h.through,
            'last_seq', h.last_seq,
            'seqs', coalesce(array_agg(t.seq ORDER BY o.i), '{}'),
            'left_out', ARRAY(
                SELECT json_build_array(previous + 1, seq - 1) FROM (
                    SELECT seq, lag(seq, 1, h.through) OVER (ORDER BY seq) AS previous
                    FROM (SELECT seqs[n] FROM unnest(shown) n UNION SELECT h.last_seq + 1) present (seq) WHERE seq > h.through
                ) gaps WHERE seq > previous + 1 ORDER BY seq
            ),
            'cleared', coalesce(array_agg(t.seq ORDER BY t.seq) FILTER (WHERE t.how = 'cleared'), '{}'),
            'shortened', coalesce(array_agg(t.seq ORDER BY t.seq) FILTER (WHERE t.how = 'shortened'), '{}')
        )
        FROM unnest(shown) WITH ORDINALITY o (n, i)
        LEFT JOIN unnest(seqs, bodies, hows) WITH ORDINALITY t (seq, body, how, n) USING (n)
    );
END $$;
