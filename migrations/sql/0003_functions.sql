CREATE OR REPLACE FUNCTION turnfold.estimate_tokens(message jsonb) RETURNS integer
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    part record;
    sample text;
    pieces bigint;
    total bigint := 4;
BEGIN
    FOR part IN
        WITH RECURSIVE parts (name, value, price) AS (
            SELECT '', jsonb_build_array(message - 'role'), 0
            UNION ALL
            SELECT child.*, CASE
                WHEN child.value ->> 'type' ~ '^(input_)?image([_-](url|data|file.*))?$|^computer_screenshot$'
                    OR (child.value ->> 'type' = 'image_generation_call' AND child.value ->> 'result' <> '')
                    OR (parts.name = 'images' AND jsonb_typeof(child.value) = 'string')
                    OR (child.key = 'image' AND child.value ? 'source')
                    OR (child.value ?| '{data,url,fileUri,file_uri,base64}' AND coalesce(
                        child.value ->> 'mimeType', child.value ->> 'mime_type', child.value ->> 'mediaType'
                    ) LIKE 'image%') THEN 1600
                WHEN child.value ->> 'type' ~ '^(input_|output_)?audio(_url)?$'
                    OR (child.key = 'audio' AND child.value ?| '{source,data}') THEN 1500
                WHEN child.value ->> 'type' ~ '^(input_)?(file|video)([_-](url|data|id))?$|^(document(_url)?|media)$'
                    AND coalesce(child.value #>> '{source,type}', '') NOT IN ('text', 'content')
                    OR (child.key IN ('inlineData', 'inline_data', 'fileData', 'file_data') AND jsonb_typeof(child.value) = 'object')
                    OR (child.key IN ('document', 'video') AND child.value -> 'source' ?| '{bytes,s3Location}') THEN 3000
                ELSE 0 END
            FROM parts, LATERAL (
                SELECT CASE WHEN key = 'data' AND parts.value ->> 'type' = 'redacted_thinking' THEN 'signature' ELSE key END AS key, value
                FROM jsonb_each(CASE jsonb_typeof(parts.value) WHEN 'object' THEN parts.value END)
                UNION ALL
                SELECT '', value FROM jsonb_array_elements(CASE jsonb_typeof(parts.value) WHEN 'array' THEN parts.value END)
            ) child WHERE parts.price = 0
        )
        SELECT name, price, CASE WHEN price = 0 THEN value #>> '{}' END AS text FROM parts
        WHERE price > 0 OR jsonb_typeof(value) IN ('string', 'number', 'boolean')
    LOOP
        IF part.price > 0 THEN
            total := total + part.price;
        ELSIF part.name ~ '[sS]ignature$|[eE]ncrypted_?[cC]ontent$|^redacted(Content|Data)$' THEN
            total := total + length(part.text) / 5;
        ELSIF part.text <> '' THEN
            -- Each piece that a tokenizer would roughly take as one becomes one character.
            sample := left(part.text, 2000) || substr(part.text, greatest(2001, length(part.text) / 2), 2000);
            pieces := length(regexp_replace(
                sample,
                E'[ _''-]?[A-Z]?[a-z]{1,9}| ?[A-Z]{1,3}|[0-9]{1,3}| ?[!-/:-@[-`{-~]{1,3}|\\s{1,16}| ?[\\u00a1-\\u07ff]{1,2}',
                'x', 'g'
            )) - (octet_length(sample) - length(sample)) / 8;
            total := total + pieces * length(part.text) / length(sample)
                + CASE WHEN part.name IN ('content', 'text') OR part.text = 'text' THEN 0 ELSE 3 END;
        END IF;
    END LOOP;
    RETURN least(total, 2147483647);
END $$;

CREATE OR REPLACE FUNCTION turnfold.append(
    conversation_id text, messages json,
    key text DEFAULT NULL, at timestamptz DEFAULT NULL, pinned boolean DEFAULT false, policy text DEFAULT NULL
) RETURNS integer
LANGUAGE plpgsql SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    max_depth constant integer := coalesce(nullif(current_setting('turnfold.max_depth', true), '')::integer, 100);
    size integer;
    n integer := 0;
    raw text;
    message jsonb;
    cause text;
    roles text[] := '{}';
    counts integer[] := '{}';
BEGIN
    IF conversation_id IS NULL OR conversation_id !~ '[^[:space:]]' OR key !~ '[^[:space:]]' THEN
        RAISE 'the conversation id or the key is empty; pass text that names it. Nothing was stored.' USING ERRCODE = 'TF001';
    END IF;
    IF messages IS NULL THEN
        RAISE 'messages is null; pass a JSON object, or an array of them. Nothing was stored.' USING ERRCODE = 'TF001';
    END IF;
    IF extract(year FROM at) NOT BETWEEN 2 AND 9998 THEN
        RAISE 'at is not a time in the years 2 to 9998. Nothing was stored.' USING ERRCODE = 'TF001';
    END IF;
    IF json_typeof(messages) <> 'array' THEN
        messages := json_build_array(messages);
    END IF;
    size := json_array_length(messages);
    PERFORM turnfold.check_limit('max_id_length', greatest(length(conversation_id), length(key)), 256),
        turnfold.check_limit('max_batch_messages', size, 10000),
        turnfold.check_limit('max_batch_bytes', octet_length(messages::text), 268435456);

    BEGIN
        FOR raw IN SELECT m::text FROM json_array_elements(messages) m LOOP
            n := n + 1;
            PERFORM turnfold.check_limit('max_message_bytes', octet_length(raw), 67108864);
            message := turnfold.inspect(raw);
            cause := CASE
                WHEN jsonb_typeof(message) <> 'object'
                    THEN format('is a JSON %s; expected an object with a role and content', jsonb_typeof(message))
                WHEN message ->> 'role' NOT IN ('user', 'assistant', 'system', 'developer', 'tool', 'function')
                    AND (message ->> 'role', turnfold.format_of(message)) <> ('model', 'gemini')
                    THEN 'has an unknown role; expected user, assistant, system, developer or tool'
                WHEN message ->> 'role' IS NULL AND turnfold.format_of(message) = 'chat'
                    THEN 'has no role, and is neither a Responses item nor Gemini''s content'
                WHEN message @? 'strict $.** ? (@.type() == "number" && @.abs() > 1.7976931348623157e308)'
                    THEN 'holds a number that is too large'
                -- jsonb forgets the first of two equal keys, whose value would pass unchecked.
                WHEN (
                    SELECT min(quotes) < max(quotes) FROM unnest(ARRAY[raw, message::text]) form,
                        replace(replace(form, E'\\\\', ''), E'\\"', '') bare,
                        LATERAL (SELECT octet_length(bare) - octet_length(replace(bare, '"', ''))) q (quotes)
                ) THEN 'repeats a key'
            END;
            IF cause IS NOT NULL THEN
                RAISE 'message % of % %. Nothing was stored.', n, size, cause USING ERRCODE = 'TF001';
            END IF;
            IF message @? format('strict $.**{%s} ? (@.type() == "object" || @.type() == "array")', max_depth)::jsonpath THEN
                RAISE 'message % of % is nested too deeply; the limit is % (turnfold.max_depth). Nothing was stored.',
                    n, size, max_depth USING ERRCODE = 'TF004';
            END IF;
            roles[n] := turnfold.role_of(message);
            counts[n] := turnfold.estimate_tokens(message);
        END LOOP;
    EXCEPTION WHEN numeric_value_out_of_range THEN
        RAISE 'message % of % holds a number that is too large. Nothing was stored.', n, size USING ERRCODE = 'TF001';
    END;
    RETURN (turnfold.write_turns(
        conversation_id, messages, roles, counts, array_fill(coalesce(pinned, false), ARRAY[size]),
        array_fill(at, ARRAY[size]), key, policy, false
    )).last_seq;
END $$;

CREATE OR REPLACE FUNCTION turnfold.bytes_of(message json) RETURNS integer
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN pg_column_compression(message) IS NULL THEN pg_column_size(message) ELSE octet_length(message::text) END
$$;

CREATE OR REPLACE FUNCTION turnfold.first_beyond(conversation text, after integer, through integer, most_bytes bigint) RETURNS integer
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    t record;
    bytes bigint := 0;
BEGIN
    FOR t IN
        SELECT seq, turnfold.bytes_of(message) AS bytes FROM turnfold.turns
        WHERE conversation_id = conversation AND seq > after AND seq <= through ORDER BY seq
    LOOP
        bytes := bytes + t.bytes;
        IF bytes > most_bytes THEN
            RETURN t.seq;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION turnfold.newest_within(
    conversation text, after integer, free_bytes integer, most_bytes integer, enough_tokens numeric DEFAULT NULL,
    trimmed_seqs integer[] DEFAULT NULL, trimmed_saved integer[] DEFAULT NULL, trimmed_bodies text[] DEFAULT NULL
) RETURNS integer
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    t record;
    bytes bigint := 0;
    total bigint := 0;
BEGIN
    FOR t IN
        SELECT seq, tokens - coalesce(trimmed_saved[array_position(trimmed_seqs, seq)], 0) AS tokens,
            coalesce(octet_length(trimmed_bodies[array_position(trimmed_seqs, seq)]), turnfold.bytes_of(message)) AS bytes
        FROM turnfold.turns WHERE conversation_id = conversation AND seq > after ORDER BY seq DESC
    LOOP
        IF bytes > most_bytes OR (bytes > free_bytes AND total > enough_tokens) THEN
            RETURN t.seq + 1;
        END IF;
        bytes := bytes + t.bytes;
        total := total + t.tokens;
    END LOOP;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION turnfold.first_within(conversation text, wanted integer[], needed integer, most_bytes integer) RETURNS integer[]
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT t.seq FROM (
            SELECT w.*, sum(t.bytes) OVER (ORDER BY w.place) AS bytes FROM unnest(wanted) WITH ORDINALITY w(seq, place), LATERAL (
                SELECT turnfold.bytes_of(t.message) AS bytes FROM turnfold.turns t
                WHERE t.conversation_id = conversation AND t.seq = w.seq LIMIT 1
            ) t
        ) t WHERE t.place <= needed OR t.bytes <= most_bytes
    );
END $$;

CREATE OR REPLACE FUNCTION turnfold.pair(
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

CREATE OR REPLACE FUNCTION turnfold.whole_groups(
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

CREATE OR REPLACE FUNCTION turnfold.first_with_thinking(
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

CREATE OR REPLACE FUNCTION turnfold.context(conversation_id text) RETURNS json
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
    SELECT max(v.head), array_agg(v.seq), array_agg(v.pinned), array_agg(v.message), array_agg(v.request::jsonb)
    INTO head, seqs, pins, bodies, requests FROM turnfold.read_view(conversation_id, false) v;
    SELECT coalesce(r.last_seq, 0) AS last_seq, r.last_user_seq, r.redactions, r.changed_through,
        coalesce(r.number, 0) AS number, coalesce(s.through, 0) AS through, coalesce(s.start_after, 0) AS start_after,
        s.text, s.facts_text, s.changes, coalesce(s.format, CASE WHEN s.anthropic THEN 'anthropic' END, 'chat') AS format
    INTO h FROM jsonb_to_record(turnfold.inspect(coalesce(head, '{}')))
        r (last_seq integer, last_user_seq integer, redactions integer, changed_through integer, number integer)
    LEFT JOIN turnfold.summaries s ON s.conversation_id = context.conversation_id AND s.number = r.number;
    SELECT turnfold.inspect(turnfold.policy_text(p)) INTO policy
    FROM turnfold.conversations c JOIN turnfold.policies p ON p.name = c.policy WHERE c.id = context.conversation_id;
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

    IF h.text IS NOT NULL THEN
        SELECT coalesce(
            (array_agg(f ORDER BY n DESC) FILTER (WHERE n = place OR seqs[n] = h.last_user_seq))[1],
            CASE WHEN h.format <> 'chat' OR count(*) > 0 THEN 'anthropic' ELSE 'chat' END
        ) INTO format FROM unnest(shown) n, turnfold.format_of(messages[n]) f WHERE f NOT IN ('chat', 'responses');
        summary := concat_ws(E'\n\n', nullif(h.text, ''), nullif(h.facts_text, ''));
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

CREATE OR REPLACE FUNCTION turnfold.lock_briefly(conversation text, for_edit boolean DEFAULT true) RETURNS text
LANGUAGE plpgsql SET lock_timeout = '25ms' AS $$
BEGIN
    IF for_edit THEN
        PERFORM FROM turnfold.conversations WHERE id = conversation FOR UPDATE;
    ELSE
        PERFORM FROM turnfold.conversations WHERE id = conversation FOR NO KEY UPDATE;
    END IF;
    RETURN conversation;
END $$;

CREATE OR REPLACE FUNCTION turnfold.rewind(conversation text, to_seq integer, if_last_seq integer, OUT last_seq integer, OUT due boolean)
LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
DECLARE
    c turnfold.conversations;
BEGIN
    SELECT * INTO c FROM turnfold.conversations WHERE id = conversation FOR UPDATE;
    last_seq := coalesce(c.last_seq, 0);
    due := false;
    IF if_last_seq <> last_seq THEN
        RAISE 'the conversation ends at turn %, not %; read it again. Nothing was changed.', last_seq, if_last_seq
            USING ERRCODE = 'TF005';
    END IF;
    IF to_seq >= last_seq THEN
        RETURN;
    END IF;
    c := turnfold.forget_after(c, to_seq);
    DELETE FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.seq > to_seq;
    c.last_seq := to_seq;
    IF c.changed_through > to_seq OR (c.changed_through IS NULL AND c.summary IS NOT NULL) THEN
        c.changed_through := to_seq;
    END IF;
    c.leading_turns := least(c.leading_turns, to_seq);
    c.running_tokens := turnfold.running_tokens(conversation, to_seq);
    c.requested_seq := CASE WHEN c.requested_seq <= to_seq THEN c.requested_seq END;
    IF c.last_user_seq > to_seq THEN
        c.last_user_seq := coalesce((
            SELECT t.seq FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.role = 'user' ORDER BY t.seq DESC LIMIT 1
        ), 0);
    END IF;
    last_seq := to_seq;
    due := turnfold.reschedule(c, true);
END $$;

CREATE OR REPLACE FUNCTION turnfold.redact(conversation text, turn integer, was bytea, blank json, blank_tokens integer) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
DECLARE
    c turnfold.conversations;
    had integer;
BEGIN
    SELECT * INTO c FROM turnfold.conversations WHERE id = conversation FOR UPDATE;
    UPDATE turnfold.turns t SET message = blank, tokens = blank_tokens, counted = true, redacted = true
    WHERE t.conversation_id = conversation AND t.seq = turn AND sha256(convert_to(t.message::text, 'UTF8')) = was;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    had := c.summary;
    c.changed_through := c.last_seq + 1;
    c.redactions := coalesce(c.redactions, 0) + 1;
    c := turnfold.forget_after(c, turn - 1);
    IF c.summary IS DISTINCT FROM had THEN
        c.requested_seq := c.last_seq;
    END IF;
    RETURN turnfold.reschedule(c, true);
END $$;

CREATE OR REPLACE FUNCTION turnfold.delete_conversation(conversation text, idle_before timestamptz DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
BEGIN
    DELETE FROM turnfold.conversations c WHERE c.id = conversation AND (idle_before IS NULL OR c.updated_at < idle_before);
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM turnfold.require_current_index(conversation);
    DELETE FROM turnfold.index_outlines WHERE conversation_id = conversation;
    DELETE FROM turnfold.index_batches WHERE conversation_id = conversation;
    DELETE FROM turnfold.index_postings WHERE conversation_id = conversation;
    DELETE FROM turnfold.facts WHERE conversation_id = conversation;
    DELETE FROM turnfold.summaries WHERE conversation_id = conversation;
    DELETE FROM turnfold.turns WHERE conversation_id = conversation;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION turnfold.rebuild(conversation text) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
DECLARE
    c turnfold.conversations;
    newest integer;
BEGIN
    SELECT * INTO c FROM turnfold.conversations WHERE id = conversation FOR UPDATE;
    SELECT max(s.generation), greatest(c.last_summary, max(s.number)) INTO newest, c.last_summary
    FROM turnfold.summaries s WHERE s.conversation_id = conversation;
    IF c.summary IS NULL AND newest IS NULL THEN
        RETURN false;
    END IF;
    c.edits := c.edits + 1;
    c.draft_generation := greatest(c.generation, c.draft_generation, newest) + 1;
    c.draft_summary := NULL;
    RETURN turnfold.reschedule(c, true);
END $$;

CREATE OR REPLACE FUNCTION turnfold.reindex(conversation text) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
BEGIN
    -- Ending the lease keeps a worker that is halfway from moving the mark on.
    UPDATE turnfold.conversations SET
        reindex_from = 1, due_at = coalesce(due_at, clock_timestamp()), sweep_at = greatest(retry_at, clock_timestamp()),
        lease = NULL, lease_until = NULL, worker = NULL
    WHERE id = conversation;
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION turnfold.recount(conversation text) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
DECLARE
    c turnfold.conversations;
BEGIN
    SELECT * INTO c FROM turnfold.conversations WHERE id = conversation FOR UPDATE;
    UPDATE turnfold.turns t SET running_tokens = counted.total FROM (
        SELECT seq, sum(CASE WHEN pinned THEN 0 ELSE tokens END) OVER (ORDER BY seq) AS total
        FROM turnfold.turns WHERE conversation_id = conversation
    ) counted WHERE t.conversation_id = conversation AND t.seq = counted.seq AND t.running_tokens <> counted.total;
    SELECT greatest(c.last_seq, max(seq)), coalesce(max(seq) FILTER (WHERE role = 'user'), 0),
        coalesce(min(seq) FILTER (WHERE role <> 'system') - 1, max(seq), 0)
    INTO c.last_seq, c.last_user_seq, c.leading_turns FROM turnfold.turns WHERE conversation_id = conversation;
    c.running_tokens := turnfold.running_tokens(conversation, c.last_seq);
    PERFORM turnfold.reschedule(turnfold.with_summary(c, c.summary), true);
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION turnfold.take_lease(
    conversation text, worker_name text, lease_seconds double precision, own_analyzer text
) RETURNS json
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET lock_timeout = '1s' AS $$
DECLARE
    until constant timestamptz := clock_timestamp() + make_interval(secs => lease_seconds);
    c turnfold.conversations;
BEGIN
    UPDATE turnfold.conversations SET
        lease = gen_random_uuid(), lease_until = until, sweep_at = until, worker = worker_name,
        -- A lapsed lease counts, or a conversation that kills its workers would go round for ever.
        strikes = strikes + (lease IS NOT NULL)::integer, parked = parked AND lease IS NULL,
        -- After one lapse a fold computes alone in its worker, so a second lapse at such a time is its own doing.
        stalls = CASE WHEN lease IS NOT NULL AND alone THEN 2 ELSE stalls END,
        alone = CASE WHEN lease IS NOT NULL THEN false END,
        -- Workers with different analyzers would undo each other's work, so a mixed pool only notes the mix.
        analyzer = CASE WHEN analyzer = own_analyzer OR turnfold.indexed_through(id) = 0
            OR turnfold.all_workers_use(own_analyzer) THEN own_analyzer END,
        reindex_from = CASE
            WHEN analyzer = own_analyzer OR (own_analyzer IS NOT NULL AND turnfold.indexed_through(id) = 0) THEN reindex_from
            WHEN turnfold.all_workers_use(own_analyzer) THEN 1 WHEN own_analyzer IS NOT NULL THEN reindex_from END
    WHERE id = conversation AND due_at IS NOT NULL
        AND (lease IS NULL OR lease_until < clock_timestamp())
        AND (retry_at IS NULL OR retry_at <= clock_timestamp())
    RETURNING * INTO c;
    RETURN CASE WHEN FOUND THEN turnfold.lease_state(c, own_analyzer IS NULL) END;
END $$;

CREATE OR REPLACE FUNCTION turnfold.all_workers_use(own_analyzer text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT own_analyzer IS NOT NULL
        AND NOT EXISTS (SELECT FROM turnfold.workers WHERE alive_until > now() AND analyzer IS DISTINCT FROM own_analyzer)
$$;

CREATE OR REPLACE FUNCTION turnfold.lease_state(c turnfold.conversations, for_release_1 boolean DEFAULT false) RETURNS json
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    RETURN (
        SELECT json_build_object(
            'conversation', c,
            'policy', (
                SELECT CASE WHEN for_release_1 THEN q.definition::text ELSE turnfold.policy_text(q) END
                FROM turnfold.policies q WHERE q.name = c.policy
            ),
            'summary', (
                SELECT s FROM turnfold.summaries s WHERE s.conversation_id = c.id
                    AND s.number = CASE WHEN c.draft_generation IS NULL THEN c.summary ELSE c.draft_summary END
            ),
            'waited', coalesce(date_part('epoch', clock_timestamp() - c.due_at), 0),
            'pool_failures', p.failures,
            'pool_pauses', p.pauses,
            'pool_paused', greatest(date_part('epoch', p.paused_until - clock_timestamp()), 0),
            'others_succeeded', coalesce(p.succeeded_at > c.failing_since, false)
        ) FROM turnfold.pool p WHERE p.id
    );
END $$;

CREATE OR REPLACE FUNCTION turnfold.reschedule(c turnfold.conversations, may_be_due boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    due_now timestamptz;
BEGIN
    SELECT clock_timestamp() INTO due_now FROM turnfold.policies p
    WHERE p.name = c.policy AND (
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
        error_kind = NULL, error = NULL
    WHERE id = c.id;
    RETURN due_now IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION turnfold.with_summary(c turnfold.conversations, summary_number integer) RETURNS turnfold.conversations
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

CREATE OR REPLACE FUNCTION turnfold.blocks(m jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_path_query_array(
        CASE jsonb_typeof(m -> 'content') WHEN 'array' THEN m -> 'content' ELSE coalesce(m -> 'parts', '[]') END,
        'strict $[*] ? (@.type() == "object")', silent => true
    )
$$;

CREATE OR REPLACE FUNCTION turnfold.sets_state(m jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT (m ->> 'type' IN ('compaction', 'configuration_update', 'additional_tools')) IS TRUE
$$;

CREATE OR REPLACE FUNCTION turnfold.format_of(m jsonb) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    role constant text := m ->> 'role';
    kind constant text := CASE WHEN jsonb_typeof(m -> 'type') = 'string' THEN m ->> 'type' ELSE '' END;
    has_no_calls constant boolean := role IN ('user', 'assistant', 'system') AND NOT m ? 'tool_calls';
    typed_parts constant boolean := (m @? 'strict $.parts[*] ? (exists(@."type"))') IS TRUE;
BEGIN
    RETURN CASE
        WHEN role IS NULL AND (kind NOT IN ('', 'message', 'text', 'human', 'ai', 'constructor') OR (m ? 'id' AND m - 'id' = '{}'))
            OR turnfold.sets_state(m)
            OR (kind = 'message' AND role = 'assistant' AND m ? 'id') THEN 'responses'
        WHEN m ->> 'content' IS NULL AND NOT m ? 'type'
            AND (role = 'model' OR (m ->> 'parts' NOT IN ('', '[]', '{}') AND NOT typed_parts)) THEN 'gemini'
        WHEN has_no_calls
            AND (typed_parts OR (m -> 'parts' = '[]' AND m ? 'id' AND coalesce(m ->> 'content', '') = '')) THEN 'vercel_ui'
        WHEN role IS NULL OR jsonb_typeof(m -> 'content') IS DISTINCT FROM 'array' THEN 'chat'
        WHEN has_no_calls AND (m @? 'strict $.content[*] ? (exists(@."type"))') IS NOT TRUE AND EXISTS (
            SELECT FROM jsonb_array_elements(turnfold.blocks(m)) b WHERE b ?| '{text,toolUse,toolResult,reasoningContent,
                guardContent,citationsContent,searchResult,cachePoint,image,document,audio,video}'
        ) THEN 'bedrock'
        WHEN m @? 'strict $.content[*] ? (exists(@.toolCallId) || exists(@.approvalId) || exists(@.mediaType)
            || exists(@.providerOptions) || (@."type" == "reasoning" && exists(@.text))
            || (@."type" == "image" && @.image.type() == "string"))' THEN 'vercel_model'
        WHEN m @? 'strict $.content[*] ? (exists(@.source) || exists(@.cache_control) || exists(@.tool_use_id)
            || @."type" like_regex "(thinking|tool_use|tool_result|container_upload)$"
            || (@."type" == "text" && $.role == "assistant"))' THEN 'anthropic'
        ELSE 'chat'
    END;
END $$;

CREATE OR REPLACE FUNCTION turnfold.links(m jsonb) RETURNS TABLE (is_call boolean, id text)
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    format constant text := turnfold.format_of(m);
    b jsonb;
BEGIN
    IF format = 'responses' AND m ->> 'role' IS NULL THEN
        is_call := coalesce(m ->> 'type', '') !~ '_(output|response)$';
        id := m ->> CASE WHEN m ? 'call_id' THEN 'call_id' WHEN m ? 'approval_request_id' THEN 'approval_request_id' ELSE 'id' END;
        RETURN QUERY SELECT is_call, id WHERE m ? 'call_id' OR NOT is_call OR m ->> 'type' = 'mcp_approval_request';
        RETURN;
    END IF;
    RETURN QUERY SELECT false, CASE m ->> 'role' WHEN 'tool' THEN m ->> 'tool_call_id' ELSE 'function' END
    WHERE m ->> 'role' IN ('tool', 'function') AND format <> 'gemini' AND (format <> 'vercel_model' OR m ? 'tool_call_id');
    FOR b IN SELECT jsonb_array_elements(turnfold.blocks(m)) LOOP
        RETURN QUERY SELECT x.is_call, x.id FROM (VALUES
            ('anthropic', b ->> 'type' LIKE '%tool\_use', true, b ->> 'id'),
            ('anthropic', b ? 'tool_use_id' OR b ->> 'type' = 'tool_result', false, b ->> 'tool_use_id'),
            ('bedrock', b ? 'toolUse', true, b #>> '{toolUse,toolUseId}'),
            ('bedrock', b ? 'toolResult', false, b #>> '{toolResult,toolUseId}'),
            ('gemini', coalesce(b ->> 'functionCall', b ->> 'function_call') <> '{}', true,
                coalesce(b #>> '{functionCall,name}', b #>> '{function_call,name}')),
            ('gemini', coalesce(b ->> 'functionResponse', b ->> 'function_response') <> '{}', false,
                coalesce(b #>> '{functionResponse,name}', b #>> '{function_response,name}')),
            ('vercel_model', b ->> 'type' IN ('tool-call', 'tool-result'), b ->> 'type' = 'tool-call', b ->> 'toolCallId'),
            ('vercel_model', b ->> 'type' LIKE 'tool-approval-re%', b ->> 'type' LIKE '%request', b ->> 'approvalId')
        ) x (owner, is_link, is_call, id) WHERE x.owner = format AND x.is_link;
    END LOOP;
    RETURN QUERY SELECT true, c ->> 'id'
    FROM jsonb_path_query(m, 'strict $.tool_calls[*] ? (@.type() == "object")', silent => true) c
    UNION ALL SELECT true, 'function' WHERE jsonb_typeof(m -> 'function_call') = 'object' AND m -> 'function_call' <> '{}';
END $$;

CREATE OR REPLACE FUNCTION turnfold.role_of(m jsonb) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN CASE
        WHEN m ->> 'role' IN ('assistant', 'model') THEN 'assistant'
        WHEN m ->> 'role' IN ('system', 'developer') THEN 'system'
        WHEN m ->> 'role' <> 'user' THEN 'tool'
        WHEN m ->> 'role' = 'user' AND jsonb_typeof(m -> 'content') = 'string' THEN 'user'
        WHEN EXISTS (SELECT FROM turnfold.links(m) WHERE NOT is_call) THEN 'tool'
        WHEN turnfold.format_of(m) = 'responses' THEN 'assistant'
        ELSE 'user'
    END;
END $$;

CREATE OR REPLACE FUNCTION turnfold.is_signed(b jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT (b @? 'strict $ ? (@."type" == "thinking" || @."type" == "redacted_thinking"
        || @.reasoningContent.reasoningText.signature != "" || @.reasoningContent.redactedContent != ""
        || (@."type" starts with "reasoning" && (
            @.extras.signature != "" || @.reasoning_content.signature != "" || @.format starts with "anthropic"
            || exists(@.keyvalue() ? (@.key starts with "provider").value.keyvalue()
                ? (@.key == "anthropic" || @.key == "bedrock").value ? (@.signature != "" || @.redactedData != "")))))') IS TRUE
$$;

CREATE OR REPLACE FUNCTION turnfold.has_signed(m jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT EXISTS (
        SELECT FROM unnest('{content,parts,thinking_blocks,reasoning_details}'::text[]) list,
            jsonb_array_elements(CASE jsonb_typeof(m -> list) WHEN 'array' THEN m -> list END) b
        WHERE turnfold.is_signed(b)
    )
$$;

CREATE OR REPLACE FUNCTION turnfold.leads(m jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN turnfold.format_of(m) = 'responses' THEN (m ->> 'type' = 'reasoning') IS TRUE
        ELSE turnfold.is_signed(turnfold.blocks(m) -> -1) END
$$;

CREATE OR REPLACE FUNCTION turnfold.is_empty_reply(m jsonb) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF (m ->> 'role' IN ('assistant', 'model')) IS NOT TRUE
        OR (jsonb_typeof(m -> 'content') = 'string' AND m ->> 'content' ~ '\S') THEN
        RETURN false;
    END IF;
    RETURN NOT turnfold.has_signed(m) AND NOT EXISTS (
        SELECT FROM jsonb_each(m) WHERE value @? 'strict $.** ? (@ like_regex "\\S")' AND key NOT IN ('content', 'parts')
            AND key !~ ('^(reasoning\w*|thinking\w*|\w*[sS]ignature|encrypted_\w*|'
                'role|type|name|tool_name|status|phase|channel|model|index|usage|annotations|langchain|extra_content'
                '|cache_control|provider\w*|\w*[mM]etadata|\w*_reason|created_by'
                '|_.*|(?:\w*_)?(?:uu)?id|\w*Id|\w*(?:_at|At)|date|time\w*)$')
    ) AND NOT EXISTS (
        SELECT FROM unnest('{content,parts}'::text[]) list,
            jsonb_array_elements(CASE jsonb_typeof(m -> list) WHEN 'array' THEN m -> list END) b
        WHERE (
            b = '{}' OR b #>> '{}' !~ '\S' OR b ->> 'text' !~ '\S' OR b -> 'thought' = 'true'
            OR b ->> 'type' ~ '^(reasoning|step-start)' OR b ?| '{reasoningContent,cachePoint}'
        ) IS NOT TRUE
    );
END $$;

CREATE OR REPLACE FUNCTION turnfold.write_message(format text, role text, words text) RETURNS json
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    vercels constant text := CASE role WHEN 'developer' THEN 'system' ELSE role END;
BEGIN
    RETURN CASE format
        WHEN 'gemini' THEN json_build_object('role', 'user', 'parts', json_build_array(json_build_object('text', words)))
        WHEN 'bedrock' THEN json_build_object('role', 'user', 'content', json_build_array(json_build_object('text', words)))
        WHEN 'vercel_ui' THEN json_build_object(
            'id', 'turnfold-' || left(encode(sha256(convert_to(words, 'UTF8')), 'hex'), 12), 'role', vercels,
            'parts', json_build_array(json_build_object('type', 'text', 'text', words))
        )
        WHEN 'vercel_model' THEN json_build_object('role', vercels, 'content', words)
        ELSE json_build_object('role', role, 'content', words)
    END;
END $$;

CREATE OR REPLACE FUNCTION turnfold.without(INOUT value text, thinking boolean, INOUT marks integer, mask text DEFAULT NULL)
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    is_list constant boolean := value ~ '^\s*\[';
    kept text[] := '{}';
    key text;
    item text;
    rest text;
BEGIN
    IF mask IS NULL THEN
        -- Stands in for every \u escape, since json_each fails on some of them.
        mask := E'\\n' || md5(value);
        SELECT replace(w.value, mask, E'\\u'), w.marks INTO value, marks
        FROM turnfold.without(replace(value, E'\\u', mask), thinking, marks, mask) w;
        RETURN;
    ELSIF NOT is_list AND value !~ '^\s*\{' THEN
        RETURN;
    END IF;
    FOR key, item IN
        SELECT NULL, e::text FROM json_array_elements(CASE WHEN is_list THEN value::json END) e
        UNION ALL SELECT e.key, e.value::text FROM json_each(CASE WHEN NOT is_list THEN value::json END) e
    LOOP
        CONTINUE WHEN is_list AND thinking AND turnfold.is_signed(item::jsonb);
        IF marks > 0 AND key IN ('cache_control', 'cacheControl', 'cachePoint') AND item LIKE '{%' THEN
            marks := marks - 1;
            CONTINUE;
        END IF;
        rest := item;
        IF (is_list AND NOT thinking) OR key IN ('content', 'parts', 'tool_calls', 'thinking_blocks', 'reasoning_details',
            'providerOptions', 'providerMetadata', 'anthropic', 'bedrock', 'openrouter') THEN
            SELECT w.value, w.marks INTO rest, marks FROM turnfold.without(item, thinking, marks, mask) w;
        END IF;
        CONTINUE WHEN is_list AND rest = '{}' AND item::jsonb <> '{}';  -- Bedrock's mark is a block of its own
        kept := kept || concat(to_json(key)::text || ':', rest);
    END LOOP;
    value := format(CASE WHEN is_list THEN '[%s]' ELSE '{%s}' END, array_to_string(kept, ','));
END $$;

CREATE OR REPLACE FUNCTION turnfold.index_turns_quoted(conversation text, wanted integer[]) RETURNS text
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN (
        SELECT concat('[', string_agg(concat('[', t.seq, ',', t.day, ',', t.message, ']'), ','), ']') FROM (
            SELECT w.seq, t.*, sum(t.bytes) FILTER (WHERE t.bytes BETWEEN 16384 AND 16777216) OVER (ORDER BY w.place) AS large
            FROM unnest(wanted) WITH ORDINALITY w(seq, place), LATERAL (
                -- Held to the years 1 to 9999.
                SELECT greatest(-719162, least(2932896, floor(
                           (date_part('epoch', t.created_at) + 60 * coalesce(t.utc_offset, 0)) / 86400
                       )))::integer AS day,
                       t.message, turnfold.bytes_of(t.message) AS bytes
                FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.seq = w.seq AND NOT t.redacted LIMIT 1
            ) t
        ) t WHERE t.bytes < 16384 OR greatest(t.bytes, t.large) <= 16777216
    );
END $$;

CREATE OR REPLACE FUNCTION turnfold.index_turns_next(conversation text, after integer, through integer, budget integer)
RETURNS TABLE (seq integer, message text, created_at timestamptz, tokens integer, pinned boolean)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    through := least(through, turnfold.first_beyond(conversation, after, through, 64 * budget::bigint));
    RETURN QUERY SELECT t.seq, t.message::text, t.created_at, t.tokens, t.pinned FROM (
        SELECT t.*, sum(t.tokens) OVER earlier AS spent
        FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.seq > after AND t.seq <= through
        WINDOW earlier AS (ORDER BY t.seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ) t WHERE coalesce(t.spent, 0) < budget ORDER BY t.seq;
END $$;

CREATE OR REPLACE FUNCTION turnfold.index_turns_newest(conversation text, after integer, most integer, budget integer)
RETURNS TABLE (seq integer, message text, created_at timestamptz, tokens integer, pinned boolean)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    after := greatest(after, (SELECT c.last_seq - most FROM turnfold.conversations c WHERE c.id = conversation));
    after := greatest(after, turnfold.newest_within(conversation, after, 64 * budget, 64 * budget) - 1);
    RETURN QUERY SELECT t.seq, t.message::text, t.created_at, t.tokens, t.pinned FROM (
        SELECT t.*, sum(t.tokens) OVER later AS spent
        FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.seq > after
        WINDOW later AS (ORDER BY t.seq DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        ORDER BY t.seq DESC LIMIT most
    ) t WHERE coalesce(t.spent, 0) < budget;
END $$;

CREATE OR REPLACE FUNCTION turnfold.index_replace(
    conversation text, holder uuid, first integer, added bytea, terms bytea, is_last boolean
) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '10s' AS $$
DECLARE
    last constant integer := first - 1 + length(added) / 6;
    cut constant bytea := int4send(first * 4);
    done integer := first - 1;
    piece bytea;
BEGIN
    PERFORM FROM turnfold.conversations c WHERE c.id = conversation FOR KEY SHARE;
    PERFORM FROM turnfold.conversations c WHERE c.id = conversation AND c.lease = holder;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    PERFORM turnfold.index_merge(conversation);
    DELETE FROM turnfold.index_postings p WHERE p.conversation_id = conversation AND (
        (p.block = first / 8192 AND (first = 1 OR mod(first, 8192) = 0 OR substr(p.postings, 1, 4) >= cut))
        OR (is_last AND p.block > first / 8192)
    );
    UPDATE turnfold.index_postings p SET postings = turnfold.index_trim(p.postings, 4, cut)
    WHERE p.conversation_id = conversation AND p.block = first / 8192 AND substr(p.postings, length(p.postings) - 3) >= cut;
    INSERT INTO turnfold.index_batches (conversation_id, first_seq, entries) VALUES (conversation, first, terms);
    PERFORM turnfold.index_merge(conversation);

    WHILE done < last LOOP
        piece := substr(added, (done - first + 1) * 6 + 1, (64 - mod(done, 64)) * 6);
        INSERT INTO turnfold.index_outlines AS o (conversation_id, page, records) VALUES (conversation, done / 64, piece)
        ON CONFLICT (conversation_id, page)
        DO UPDATE SET records = substr(overlay(o.records PLACING piece FROM mod(done, 64) * 6 + 1), 1, 64 * 6);
        done := done + length(piece) / 6;
    END LOOP;
    IF is_last THEN
        DELETE FROM turnfold.index_outlines o WHERE o.conversation_id = conversation AND o.page >= (last + 63) / 64;
        UPDATE turnfold.index_outlines o SET records = substr(o.records, 1, mod(last, 64) * 6)
        WHERE o.conversation_id = conversation AND o.page = last / 64;
    END IF;

    UPDATE turnfold.conversations c SET reindex_from = CASE WHEN NOT is_last THEN last + 1 END
    WHERE c.id = conversation AND c.lease = holder;
    IF NOT FOUND THEN
        RAISE 'the lease changed hands while the index was being replaced' USING ERRCODE = 'serialization_failure';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION turnfold.require_current_index(conversation text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    next_page integer;
BEGIN
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        next_page := turnfold.indexed_through(conversation) / 64;
        INSERT INTO turnfold.index_outlines (conversation_id, page, records) VALUES (conversation, next_page, '')
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            DELETE FROM turnfold.index_outlines o WHERE o.conversation_id = conversation AND o.page = next_page;
        END IF;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION turnfold.unindex_after(conversation text, seq integer) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    cut bytea;
    merged boolean;
BEGIN
    PERFORM turnfold.require_current_index(conversation);
    IF seq >= turnfold.indexed_through(conversation) THEN
        RETURN;
    END IF;
    cut := int4send((seq + 1) * 4);
    merged := NOT EXISTS (
        SELECT FROM turnfold.index_batches b WHERE b.conversation_id = conversation AND b.first_seq <= seq + 1
    );

    DELETE FROM turnfold.index_outlines o WHERE o.conversation_id = conversation AND o.page >= (seq + 63) / 64;
    UPDATE turnfold.index_outlines o SET records = substr(o.records, 1, mod(seq, 64) * 6)
    WHERE o.conversation_id = conversation AND o.page = seq / 64;

    DELETE FROM turnfold.index_batches b WHERE b.conversation_id = conversation AND b.first_seq > seq;
    UPDATE turnfold.index_batches b SET entries = turnfold.index_trim(b.entries, 8, cut)
    WHERE b.conversation_id = conversation AND substr(b.entries, length(b.entries) - 3) >= cut;

    IF merged THEN
        DELETE FROM turnfold.index_postings p
        WHERE p.conversation_id = conversation AND p.block >= seq / 8192 AND substr(p.postings, 1, 4) >= cut;
        UPDATE turnfold.index_postings p SET postings = turnfold.index_trim(p.postings, 4, cut)
        WHERE p.conversation_id = conversation AND p.block = seq / 8192
          AND substr(p.postings, length(p.postings) - 3) >= cut;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION turnfold.read_context(conversation text)
RETURNS TABLE (seq integer, tokens integer, pinned boolean, role text, at double precision, body text)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY SELECT 0, NULL::integer, NULL::boolean, s.facts::text, NULL::double precision, json_build_array(
        c.last_seq, c.last_user_seq, c.due_at IS NOT NULL, p.definition::text, s.text, s.facts_text, s.tokens,
        s.through, s.start_after, s.held, s.anchor, s.anthropic, s.changes, s.trimmed_chars, s.seen_seq
    )::text FROM turnfold.conversations c
    JOIN turnfold.policies p ON p.name = c.policy
    LEFT JOIN turnfold.summaries s ON s.conversation_id = c.id AND s.number = c.summary
    WHERE c.id = conversation;
    RETURN QUERY SELECT v.seq, v.tokens, v.pinned, v.role, v.at, v.message
    FROM turnfold.read_view(conversation, true) v WHERE v.head IS NULL;
END $$;

CREATE OR REPLACE FUNCTION turnfold.store_turns(
    conversation text, messages json, roles text[], counts integer[], pins boolean[], times timestamptz[],
    batch_key text, policy_name text,
    are_counted boolean DEFAULT true, after_seq integer DEFAULT NULL,
    keys text[] DEFAULT NULL, erased boolean[] DEFAULT NULL,
    OUT last_seq integer, OUT wake boolean
)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT * INTO last_seq, wake FROM turnfold.write_turns(
        conversation, messages, roles, counts, pins, times, batch_key, policy_name, are_counted, after_seq, keys, erased
    );
END $$;

CREATE OR REPLACE FUNCTION turnfold.claim(conversation text, worker_name text, lease_seconds double precision) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    RETURN turnfold.take_lease(conversation, worker_name, lease_seconds, NULL);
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
    UPDATE turnfold.conversations SET
        policy = c.policy, last_seq = c.last_seq, last_user_seq = c.last_user_seq, leading_turns = c.leading_turns,
        running_tokens = c.running_tokens, updated_at = stamp,
        large_through = CASE WHEN pg_column_size(messages) > 8192 * least(size, 100) THEN c.last_seq
            ELSE coalesce(large_through, c.last_seq - size) END,
        due_at = CASE WHEN became_due THEN stamp ELSE due_at END,
        sweep_at = CASE WHEN became_due THEN stamp ELSE sweep_at END
    WHERE id = conversation;
    last_seq := c.last_seq;
END $$;

CREATE OR REPLACE FUNCTION turnfold.policy_text(p turnfold.policies) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p.additions IS NULL THEN p.definition::text
        ELSE left(p.definition::text, -1) || ',' || substr(p.additions::text, 2) END
$$;

CREATE OR REPLACE FUNCTION turnfold.read_view(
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
                'changed_through', coalesce(c.changed_through, s.seen_seq + 1, 0), 'due', c.due_at IS NOT NULL,
                'held_back', earlier IS NOT NULL, 'policy', turnfold.policy_text(p),
                'number', s.number, 'text', s.text, 'facts_text', s.facts_text, 'tokens', s.tokens, 'through', s.through,
                'start_after', s.start_after, 'held', s.held, 'anchor', s.anchor, 'format', s.format,
                'anthropic', s.anthropic, 'trimmed_chars', s.trimmed_chars, 'changes', s.changes, 'notes', s.notes
            )::text AS head
        INTO h FROM turnfold.conversations c
        JOIN turnfold.policies p ON p.name = c.policy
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

CREATE OR REPLACE FUNCTION turnfold.summary_of_exchange(conversation text) RETURNS integer
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    RETURN (
        SELECT made.summary FROM turnfold.conversations c
        JOIN turnfold.policies p ON p.name = c.policy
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

CREATE OR REPLACE FUNCTION turnfold.exchange_start(conversation text, last_seq integer, most_turns bigint, most_tokens bigint)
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

ALTER FUNCTION turnfold.read_turns SET enable_bitmapscan = off SET max_parallel_workers_per_gather = 0 SET jit = off;
