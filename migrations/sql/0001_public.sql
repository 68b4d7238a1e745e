-- The two functions for services in other languages.

CREATE FUNCTION turnfold.check_limit(name text, size bigint, usual bigint) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most constant bigint := coalesce(nullif(current_setting('turnfold.' || name, true), '')::bigint, usual);
BEGIN
    IF size > most THEN
        RAISE '% is over the limit of % (turnfold.%). Nothing was stored.', size, most, name USING ERRCODE = 'TF004';
    END IF;
END $$;

CREATE FUNCTION turnfold.append(
    conversation_id text, messages json,
    key text DEFAULT NULL, at timestamptz DEFAULT NULL, pinned boolean DEFAULT false, policy text DEFAULT NULL
) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    max_depth constant integer := coalesce(nullif(current_setting('turnfold.max_depth', true), '')::integer, 100);
    size integer;
    n integer := 0;
    raw text;
    prose text;
    message jsonb;
    kind text;
    cause text;
    roles text[] := '{}';
    counts integer[] := '{}';
BEGIN
    IF conversation_id IS NULL OR conversation_id !~ '\S' OR key !~ '\S' THEN
        RAISE 'the conversation id or the key is empty. Nothing was stored.' USING ERRCODE = 'TF001';
    END IF;
    IF messages IS NULL OR extract(year FROM at) NOT BETWEEN 2 AND 9998 THEN
        RAISE 'messages is null, or at is not a time in the years 2 to 9998. Nothing was stored.' USING ERRCODE = 'TF001';
    END IF;
    IF json_typeof(messages) <> 'array' THEN
        messages := json_build_array(messages);
    END IF;
    size := json_array_length(messages);
    PERFORM turnfold.check_limit('max_id_length', greatest(length(conversation_id), length(key)), 256),
        turnfold.check_limit('max_batch_messages', size, 10000),
        turnfold.check_limit('max_batch_bytes', octet_length(messages::text), 268435456);

    FOR raw IN SELECT m::text FROM json_array_elements(messages) m LOOP
        n := n + 1;
        PERFORM turnfold.check_limit('max_message_bytes', octet_length(raw), 67108864);
        -- Only a copy is inspected, without inline files and without the escapes that jsonb refuses.
        prose := regexp_replace(raw, '(base64,|"data"\s*:\s*")[A-Za-z0-9+/=]+', '\1', 'g');
        message := regexp_replace(prose, '\\u(0000|d[89a-f][0-9a-f]{2})', '\\ufffd', 'gi')::jsonb;
        kind := CASE WHEN jsonb_typeof(message -> 'type') = 'string' THEN message ->> 'type' ELSE '' END;
        cause := CASE
            WHEN jsonb_typeof(message) <> 'object' THEN 'is not an object'
            WHEN message ->> 'role' NOT IN ('user', 'assistant', 'system', 'developer', 'tool', 'function')
                THEN 'has an unknown role; expected user, assistant, system, developer or tool'
            WHEN message ->> 'role' IS NULL AND kind IN ('', 'message', 'text', 'human', 'ai')
                AND NOT (message ? 'id' AND message - 'id' = '{}')
                THEN 'has no role, and no type of a Responses item'
            WHEN message @? format('strict $.**{%s} ? (@.type() == "object" || @.type() == "array")', max_depth)::jsonpath
                THEN 'is nested too deeply (turnfold.max_depth)'
            WHEN message @? 'strict $.** ? (@.type() == "number" && @.abs() > 1.7e308)' THEN 'holds a number that is too large'
        END;
        IF cause IS NOT NULL THEN
            RAISE 'message % of % %. Nothing was stored.', n, size, cause USING ERRCODE = 'TF001';
        END IF;
        roles[n] := CASE
            WHEN message ->> 'role' = 'user' AND message -> 'content' @> '[{"type": "tool_result"}]' THEN 'tool'
            WHEN message ->> 'role' IN ('user', 'assistant') THEN message ->> 'role'
            WHEN message ->> 'role' IN ('system', 'developer') THEN 'system'
            WHEN message ->> 'role' IS NULL AND kind !~ '_(output|response)$' THEN 'assistant'
            ELSE 'tool'
        END;
        -- An estimate for the token threshold. Readers and workers count these turns exactly.
        counts[n] := length(prose) / 4 + (octet_length(prose) - length(prose)) * 3 / 10
            + CASE WHEN octet_length(raw) > octet_length(prose) + 256 THEN 1600 ELSE 0 END;
    END LOOP;
    RETURN (turnfold.store_turns(
        conversation_id, messages, roles, counts, array_fill(coalesce(pinned, false), ARRAY[size]),
        array_fill(at, ARRAY[size]), key, policy, false
    )).last_seq;
END $$;

CREATE FUNCTION turnfold.context(conversation_id text) RETURNS json
LANGUAGE plpgsql STABLE AS $$
DECLARE
    c turnfold.conversations;
    s turnfold.summaries;
    summary_role text;
    summary text;
    t record;
    change json[];
    changes json[] := '{}';
    changed integer[] := '{}';
    cleared integer[] := '{}';
    shortened integer[] := '{}';
    front text[] := '{}';
    rest text[] := '{}';
    left_out json[] := '{}';
    expected integer;
    call_id text;
    anthropic boolean;
BEGIN
    SELECT * INTO c FROM turnfold.conversations WHERE id = context.conversation_id;
    SELECT * INTO s FROM turnfold.summaries x WHERE x.conversation_id = c.id AND x.number = c.summary;
    SELECT p.summary_role INTO summary_role FROM turnfold.policies p WHERE p.name = c.policy;
    anthropic := coalesce(s.anthropic, false);
    expected := coalesce(s.through, 0) + 1;
    FOR change IN SELECT ARRAY(SELECT json_array_elements(x)) FROM json_array_elements(s.changes) x LOOP
        changed := changed || change[1]::text::integer;
        changes := changes || change[2] || change[4];
    END LOOP;

    FOR t IN
        -- A section begins where a cut is certainly safe. One with unread turns in or next to it stays out,
        -- and a pin keeps its whole section.
        WITH read AS (
            SELECT r.*, lag(r.seq, 1, coalesce(s.start_after, 0)) OVER w AS previous, lead(r.seq, 1, c.last_seq + 1) OVER w AS next,
                r.role = 'user' OR r.seq <= coalesce(s.start_after, 0) + 1
                    OR (r.role <> 'tool' AND lag(r.role) OVER w IN ('tool', 'user', 'system') AND lag(r.seq) OVER w = r.seq - 1) AS safe
            FROM turnfold.read_context(c.id) r WHERE r.seq > 0 WINDOW w AS (ORDER BY r.seq)
        ), sections AS (
            SELECT *, count(*) FILTER (WHERE safe OR previous <> seq - 1) OVER (ORDER BY seq) AS section FROM read
        )
        SELECT seq, pinned, role, body, seq <= coalesce(s.start_after, 0) OR (role IN ('user', 'system'))
            OR (bool_or(safe) OVER w AND bool_and(next = seq + 1) OVER w) AS whole
        FROM sections WINDOW w AS (PARTITION BY section) ORDER BY seq
    LOOP
        CONTINUE WHEN NOT t.whole;
        IF t.seq = ANY (changed) THEN
            change := changes[2 * array_position(changed, t.seq) - 1 : 2 * array_position(changed, t.seq)];
            CONTINUE WHEN change[1]::text = '"dropped"';
            t.body := change[2]::text;
            IF change[1]::text = '"cleared"' THEN
                cleared := cleared || t.seq;
            ELSE
                shortened := shortened || t.seq;
            END IF;
        END IF;
        IF t.role = 'tool' AND s.number IS NOT NULL THEN
            -- A late result whose call was folded away would make the request invalid.
            call_id := (regexp_match(t.body, '"(?:tool_call_id|call_id|tool_use_id)"\s*:\s*("[^"]*")'))[1];
            CONTINUE WHEN call_id IS NOT NULL AND NOT EXISTS (
                SELECT FROM generate_series(cardinality(rest), 1, -1) i WHERE strpos(rest[i], call_id) > 0
                UNION ALL SELECT FROM unnest(front) earlier WHERE strpos(earlier, call_id) > 0
            );
        END IF;
        anthropic := anthropic OR t.body ~ '"type"\s*:\s*"(tool_use|tool_result|thinking|redacted_thinking)"|"source"\s*:\s*\{';
        IF t.seq <= c.leading_turns OR (t.pinned AND t.seq <= s.start_after) THEN
            front := front || t.body;
        ELSE
            rest := rest || t.body;
        END IF;
        IF t.seq > expected THEN
            left_out := left_out || json_build_array(expected, t.seq - 1);
        END IF;
        expected := greatest(expected, t.seq + 1);
    END LOOP;
    IF expected <= c.last_seq THEN
        left_out := left_out || json_build_array(expected, c.last_seq);
    END IF;

    IF s.text IS NOT NULL THEN
        summary := concat_ws(E'\n\n', nullif(s.text, ''), nullif(s.facts_text, ''));
        front := front || json_build_object(
            'role', CASE WHEN summary_role <> 'auto' THEN summary_role WHEN anthropic THEN 'user' ELSE 'system' END,
            'content', '[Earlier conversation summary]: ' || summary
        )::text;
    END IF;
    RETURN json_build_object(
        'messages', ('[' || array_to_string(front || rest, ',') || ']')::json,
        'summary', summary,
        'summarized_through', coalesce(s.through, 0),
        'last_seq', coalesce(c.last_seq, 0),
        'left_out', left_out,
        'cleared', cleared,
        'shortened', shortened
    );
END $$;
