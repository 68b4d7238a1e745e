CREATE OR REPLACE FUNCTION turnfold.json_fault(raw text, value jsonb) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN CASE
        WHEN value @? 'strict $.** ? (@.type() == "number" && @.abs() > 1.7976931348623157e308)'
            THEN 'holds a number that is too large'
        -- jsonb forgets the first of two equal keys, whose value would pass unchecked.
        WHEN (
            SELECT min(quotes) < max(quotes) FROM unnest(ARRAY[raw, value::text]) form,
                replace(replace(form, E'\\\\', ''), E'\\"', '') bare,
                LATERAL (SELECT octet_length(bare) - octet_length(replace(bare, '"', ''))) q (quotes)
        ) THEN 'repeats a key'
    END;
END $$;

CREATE OR REPLACE FUNCTION turnfold.is_deeper(value jsonb, depth integer) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT value @? format('strict $.**{%s} ? (@.type() == "object" || @.type() == "array")', depth)::jsonpath
$$;

CREATE OR REPLACE FUNCTION turnfold.check_metadata(metadata json, size integer, max_depth integer) RETURNS json
LANGUAGE plpgsql STABLE AS $$
DECLARE
    is_shared constant boolean := json_typeof(metadata) <> 'array';
    items constant json := CASE WHEN is_shared THEN json_build_array(metadata) ELSE metadata END;
    item json;
    value jsonb;
BEGIN
    IF NOT is_shared AND json_array_length(items) <> size THEN
        RAISE 'metadata is an array of % for % messages; pass one object for all, or one for each. Nothing was stored.',
            json_array_length(items), size USING ERRCODE = 'TF001';
    END IF;
    PERFORM turnfold.check_limit(
        'max_batch_bytes', octet_length(metadata::text)::bigint * CASE WHEN is_shared THEN size ELSE 1 END, 268435456
    );
    FOR item IN SELECT json_array_elements(items) LOOP
        IF json_typeof(item) NOT IN ('object', 'null') THEN
            RAISE 'metadata is a JSON %; expected an object. Nothing was stored.', json_typeof(item) USING ERRCODE = 'TF001';
        END IF;
        PERFORM turnfold.check_limit('max_metadata_bytes', octet_length(item::text), 65536);
        value := turnfold.inspect(item::text);
        IF turnfold.json_fault(item::text, value) IS NOT NULL THEN
            RAISE 'metadata %. Nothing was stored.', turnfold.json_fault(item::text, value) USING ERRCODE = 'TF001';
        ELSIF turnfold.is_deeper(value, max_depth) THEN
            RAISE 'metadata is nested too deeply; the limit is % (turnfold.max_depth). Nothing was stored.', max_depth
                USING ERRCODE = 'TF004';
        END IF;
    END LOOP;
    RETURN CASE WHEN is_shared THEN array_to_json(array_fill(metadata, ARRAY[size])) ELSE metadata END;
EXCEPTION WHEN numeric_value_out_of_range THEN
    RAISE 'metadata holds a number that is too large. Nothing was stored.' USING ERRCODE = 'TF001';
END $$;

CREATE OR REPLACE FUNCTION turnfold.append(
    conversation_id text, messages json,
    key text DEFAULT NULL, at timestamptz DEFAULT NULL, pinned boolean DEFAULT false, policy text DEFAULT NULL,
    tenant text DEFAULT 'default', user_id text DEFAULT NULL, metadata json DEFAULT NULL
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
    IF user_id !~ '[^[:space:]]' THEN
        RAISE 'the user is empty; pass text that names one. Nothing was stored.' USING ERRCODE = 'TF001';
    END IF;
    tenant := turnfold.check_tenant(tenant);
    -- It would be taken for the key of a tenant's own policy.
    IF ascii(policy) = 31 THEN
        RAISE 'no policy''s name begins with a control character. Nothing was stored.' USING ERRCODE = 'TF003';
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
    PERFORM turnfold.check_limit('max_id_length', greatest(length(conversation_id), length(key), length(user_id)), 256),
        turnfold.check_limit('max_batch_messages', size, 10000),
        turnfold.check_limit('max_batch_bytes', octet_length(messages::text), 268435456);
    IF metadata IS NOT NULL THEN
        metadata := turnfold.check_metadata(metadata, size, max_depth);
    END IF;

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
                ELSE turnfold.json_fault(raw, message)
            END;
            IF cause IS NOT NULL THEN
                RAISE 'message % of % %. Nothing was stored.', n, size, cause USING ERRCODE = 'TF001';
            END IF;
            IF turnfold.is_deeper(message, max_depth) THEN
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
        turnfold.key_of(tenant, conversation_id), messages, roles, counts, array_fill(coalesce(pinned, false), ARRAY[size]),
        array_fill(at, ARRAY[size]), key, policy, false, user_key => turnfold.key_of(tenant, user_id), metadata => metadata
    )).last_seq;
END $$;

CREATE OR REPLACE FUNCTION turnfold.context(conversation_id text, tenant text DEFAULT 'default') RETURNS json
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

CREATE OR REPLACE FUNCTION turnfold.turn_id(stored uuid, conversation text, seq integer, created_at timestamptz) RETURNS uuid
LANGUAGE sql STABLE AS $$
    SELECT coalesce(stored, encode(substr(
        sha256(convert_to(conversation, 'UTF8') || int4send(seq) || timestamptz_send(created_at)), 1, 16
    ), 'hex')::uuid)
$$;

CREATE OR REPLACE FUNCTION turnfold.holders_of(conversation text, turn integer) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT t.conversation_id FROM turnfold.turns own, (
        SELECT conversation COLLATE "C" AS id
        UNION SELECT kin.id FROM turnfold.conversations c JOIN turnfold.conversations kin ON kin.family = c.family
        WHERE c.id = conversation
    ) kin JOIN turnfold.turns t ON t.conversation_id = kin.id AND t.seq = turn
    WHERE own.conversation_id = conversation AND own.seq = turn
        AND turnfold.turn_id(t.id, t.conversation_id, t.seq, t.created_at) = turnfold.turn_id(own.id, conversation, turn, own.created_at)
    ORDER BY 1;
END $$;

CREATE OR REPLACE FUNCTION turnfold.fork(conversation text, branch text, at_seq integer, OUT last_seq integer, OUT due boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '25ms' AS $$
DECLARE
    c turnfold.conversations;
    moved constant jsonb := jsonb_build_object('conversation_id', branch);
    stamp constant timestamptz := clock_timestamp();
    kin uuid;
BEGIN
    -- Keeps edits and deletion out until the copy is visible. Appends and folds go on, so one statement copies all.
    PERFORM FROM turnfold.conversations WHERE id = conversation FOR KEY SHARE;
    SELECT * INTO c FROM turnfold.conversations WHERE id = conversation;
    IF NOT FOUND THEN
        RAISE 'there is no such conversation to fork; `conversations` lists them. Nothing was stored.' USING ERRCODE = 'TF009';
    END IF;
    IF at_seq > c.last_seq THEN
        RAISE 'the conversation ends at turn %, so it cannot be forked at turn %. Nothing was stored.', c.last_seq, at_seq
            USING ERRCODE = 'TF011';
    END IF;
    at_seq := coalesce(at_seq, c.last_seq);

    WITH made AS (
        INSERT INTO turnfold.conversations
        SELECT r.* FROM turnfold.conversations o, jsonb_populate_record(o, jsonb_build_object(
            'id', branch, 'created_at', stamp, 'updated_at', stamp, 'calls', 0, 'prompt_tokens', 0, 'completion_tokens', 0,
            'listed_at', stamp, 'stalls', NULL, 'alone', NULL
        )) r WHERE o.id = conversation ON CONFLICT DO NOTHING RETURNING *
    ), turns AS (
        INSERT INTO turnfold.turns
        SELECT r.* FROM made, turnfold.turns o, jsonb_populate_record(
            o, moved || jsonb_build_object('id', turnfold.turn_id(o.id, o.conversation_id, o.seq, o.created_at))
        ) r WHERE o.conversation_id = conversation AND o.seq <= at_seq
    ), summaries AS (
        INSERT INTO turnfold.summaries
        SELECT r.* FROM made, turnfold.summaries o, jsonb_populate_record(o, moved) r
        WHERE o.conversation_id = conversation AND o.generation IN (made.generation, made.draft_generation)
            AND (o.reach <= at_seq OR o.number = made.summary)
    ), facts AS (
        INSERT INTO turnfold.facts
        SELECT r.* FROM made, turnfold.facts o, jsonb_populate_record(o, moved) r
        WHERE o.conversation_id = conversation AND o.generation IN (made.generation, made.draft_generation) AND o.seq <= at_seq
    ), outlines AS (
        INSERT INTO turnfold.index_outlines
        SELECT r.* FROM made, turnfold.index_outlines o, jsonb_populate_record(o, moved) r
        WHERE o.conversation_id = conversation AND o.page <= at_seq / 64
    ), batches AS (
        INSERT INTO turnfold.index_batches
        SELECT r.* FROM made, turnfold.index_batches o, jsonb_populate_record(o, moved) r
        WHERE o.conversation_id = conversation AND o.first_seq <= at_seq
    ), postings AS (
        INSERT INTO turnfold.index_postings
        SELECT r.* FROM made, turnfold.index_postings o, jsonb_populate_record(o, moved) r
        WHERE o.conversation_id = conversation AND substr(o.postings, 1, 4) < int4send((at_seq + 1) * 4)
    )
    SELECT * INTO c FROM made;
    IF NOT FOUND THEN
        RAISE 'a conversation has the id that was given for the fork; choose a new id, or delete that one. Nothing was stored.'
            USING ERRCODE = 'TF010';
    END IF;

    last_seq := at_seq;
    IF at_seq < c.last_seq THEN
        -- A rewind would keep the facts that were added later. What was forgotten stays forgotten.
        UPDATE turnfold.conversations SET corrections = (
            SELECT json_agg(item ORDER BY place) FROM json_array_elements(corrections) WITH ORDINALITY i (item, place)
            WHERE item ->> 'kind' <> 'added' OR (item ->> 'seq')::integer <= at_seq
        ) WHERE id = branch AND corrections IS NOT NULL;
        due := (turnfold.rewind(branch, at_seq, NULL)).due;
    ELSE
        due := turnfold.reschedule(c, true);
    END IF;
    PERFORM turnfold.drop_user_memory(branch);
    -- Last, since appends wait for this.
    IF c.family IS NULL THEN
        UPDATE turnfold.conversations SET family = coalesce(family, gen_random_uuid()) WHERE id = conversation RETURNING family INTO kin;
        UPDATE turnfold.conversations SET family = kin WHERE id = branch;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION turnfold.redact_copies(conversation text, turn integer, was uuid, blank json, blank_tokens integer)
RETURNS TABLE (holder text, due boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '25ms' AS $$
DECLARE
    locked text[] := '{}';
    holders text[];
    t turnfold.turns;
BEGIN
    -- A holder may be forked until it is locked.
    LOOP
        holders := ARRAY(SELECT turnfold.holders_of(conversation, turn));
        EXIT WHEN holders <@ locked;
        PERFORM FROM turnfold.conversations WHERE id = ANY (holders) ORDER BY id FOR UPDATE;
        locked := holders;
    END LOOP;
    FOREACH holder IN ARRAY holders LOOP
        SELECT * INTO t FROM turnfold.turns WHERE conversation_id = holder AND seq = turn;
        EXIT WHEN turnfold.turn_id(t.id, holder, turn, t.created_at) <> was;
        due := false;
        -- Doing it twice would only cost the later summaries again.
        IF NOT t.redacted OR t.metadata IS NOT NULL THEN
            due := turnfold.redact(holder, turn, sha256(convert_to(t.message::text, 'UTF8')), blank, blank_tokens);
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION turnfold.version_of(c turnfold.conversations) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT c.edits || ' ' || turnfold.turn_id(t.id, t.conversation_id, t.seq, t.created_at)
    FROM turnfold.turns t WHERE t.conversation_id = c.id AND t.seq = c.last_seq
$$;

CREATE OR REPLACE FUNCTION turnfold.sync_turns(
    conversation text, seen_version text, keep integer, replaced_as text, messages json, roles text[], counts integer[],
    erased boolean[], policy_name text, user_key text, request json, prompt_seqs integer[], prompts json, prompt_counts integer[],
    OUT last_seq integer, OUT due boolean, OUT fork_due boolean
)
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    c turnfold.conversations;
    wake boolean;
BEGIN
    SELECT * INTO c FROM turnfold.conversations WHERE id = conversation FOR NO KEY UPDATE;
    IF turnfold.version_of(c) IS DISTINCT FROM seen_version THEN
        RETURN;
    END IF;
    IF keep < c.last_seq THEN
        PERFORM turnfold.lock_briefly(conversation);
        IF replaced_as IS NOT NULL THEN
            fork_due := (turnfold.fork(conversation, replaced_as, NULL)).due;
            -- The source gets its user only below, and erasure must reach both.
            UPDATE turnfold.conversations SET user_id = user_key, memory_at = clock_timestamp()
            WHERE id = replaced_as AND user_id IS NULL AND user_key IS NOT NULL;
        END IF;
        due := (turnfold.rewind(conversation, keep, NULL)).due;
    END IF;
    SELECT w.last_seq, w.wake INTO last_seq, wake FROM turnfold.write_turns(
        conversation, messages, roles, counts, array_fill(false, ARRAY[cardinality(roles)]), NULL, NULL, policy_name,
        after_seq => keep, erased => erased, request => request, briefly => true, user_key => user_key
    ) w;
    due := wake OR due;
    IF cardinality(prompt_seqs) > 0 THEN
        -- They are pinned, so no summary or threshold depends on them. Earlier replies were made from another context.
        UPDATE turnfold.turns t SET message = p.message, tokens = p.tokens, counted = true
        FROM ROWS FROM (unnest(prompt_seqs), json_array_elements(prompts), unnest(prompt_counts)) p (seq, message, tokens)
        WHERE t.conversation_id = conversation AND t.seq = p.seq;
        UPDATE turnfold.conversations o SET redactions = coalesce(o.redactions, 0) + 1, changed_through = o.last_seq + 1
        WHERE o.id = conversation;
    END IF;
EXCEPTION WHEN SQLSTATE 'TF005' THEN
    last_seq := NULL;  -- both created the conversation
END $$;

CREATE OR REPLACE FUNCTION turnfold.added_facts(corrections jsonb, notes text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT E'[Facts added on request, with only a user''s authority; later statements prevail]\n' || string_agg(
        '- ' || (item ->> 'date') || ', after #' || (item ->> 'seq') || ': "' || (item ->> 'text') || '"', E'\n' ORDER BY place
    )
    FROM jsonb_array_elements(corrections) WITH ORDINALITY i (item, place)
    WHERE item ->> 'kind' = 'added' AND NOT EXISTS (
        SELECT FROM jsonb_array_elements(turnfold.inspect(notes) -> 'retired') retired
        WHERE retired -> 0 = item -> 'id' AND retired -> 1 > item -> 'seq'
    )
$$;

CREATE OR REPLACE FUNCTION turnfold.corrections_through(corrections json, last_seq integer) RETURNS json
LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT json_agg(item || CASE item ->> 'kind'
        WHEN 'added' THEN jsonb_build_object('seq', least(seq, last_seq))
        ELSE jsonb_build_object('seq', CASE WHEN seq <= last_seq THEN seq ELSE 0 END, 'through', least(through, last_seq))
    END ORDER BY place)
    FROM jsonb_array_elements(corrections::jsonb) WITH ORDINALITY i (item, place), jsonb_to_record(item) r (seq integer, through integer)
$$;

CREATE OR REPLACE FUNCTION turnfold.holders_of_fact(conversation text, turn integer, added text) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT conversation COLLATE "C"
    UNION SELECT holder COLLATE "C" FROM turnfold.holders_of(conversation, turn) holder
    UNION SELECT kin.id FROM turnfold.conversations c JOIN turnfold.conversations kin ON kin.family = c.family
    WHERE c.id = conversation AND added IS NOT NULL
        AND kin.corrections::jsonb @> jsonb_build_array(jsonb_build_object('kind', 'added', 'id', added))
    ORDER BY 1;
END $$;

CREATE OR REPLACE FUNCTION turnfold.edit_version(c turnfold.conversations) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT encode(sha256(convert_to(concat_ws(' ', date_part('epoch', c.created_at), c.edits, c.corrections), 'UTF8')), 'hex')
$$;

CREATE OR REPLACE FUNCTION turnfold.correct(conversation text, turn integer, added text, changes jsonb) RETURNS json
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    c turnfold.conversations;
    holder text;
    change jsonb;
    due text[] := '{}';
BEGIN
    FOR holder, change IN SELECT * FROM jsonb_each(changes) ORDER BY key COLLATE "C" LOOP
        PERFORM turnfold.lock_briefly(holder);
        SELECT * INTO c FROM turnfold.conversations WHERE id = holder;
        IF NOT FOUND OR turnfold.edit_version(c) <> change ->> 'version'
            OR (change ? 'summaries' AND c.last_summary <> (change ->> 'last_summary')::integer)
        THEN
            RETURN NULL;
        END IF;
    END LOOP;
    IF EXISTS (SELECT FROM turnfold.holders_of_fact(conversation, turn, added) h WHERE NOT changes ? h) THEN
        RETURN NULL;
    END IF;

    FOR holder, change IN SELECT * FROM jsonb_each(changes) LOOP
        -- As after a redaction, earlier replies were made from a context that no read gives again.
        UPDATE turnfold.conversations SET
            corrections = (change -> 'corrections')::json, redactions = coalesce(redactions, 0) + 1, changed_through = last_seq + 1
        WHERE id = holder RETURNING * INTO c;
        PERFORM turnfold.drop_user_memory(holder);
        CONTINUE WHEN NOT change ? 'summaries';
        -- Earlier summaries too: a rewind or a fork would bring them back.
        UPDATE turnfold.summaries s SET text = n.text, facts_text = n.facts_text, facts = n.facts::json, notes = n.notes, tokens = n.tokens
        FROM jsonb_to_recordset(change -> 'summaries') n (number integer, text text, facts_text text, facts text, notes text, tokens integer)
        WHERE s.conversation_id = holder AND s.number = n.number;
        c.edits := c.edits + 1;  -- a fold in flight has read the fact
        IF turnfold.reschedule(c, true) THEN
            due := due || holder;
        END IF;
    END LOOP;
    RETURN to_json(due);
END $$;

CREATE OR REPLACE FUNCTION turnfold.forget_after(c turnfold.conversations, keep_through integer) RETURNS turnfold.conversations
LANGUAGE plpgsql AS $$
DECLARE
    head integer;
BEGIN
    c.edits := c.edits + 1;
    PERFORM turnfold.unindex_after(c.id, keep_through);
    PERFORM turnfold.drop_user_memory(c.id);
    -- Regenerating a reply, the usual case, reaches no summary.
    IF c.draft_generation IS NOT NULL OR c.generation > 0 OR EXISTS (
        SELECT FROM turnfold.summaries s WHERE s.conversation_id = c.id AND s.number = c.summary AND s.reach > keep_through
    ) THEN
        DELETE FROM turnfold.summaries s WHERE s.conversation_id = c.id AND s.reach > keep_through;
        SELECT max(s.number) FILTER (WHERE s.generation = c.generation), max(s.number) FILTER (WHERE s.generation = c.draft_generation)
        INTO head, c.draft_summary FROM turnfold.summaries s WHERE s.conversation_id = c.id;
        c.summary := head;
        DELETE FROM turnfold.facts f WHERE f.conversation_id = c.id
            AND f.summary > coalesce(CASE f.generation WHEN c.generation THEN head WHEN c.draft_generation THEN c.draft_summary END, 0);
        UPDATE turnfold.facts f SET replaced_by = NULL, replaced_in = NULL WHERE f.conversation_id = c.id
            AND f.replaced_in > CASE f.generation WHEN c.generation THEN head ELSE c.draft_summary END;
    END IF;
    RETURN turnfold.with_summary(c, c.summary);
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
    IF c.corrections IS NOT NULL THEN
        UPDATE turnfold.conversations SET corrections = turnfold.corrections_through(corrections, to_seq) WHERE id = conversation;
    END IF;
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
    UPDATE turnfold.turns t SET message = blank, tokens = blank_tokens, counted = true, redacted = true, metadata = NULL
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
    DELETE FROM turnfold.user_memory WHERE conversation_id = conversation;
    DELETE FROM turnfold.facts WHERE conversation_id = conversation;
    DELETE FROM turnfold.summaries WHERE conversation_id = conversation;
    DELETE FROM turnfold.turns WHERE conversation_id = conversation;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION turnfold.erase_conversation(conversation text, user_key text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '10s' AS $$
BEGIN
    PERFORM FROM turnfold.conversations c WHERE c.id = conversation AND (user_key IS NULL OR c.user_id = user_key) FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    RETURN turnfold.delete_conversation(conversation);
END $$;

CREATE OR REPLACE FUNCTION turnfold.erase_unheld(keys text[], user_key text, most_turns integer) RETURNS SETOF text
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    conversation text COLLATE "C";
    size integer;
BEGIN
    FOREACH conversation IN ARRAY keys LOOP
        SELECT c.last_seq INTO size FROM turnfold.conversations c WHERE c.id = conversation FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        IF turnfold.erase_conversation(conversation, user_key) THEN
            RETURN NEXT conversation;
            most_turns := most_turns - size;
            EXIT WHEN most_turns <= 0;
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION turnfold.reschedule(c turnfold.conversations, may_be_due boolean) RETURNS boolean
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

CREATE OR REPLACE FUNCTION turnfold.speakers_day(at timestamptz, utc_offset smallint) RETURNS integer
LANGUAGE sql STABLE AS $$
    SELECT greatest(-719162, least(2932896, floor((date_part('epoch', at) + 60 * coalesce(utc_offset, 0)) / 86400)))::integer
$$;

CREATE OR REPLACE FUNCTION turnfold.index_turns_quoted(conversation text, wanted integer[]) RETURNS text
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN (
        SELECT concat('[', string_agg(concat('[', t.seq, ',', t.day, ',', t.message, ']'), ','), ']') FROM (
            SELECT w.seq, t.*, sum(t.bytes) FILTER (WHERE t.bytes BETWEEN 16384 AND 16777216) OVER (ORDER BY w.place) AS large
            FROM unnest(wanted) WITH ORDINALITY w(seq, place), LATERAL (
                SELECT turnfold.speakers_day(t.created_at, t.utc_offset) AS day, t.message, turnfold.bytes_of(t.message) AS bytes
                FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.seq = w.seq AND NOT t.redacted LIMIT 1
            ) t
        ) t WHERE t.bytes < 16384 OR greatest(t.bytes, t.large) <= 16777216
    );
END $$;

CREATE OR REPLACE FUNCTION turnfold.index_merge(conversation text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    pending bytea;
    owner constant text := (SELECT c.user_id FROM turnfold.conversations c WHERE c.id = conversation);
BEGIN
    WITH taken AS (
        DELETE FROM turnfold.index_batches b WHERE b.conversation_id = conversation RETURNING b.first_seq, b.entries
    )
    SELECT string_agg(entries, '' ORDER BY first_seq) INTO pending FROM taken;

    INSERT INTO turnfold.index_postings AS p (conversation_id, term, block, postings, user_id)
    SELECT conversation, e.term, e.block, string_agg(e.posting, '' ORDER BY e.at), owner
    FROM (
        SELECT at, substr(pending, at + 1, 4) AS term, substr(pending, at + 5, 4) AS posting,
               get_byte(pending, at + 4) * 512 + get_byte(pending, at + 5) * 2 + get_byte(pending, at + 6) / 128 AS block
        FROM generate_series(0, length(pending) - 8, 8) at
    ) e
    GROUP BY e.term, e.block
    ON CONFLICT (conversation_id, term, block) DO UPDATE SET postings = p.postings || excluded.postings;
END $$;

CREATE OR REPLACE FUNCTION turnfold.lane_of(policy text, only_indexing boolean) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN only_indexing THEN '' ELSE policy END
$$;

CREATE OR REPLACE FUNCTION turnfold.folds_running(tenant_name text) RETURNS integer
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
BEGIN
    RETURN (SELECT count(*) FROM turnfold.conversations WHERE turnfold.tenant_of(id) = tenant_name AND lease_until > now());
END $$;

CREATE OR REPLACE FUNCTION turnfold.lanes(after_tenant text, after_policy text, most integer, enough integer, quotas json)
RETURNS TABLE (
    tenant text, policy text, endpoint text, running integer, free_slots integer, calls integer, shared_calls integer
)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
DECLARE
    at_tenant text COLLATE "C" := after_tenant;
    at_policy text COLLATE "default" := after_policy;
    counted text;
    wrapped boolean := false;
    paused boolean;
    l turnfold.tenant_limits;
    some_id text;
BEGIN
    WHILE most > 0 LOOP
        SELECT turnfold.tenant_of(c.id), turnfold.lane_of(c.policy, c.only_indexing), c.id INTO at_tenant, at_policy, some_id
        FROM turnfold.conversations c
        WHERE c.due_at IS NOT NULL
            AND (turnfold.tenant_of(c.id), turnfold.lane_of(c.policy, c.only_indexing)) > (at_tenant, at_policy)
            AND greatest(c.due_at, c.retry_at, c.lease_until) <= now()
        ORDER BY turnfold.tenant_of(c.id), turnfold.lane_of(c.policy, c.only_indexing) LIMIT 1;
        IF NOT FOUND THEN
            EXIT WHEN wrapped;
            wrapped := true;
            at_tenant := '';
            at_policy := '';
            CONTINUE;
        END IF;
        EXIT WHEN wrapped AND (at_tenant, at_policy) > (after_tenant, after_policy);
        IF at_tenant IS DISTINCT FROM tenant THEN
            EXIT WHEN enough <= 0;
            SELECT * INTO l FROM turnfold.tenant_limits t WHERE t.tenant = at_tenant;
            running := turnfold.folds_running(at_tenant);
            free_slots := l.slots - least(running, l.slots);
        END IF;
        tenant := at_tenant;
        policy := at_policy;
        endpoint := turnfold.endpoint_of(some_id, policy);
        SELECT greatest(e.paused_until, e.probe_until) > now() INTO paused FROM turnfold.endpoints e WHERE e.name = endpoint;
        calls := CASE WHEN paused AND policy <> '' THEN 0 END;
        shared_calls := calls;
        IF paused IS NOT TRUE AND policy <> '' AND num_nonnulls(quotas ->> endpoint, l.calls_per_minute, l.tokens_per_day) > 0 THEN
            SELECT q.calls, q.shared INTO calls, shared_calls
            FROM turnfold.calls_left(tenant, endpoint, (quotas ->> endpoint)::integer, false) q;
        END IF;
        IF running = 0 AND 0 IS DISTINCT FROM least(calls, free_slots) AND tenant IS DISTINCT FROM counted THEN
            enough := enough - 1;
            counted := tenant;
        END IF;
        most := most - 1;
        RETURN NEXT;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION turnfold.lock_in_lane(tenant_name text, policy_name text, most integer, live boolean, queued text[])
RETURNS text[]
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    nearest constant integer := most + CASE WHEN queued IS NULL THEN 20 ELSE 200 END;
    ids text[];
BEGIN
    IF most <= 0 THEN
        RETURN '{}';
    ELSIF live THEN
        ids := ARRAY(
            SELECT id FROM (
                SELECT id, updated_at FROM turnfold.conversations
                WHERE due_at IS NOT NULL AND turnfold.tenant_of(id) = tenant_name
                    AND turnfold.lane_of(policy, only_indexing) = policy_name
                    AND greatest(due_at, retry_at, lease_until) <= now()
                    AND (queued IS NULL OR (sweep_at <= now() AND id <> ALL (queued)))
                ORDER BY greatest(due_at, retry_at, lease_until) DESC LIMIT nearest
            ) near ORDER BY updated_at DESC
        );
    ELSE
        ids := ARRAY(
            SELECT id FROM (
                SELECT id, due_at FROM turnfold.conversations
                WHERE due_at IS NOT NULL AND turnfold.tenant_of(id) = tenant_name
                    AND turnfold.lane_of(policy, only_indexing) = policy_name
                    AND greatest(due_at, retry_at, lease_until) <= now()
                    AND (queued IS NULL OR (sweep_at <= now() AND id <> ALL (queued)))
                ORDER BY greatest(due_at, retry_at, lease_until) LIMIT nearest
            ) near ORDER BY due_at
        );
    END IF;
    RETURN ARRAY(
        SELECT locked.id FROM unnest(ids) near (id), LATERAL (
            SELECT c.id FROM turnfold.conversations c
            WHERE c.id = near.id AND num_nonnulls(c.due_at) = 1 AND greatest(c.due_at, c.retry_at, c.lease_until) <= now()
                AND (queued IS NULL OR c.sweep_at <= now())
            FOR NO KEY UPDATE SKIP LOCKED
        ) locked LIMIT most
    );
END $$;

CREATE OR REPLACE FUNCTION turnfold.sweep_lane(
    tenant_name text, policy_name text, most integer, live integer, queued text[], again_seconds double precision
) RETURNS SETOF text
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    ids text[] := turnfold.lock_in_lane(tenant_name, policy_name, live, true, queued);
BEGIN
    ids := ids || turnfold.lock_in_lane(tenant_name, policy_name, most - cardinality(ids), false, queued || ids);
    UPDATE turnfold.conversations SET sweep_at = now() + make_interval(secs => again_seconds) WHERE id = ANY (ids);
    RETURN QUERY SELECT unnest(ids);
END $$;

CREATE OR REPLACE FUNCTION turnfold.lease_next(
    named text, last_tenant text, quotas json, worker_name text, lease_seconds double precision, own_analyzer text
) RETURNS json
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    own constant text := turnfold.tenant_of(named);
    lane record;
    other text;
BEGIN
    -- A fold with no call to make is soon over, and still indexes its turns. So the named one needs none.
    FOR lane IN
        SELECT * FROM turnfold.lanes(last_tenant || chr(1), '', 100, 1, quotas) WITH ORDINALITY l
        WHERE l.free_slots IS DISTINCT FROM 0 AND (l.calls IS DISTINCT FROM 0 OR l.tenant = own)
        ORDER BY l.running, min(l.ordinality) OVER (PARTITION BY l.tenant), random()
    LOOP
        IF lane.tenant = own THEN
            EXIT WHEN lane.policy = '' OR lane.calls = 0
                OR NOT EXISTS (SELECT FROM turnfold.conversations WHERE id = named AND only_indexing);
        END IF;
        other := (turnfold.lock_in_lane(lane.tenant, lane.policy, 1, random() < 0.5, NULL))[1];
        IF other IS NOT NULL THEN
            -- Even if its tenant's last slot has just gone: waiting for the named row now would hold this one.
            RETURN turnfold.lease_within_limits(other, worker_name, lease_seconds, own_analyzer);
        END IF;
    END LOOP;
    RETURN turnfold.lease_within_limits(named, worker_name, lease_seconds, own_analyzer);
END $$;

CREATE OR REPLACE FUNCTION turnfold.lease_within_limits(
    conversation text, worker_name text, lease_seconds double precision, own_analyzer text
) RETURNS json
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET lock_timeout = '1s' AS $$
DECLARE
    l turnfold.tenant_limits;
    state json;
BEGIN
    SELECT * INTO l FROM turnfold.tenant_limits WHERE tenant = turnfold.tenant_of(conversation);
    IF l.slots IS NOT NULL THEN
        IF turnfold.folds_running(l.tenant) >= l.slots THEN
            RETURN NULL;
        END IF;
        -- The conversation first, since that wait may be long. The write makes claims take turns at any isolation level.
        PERFORM FROM turnfold.conversations WHERE id = conversation FOR NO KEY UPDATE;
        UPDATE turnfold.tenant_limits SET slots = slots WHERE tenant = l.tenant;
        IF turnfold.folds_running(l.tenant) >= l.slots THEN
            RETURN NULL;
        END IF;
    END IF;
    state := turnfold.grant_lease(conversation, worker_name, lease_seconds, own_analyzer);
    IF state IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT json_build_object(
            'id', c.id, 'state', state, 'endpoint', turnfold.endpoint_of(c.id, c.policy), 'tenants_endpoint', l.endpoint,
            'has_own_quota', num_nonnulls(l.calls_per_minute, l.tokens_per_day) > 0
        ) FROM turnfold.conversations c WHERE c.id = conversation
    );
END $$;

CREATE OR REPLACE FUNCTION turnfold.take_lease(
    conversation text, worker_name text, lease_seconds double precision, own_analyzer text
) RETURNS json
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    IF EXISTS (SELECT FROM turnfold.tenant_limits WHERE tenant = turnfold.tenant_of(conversation)) OR EXISTS (
        SELECT FROM turnfold.conversations WHERE id = conversation AND (
            turnfold.endpoint_of(id, policy) <> 'default' OR corrections IS NOT NULL
            OR (only_indexing AND requested_seq IS NULL)
        )
    ) THEN
        RETURN NULL;
    END IF;
    RETURN turnfold.grant_lease(conversation, worker_name, lease_seconds, own_analyzer);
END $$;

CREATE OR REPLACE FUNCTION turnfold.grant_lease(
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

CREATE OR REPLACE FUNCTION turnfold.lease_state(c turnfold.conversations, for_release_1 boolean DEFAULT false) RETURNS json
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    RETURN (
        SELECT json_build_object(
            'conversation', c,
            'policy', (
                SELECT CASE WHEN for_release_1 THEN q.definition::text ELSE turnfold.policy_text(q) END
                FROM turnfold.policies q WHERE q.name = turnfold.policy_key(c.id, c.policy)
            ),
            'summary', (
                SELECT s FROM turnfold.summaries s WHERE s.conversation_id = c.id
                    AND s.number = CASE WHEN c.draft_generation IS NULL THEN c.summary ELSE c.draft_summary END
            ),
            'waited', coalesce(date_part('epoch', clock_timestamp() - c.due_at), 0),
            'pool_failures', coalesce(p.failures, 0),
            'pool_pauses', coalesce(p.pauses, 0),
            'pool_paused', greatest(date_part('epoch', p.paused_until - clock_timestamp()), 0),
            'others_succeeded', coalesce(p.succeeded_at > c.failing_since, false)
        ) FROM turnfold.endpoint_of(c.id, c.policy) asked LEFT JOIN turnfold.endpoints p ON p.name = asked
    );
END $$;

CREATE OR REPLACE FUNCTION turnfold.first_written(conversation text, updated_at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN least(updated_at, (SELECT t.created_at FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.seq = 1));
END $$;

CREATE OR REPLACE FUNCTION turnfold.list_conversations(tenant text, user_key text, before_at timestamptz, before_id text, most integer)
RETURNS TABLE (id text, user_id text, title text, metadata json, created_at timestamptz, updated_at timestamptz, last_seq integer)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off SET max_parallel_workers_per_gather = 0 AS $$
BEGIN
    IF user_key IS NULL THEN
        RETURN QUERY (
            SELECT c.id, c.user_id, c.title, c.metadata, c.created_at, c.listed_at, c.last_seq FROM turnfold.conversations c
            WHERE turnfold.tenant_of(c.id) = tenant AND (c.listed_at, c.id) < (before_at, before_id) AND c.listed_at IS NOT NULL
            ORDER BY 6 DESC, 1 DESC LIMIT most
        ) UNION ALL (
            SELECT c.id, c.user_id, c.title, c.metadata, c.created_at, c.updated_at, c.last_seq FROM turnfold.conversations c
            WHERE turnfold.tenant_of(c.id) = tenant AND c.listed_at IS NULL AND (c.updated_at, c.id) < (before_at, before_id)
            ORDER BY 6 DESC, 1 DESC LIMIT most
        ) ORDER BY 6 DESC, 1 DESC LIMIT most;
    ELSE
        RETURN QUERY (
            SELECT c.id, c.user_id, c.title, c.metadata, c.created_at, c.listed_at, c.last_seq FROM turnfold.conversations c
            WHERE c.user_id = user_key AND (c.listed_at, c.id) < (before_at, before_id)
            ORDER BY 6 DESC, 1 DESC LIMIT most
        ) UNION ALL (
            SELECT c.id, c.user_id, c.title, c.metadata, c.created_at, c.updated_at, c.last_seq FROM turnfold.conversations c
            -- Without the tenant, a plan on `conversations_active` would read every tenant's entries.
            WHERE turnfold.tenant_of(c.id) = tenant AND c.user_id = user_key
                AND c.listed_at IS NULL AND (c.updated_at, c.id) < (before_at, before_id)
            ORDER BY 6 DESC, 1 DESC LIMIT most
        ) ORDER BY 6 DESC, 1 DESC LIMIT most;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION turnfold.list_idle(idle_seconds double precision, most integer) RETURNS integer
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    listed integer;
BEGIN
    UPDATE turnfold.conversations SET listed_at = updated_at WHERE id = ANY (ARRAY(
        SELECT id FROM turnfold.conversations WHERE listed_at IS NULL AND updated_at < now() - make_interval(secs => idle_seconds)
        LIMIT most FOR NO KEY UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS listed = ROW_COUNT;
    RETURN listed;
END $$;

CREATE OR REPLACE FUNCTION turnfold.read_context(conversation text)
RETURNS TABLE (seq integer, tokens integer, pinned boolean, role text, at double precision, body text)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    conversation := turnfold.key_of('default', conversation);
    RETURN QUERY SELECT 0, NULL::integer, NULL::boolean, s.facts::text, NULL::double precision, json_build_array(
        c.last_seq, c.last_user_seq, c.due_at IS NOT NULL, p.definition::text, s.text, s.facts_text, s.tokens,
        s.through, s.start_after, s.held, s.anchor, s.anthropic, s.changes, s.trimmed_chars, s.seen_seq
    )::text FROM turnfold.conversations c
    JOIN turnfold.policies p ON p.name = turnfold.policy_key(c.id, c.policy)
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
        turnfold.key_of('default', conversation), messages, roles, counts, pins, times, batch_key, policy_name,
        are_counted, after_seq, keys, erased
    );
END $$;

CREATE OR REPLACE FUNCTION turnfold.write_turns_before_tenants(
    conversation text, messages json, roles text[], counts integer[], pins boolean[], times timestamptz[],
    batch_key text, policy_name text,
    are_counted boolean DEFAULT true, after_seq integer DEFAULT NULL,
    keys text[] DEFAULT NULL, erased boolean[] DEFAULT NULL, request json DEFAULT NULL, briefly boolean DEFAULT false,
    offsets smallint[] DEFAULT NULL,
    OUT last_seq integer, OUT wake boolean
)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT * INTO last_seq, wake FROM turnfold.write_turns(
        turnfold.key_of('default', conversation), messages, roles, counts, pins, times, batch_key, policy_name,
        are_counted, after_seq, keys, erased, request, briefly, offsets
    );
END $$;

CREATE OR REPLACE FUNCTION turnfold.append_before_tenants(
    conversation_id text, messages json,
    key text DEFAULT NULL, at timestamptz DEFAULT NULL, pinned boolean DEFAULT false, policy text DEFAULT NULL
) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    RETURN turnfold.append(conversation_id, messages, key, at, pinned, policy);
END $$;

CREATE OR REPLACE FUNCTION turnfold.context_before_tenants(conversation_id text) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN turnfold.context(conversation_id);
END $$;

CREATE OR REPLACE FUNCTION turnfold.endpoint_of(conversation text, policy text) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN coalesce(
        (SELECT p.additions ->> 'endpoint' FROM turnfold.policies p WHERE p.name = turnfold.policy_key(conversation, policy)),
        (SELECT l.endpoint FROM turnfold.tenant_limits l WHERE l.tenant = turnfold.tenant_of(conversation)),
        'default'
    );
END $$;

CREATE OR REPLACE FUNCTION turnfold.calls_in_minute(endpoint_name text, tenant_name text) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    since constant bigint := floor(date_part('epoch', clock_timestamp())) - 60;
BEGIN
    RETURN (
        SELECT coalesce(sum(calls), 0) FROM turnfold.call_counts
        WHERE endpoint = endpoint_name AND tenant = tenant_name AND second >= since
    );
END $$;

CREATE OR REPLACE FUNCTION turnfold.count_call(endpoint_name text, tenant_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    this constant bigint := floor(date_part('epoch', clock_timestamp()));
BEGIN
    DELETE FROM turnfold.call_counts WHERE endpoint = endpoint_name AND tenant = tenant_name AND second < this - 60;
    IF endpoint_name = 'default' AND tenant_name = '' THEN
        INSERT INTO turnfold.recent_calls AS r VALUES (this, 1) ON CONFLICT (second) DO UPDATE SET calls = r.calls + 1;
    ELSE
        INSERT INTO turnfold.call_counts AS r VALUES (endpoint_name, tenant_name, this, 1)
        ON CONFLICT ON CONSTRAINT call_counts_pkey DO UPDATE SET calls = r.calls + 1;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION turnfold.calls_left(
    tenant_name text, endpoint_name text, per_minute integer, begun boolean,
    OUT calls integer, OUT cause text, OUT shared integer
)
LANGUAGE plpgsql AS $$
DECLARE
    l turnfold.tenant_limits;
    own integer;
BEGIN
    IF per_minute IS NOT NULL THEN
        shared := greatest(per_minute - turnfold.calls_in_minute(endpoint_name, ''), 0);
        calls := shared;
        cause := 'endpoint';
        -- Calls come free in bursts, which a tenant with a backlog would take while the others' folds are backing off.
        IF shared > 0 AND NOT begun THEN
            own := turnfold.calls_in_minute(endpoint_name, tenant_name);
            IF own > 0 AND per_minute <= own * (
                SELECT 1 + nullif(count(*), 0) FROM turnfold.quota_waits w
                WHERE w.endpoint = endpoint_name AND w.tenant <> tenant_name AND w.until > now()
            ) THEN
                calls := 0;
            END IF;
        END IF;
    END IF;
    SELECT * INTO l FROM turnfold.tenant_limits WHERE tenant = tenant_name;
    IF l.calls_per_minute IS NOT NULL THEN
        own := greatest(l.calls_per_minute - turnfold.calls_in_minute('', tenant_name), 0);
        IF calls IS NULL OR own <= calls THEN
            calls := own;
            cause := 'calls_per_minute';
        END IF;
    END IF;
    IF l.tokens_per_day IS NOT NULL AND NOT begun THEN
        IF l.tokens_per_day <= (
            SELECT coalesce(sum(u.prompt_tokens + u.completion_tokens), 0) FROM turnfold.usage u
            WHERE u.tenant = tenant_name AND u.day = timezone('UTC', now())::date
        ) THEN
            calls := 0;
            cause := 'tokens_per_day';
        END IF;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION turnfold.take_model_call(
    tenant_name text, endpoint_name text, per_minute integer, begun boolean, probe_seconds double precision,
    failed_attempts integer
) RETURNS text
LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
DECLARE
    e turnfold.endpoints;
    has_own_quota boolean;
    quota record;
BEGIN
    PERFORM FROM turnfold.tenant_limits WHERE tenant = tenant_name AND calls_per_minute IS NOT NULL FOR NO KEY UPDATE;
    has_own_quota := FOUND;
    SELECT * INTO e FROM turnfold.endpoints WHERE name = endpoint_name AND (per_minute IS NOT NULL OR pauses > 0
        OR paused_until > clock_timestamp()) FOR NO KEY UPDATE;
    IF e.paused_until > clock_timestamp() OR (e.pauses > 0 AND e.probe_until > clock_timestamp()) THEN
        RETURN 'paused';
    ELSIF e.pauses > 0 AND failed_attempts > 0
        AND e.paused_until + make_interval(secs => probe_seconds) > clock_timestamp() AND EXISTS (
            SELECT FROM (
                SELECT id, policy, attempts FROM turnfold.conversations WHERE sweep_at IS NOT NULL ORDER BY sweep_at LIMIT 100
            ) waiting WHERE attempts = 0 AND turnfold.endpoint_of(id, policy) = endpoint_name
        )
    THEN
        -- A conversation that has not failed yet goes first, or one that always fails could keep the endpoint paused.
        RETURN 'paused';
    END IF;
    quota := turnfold.calls_left(tenant_name, endpoint_name, per_minute, begun);
    IF quota.calls = 0 THEN
        RETURN quota.cause;
    END IF;
    IF per_minute IS NOT NULL THEN
        PERFORM turnfold.count_call(endpoint_name, ''), turnfold.count_call(endpoint_name, tenant_name);
    END IF;
    IF has_own_quota THEN
        PERFORM turnfold.count_call('', tenant_name);
    END IF;
    IF e.pauses > 0 THEN
        -- After a pause, one call finds out for the whole pool whether the endpoint is back.
        UPDATE turnfold.endpoints SET probe_until = clock_timestamp() + make_interval(secs => probe_seconds)
        WHERE name = endpoint_name;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION turnfold.calls_this_minute() RETURNS integer
LANGUAGE sql AS $$
    SELECT turnfold.calls_in_minute('default', '')
$$;

CREATE OR REPLACE FUNCTION turnfold.take_call(per_minute integer, probe_seconds double precision, failed_attempts integer)
RETURNS double precision
LANGUAGE sql AS $$
    SELECT CASE WHEN turnfold.take_model_call('default', 'default', per_minute, true, probe_seconds, failed_attempts) IS NULL
        THEN 0 ELSE probe_seconds / 10 END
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
        SELECT turnfold.quiet_time(c, p) INTO quiet FROM turnfold.policies p WHERE p.name = turnfold.policy_key(c.id, c.policy);
        due := CASE WHEN quiet <= now() THEN now() END;
        UPDATE turnfold.conversations SET quiet_at = quiet, due_at = due, sweep_at = due WHERE id = c.id;
        seen := seen + 1;
    END LOOP;
    RETURN seen;
END $$;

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

CREATE OR REPLACE FUNCTION turnfold.summary_of_exchange(conversation text) RETURNS integer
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

CREATE OR REPLACE FUNCTION turnfold.restore_details(
    conversation text, user_key text, file_title text, file_metadata json, file_family uuid, began timestamptz,
    last_append timestamptz, file_turns integer
) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '10s' AS $$
DECLARE
    tenant constant text := turnfold.tenant_of(conversation);
    apart constant uuid := encode(substr(sha256(convert_to(tenant, 'UTF8') || uuid_send(file_family)), 1, 16), 'hex')::uuid;
    kin uuid;
BEGIN
    -- No family spans tenants. If another has this one, all its members here take the same new one.
    IF file_family IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock(hashtext('turnfold.family'), hashtext(file_family::text));
        kin := file_family;
        IF EXISTS (SELECT FROM turnfold.conversations c WHERE c.family = apart)
            OR (SELECT turnfold.tenant_of(c.id) <> tenant FROM turnfold.conversations c WHERE c.family = kin LIMIT 1)
        THEN
            kin := apart;
        END IF;
        IF (SELECT turnfold.tenant_of(c.id) <> tenant FROM turnfold.conversations c WHERE c.family = kin LIMIT 1) THEN
            kin := NULL;
        END IF;
    END IF;
    UPDATE turnfold.conversations c SET
        title = coalesce(c.title, file_title), metadata = coalesce(c.metadata, file_metadata), family = coalesce(c.family, kin),
        created_at = CASE WHEN began < coalesce(c.created_at, c.updated_at) THEN began ELSE c.created_at END,
        (updated_at, listed_at) = (
            SELECT at, at FROM least(c.updated_at, CASE WHEN c.last_seq = file_turns THEN last_append END) at
        )
    WHERE c.id = conversation AND coalesce(c.user_id = user_key, true);
END $$;

CREATE OR REPLACE FUNCTION turnfold.key_of(tenant text, name text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN tenant <> 'default' THEN E'\x1f' || tenant || E'\x1f' || name
        WHEN ascii(name) = 31 THEN E'\x1f\x1f' || name ELSE name END
$$;

CREATE OR REPLACE FUNCTION turnfold.tenant_of(key text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN ascii(key) = 31 THEN coalesce(nullif(split_part(key, E'\x1f', 2), ''), 'default') ELSE 'default' END
$$;

CREATE OR REPLACE FUNCTION turnfold.check_tenant(tenant text) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF length(tenant) > 128 THEN
        RAISE 'the tenant has % characters; the limit is 128.', length(tenant) USING ERRCODE = 'TF004';
    END IF;
    -- Unicode's controls, format characters, private use, and separators other than the space.
    IF tenant IS NULL OR btrim(tenant) = '' OR tenant COLLATE "C" ~ (
        E'[\\u0001-\\u001f\\u007f-\\u00a0\\u00ad\\u0600-\\u0605\\u061c\\u06dd\\u070f\\u0890\\u0891\\u08e2\\u1680\\u180e'
        '\\u2000-\\u200f\\u2028-\\u202f\\u205f-\\u206f\\u3000\\ue000-\\uf8ff\\ufeff\\ufff9-\\ufffb\\U000110bd\\U000110cd'
        '\\U00013430-\\U0001343f\\U0001bca0-\\U0001bca3\\U0001d173-\\U0001d17a\\U000e0000-\\U000e007f\\U000f0000-\\U0010ffff]'
    ) THEN
        RAISE 'the tenant is null, empty or not printable; pass its name, or leave it out for the default tenant.'
            USING ERRCODE = 'TF001';
    END IF;
    RETURN tenant;
END $$;

CREATE OR REPLACE FUNCTION turnfold.policy_key(conversation text, policy text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN ascii(conversation) = 31 THEN turnfold.tenants_policy(conversation, policy) ELSE policy END COLLATE "default"
$$;

CREATE OR REPLACE FUNCTION turnfold.tenants_policy(conversation text, policy text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    own text;
BEGIN
    -- Spelled out, since key_of and tenant_of would double this function's time in every request.
    SELECT p.name INTO own FROM turnfold.policies p
    WHERE p.name = E'\x1f' || split_part(conversation, E'\x1f', 2) || E'\x1f' || policy;
    RETURN coalesce(own, policy);
END $$;

CREATE OR REPLACE FUNCTION turnfold.drop_user_memory(conversation text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE turnfold.conversations SET memory_at = clock_timestamp() WHERE id = conversation AND user_id IS NOT NULL;
    IF FOUND THEN
        DELETE FROM turnfold.user_memory WHERE conversation_id = conversation;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION turnfold.mark_user_memory(idle_seconds double precision, most integer) RETURNS integer
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    c record;
    seen integer := 0;
BEGIN
    FOR c IN
        SELECT id, updated_at + make_interval(secs => idle_seconds) AS idle_at FROM turnfold.conversations
        WHERE memory_at <= now() AND due_at IS NULL ORDER BY memory_at LIMIT most FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        IF c.idle_at > now() AND EXISTS (SELECT FROM turnfold.user_memory WHERE conversation_id = c.id) THEN
            UPDATE turnfold.conversations SET memory_at = c.idle_at WHERE id = c.id;
        ELSE
            UPDATE turnfold.conversations SET due_at = now(), sweep_at = now(), only_indexing = true WHERE id = c.id;
        END IF;
        seen := seen + 1;
    END LOOP;
    RETURN seen;
END $$;

CREATE OR REPLACE FUNCTION turnfold.share_index(conversation text, holder uuid) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    owner text COLLATE "C";
BEGIN
    -- As in index_write.
    PERFORM FROM turnfold.conversations c WHERE c.id = conversation FOR KEY SHARE;
    SELECT c.user_id INTO owner FROM turnfold.conversations c WHERE c.id = conversation AND c.lease = holder;
    IF owner IS NULL THEN
        RETURN;
    END IF;
    IF NOT EXISTS (SELECT FROM turnfold.user_memory WHERE conversation_id = conversation) THEN
        UPDATE turnfold.index_postings SET user_id = owner WHERE conversation_id = conversation AND user_id IS NULL;
    END IF;
    IF EXISTS (SELECT FROM turnfold.conversations c WHERE c.user_id = owner OFFSET 4) THEN
        PERFORM turnfold.index_merge(conversation);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION turnfold.store_user_memory(
    conversation text, holder uuid, seen_memory_at timestamptz, seen_last_seq integer, new_facts text, new_notes text
) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '10s' AS $$
BEGIN
    UPDATE turnfold.conversations SET memory_at = CASE WHEN last_seq <> seen_last_seq THEN memory_at END
    WHERE id = conversation AND lease = holder AND memory_at = seen_memory_at;
    IF FOUND THEN
        INSERT INTO turnfold.user_memory (conversation_id, facts, notes, changed_at)
        VALUES (conversation, new_facts, new_notes, clock_timestamp())
        ON CONFLICT (conversation_id) DO UPDATE SET facts = excluded.facts, notes = excluded.notes, changed_at = excluded.changed_at;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION turnfold.others_version(conversation text, most integer, OUT owner text, OUT version text)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    kin uuid;
BEGIN
    SELECT c.user_id, c.family INTO owner, kin FROM turnfold.conversations c WHERE c.id = conversation;
    SELECT sum(hashtextextended(concat(o.id, o.xmin, o.ctid), 0)) INTO version FROM (
        SELECT c.id, c.xmin, c.ctid FROM turnfold.conversations c
        WHERE c.user_id = owner AND c.id <> conversation AND (c.family = kin) IS NOT TRUE
        ORDER BY c.listed_at DESC, c.id DESC LIMIT most
    ) o;
END $$;

CREATE OR REPLACE FUNCTION turnfold.shared_turns(one text, other text) RETURNS integer
LANGUAGE plpgsql STABLE STRICT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    low integer := 0;
    high integer := (SELECT min(c.last_seq) FROM turnfold.conversations c WHERE c.id = ANY (ARRAY[one, other]));
    middle integer;
BEGIN
    WHILE low < high LOOP
        middle := high - (high - low) / 2;
        IF (SELECT count(DISTINCT turnfold.turn_id(t.id, t.conversation_id, t.seq, t.created_at)) = 1
            FROM turnfold.turns t WHERE t.conversation_id = ANY (ARRAY[one, other]) AND t.seq = middle)
        THEN
            low := middle;
        ELSE
            high := middle - 1;
        END IF;
    END LOOP;
    RETURN low;
END $$;

CREATE OR REPLACE FUNCTION turnfold.read_others(conversation text, owner text, most integer, most_turns integer, own_encoder text)
RETURNS TABLE (
    id text, began double precision, changed double precision, behind boolean, facts text, notes text, corrections text,
    skipped integer, first integer, records bytea, entries bytea, vectors bytea
)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    kin constant uuid := (SELECT c.family FROM turnfold.conversations c WHERE c.id = conversation);
BEGIN
    RETURN QUERY WITH others AS (
        SELECT o.*, CASE WHEN o.family IS NOT NULL THEN greatest(
            0, turnfold.shared_turns(o.id, lag(o.id) OVER forks),
            turnfold.shared_turns(o.id, nullif(first_value(o.id) OVER forks, o.id))
        ) ELSE 0 END AS copied
        FROM (
            SELECT c.id, c.created_at, c.updated_at, c.memory_at, c.family, c.last_seq, c.leading_turns, c.corrections
            FROM turnfold.conversations c
            WHERE c.user_id = owner AND c.id <> conversation AND (c.family = kin) IS NOT TRUE
            ORDER BY c.listed_at DESC, c.id DESC LIMIT most
        ) o WINDOW forks AS (PARTITION BY o.family ORDER BY o.updated_at DESC, o.id DESC)
    ), placed AS (
        SELECT o.*, greatest(o.copied, sum(o.last_seq - o.copied) OVER newer - most_turns + o.copied)::bigint / 64 AS page
        FROM others o WINDOW newer AS (ORDER BY o.updated_at DESC, o.id DESC)
    )
    SELECT o.id, coalesce(date_part('epoch', o.created_at), 0),
        date_part('epoch', greatest(m.changed_at, o.memory_at, o.updated_at)), o.memory_at IS NOT NULL, m.facts, m.notes,
        o.corrections::text, greatest(o.copied, o.leading_turns), least(o.page * 64, o.last_seq)::integer + 1, pages.records,
        (SELECT string_agg(b.entries, '' ORDER BY b.first_seq) FROM turnfold.index_batches b
            WHERE b.conversation_id = o.id AND pages.records IS NOT NULL),
        pages.vectors
    FROM placed o LEFT JOIN LATERAL (SELECT * FROM turnfold.user_memory m WHERE m.conversation_id = o.id LIMIT 1) m ON true,
    LATERAL (
        SELECT string_agg(p.records, '' ORDER BY p.page) AS records,
            -- Each page's number and length come before its vectors, as some may have none.
            string_agg(int4send(p.page) || int4send(length(p.vectors) / 8) || substr(varbit_send(p.vectors), 5), '')
                FILTER (WHERE p.encoder = own_encoder) AS vectors
        FROM turnfold.index_outlines p WHERE p.conversation_id = o.id AND p.page >= o.page::integer
    ) pages
    ORDER BY o.updated_at DESC, o.id DESC;
END $$;

CREATE OR REPLACE FUNCTION turnfold.user_lookup(owner text, terms bytea, most_rows integer)
RETURNS TABLE (term bytea, turns integer, conversations text[], postings bytea[])
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT substr(terms, at, 4), (f.bytes / 4)::integer,
        CASE WHEN f.rows <= most_rows THEN f.ids END, CASE WHEN f.rows <= most_rows THEN f.found END
    FROM generate_series(1, length(terms), 4) at, LATERAL (
        SELECT count(*) AS rows, sum(length(p.postings)) AS bytes, array_agg(p.conversation_id) AS ids,
            array_agg(substr(p.postings, greatest(1, length(p.postings) - 2047))) AS found
        FROM (
            SELECT p.conversation_id, p.postings FROM turnfold.index_postings p
            WHERE p.user_id = owner AND p.term = substr(terms, at, 4) LIMIT most_rows + 1
        ) p
    ) f WHERE f.rows > 0;
END $$;

CREATE OR REPLACE FUNCTION turnfold.user_turns_quoted(owner text, conversations text[], seqs integer[]) RETURNS text
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN (
        SELECT concat('[', string_agg(concat('[', t.place, ',', t.day, ',', t.message, ']'), ','), ']') FROM (
            SELECT w.place, t.*, sum(t.bytes) FILTER (WHERE t.bytes BETWEEN 16384 AND 16777216) OVER (ORDER BY w.place) AS large
            FROM unnest(conversations, seqs) WITH ORDINALITY w (id, seq, place), LATERAL (
                SELECT turnfold.speakers_day(t.created_at, t.utc_offset) AS day, t.message, turnfold.bytes_of(t.message) AS bytes
                FROM turnfold.conversations c JOIN turnfold.turns t ON t.conversation_id = w.id AND t.seq = w.seq
                WHERE c.id = w.id AND c.user_id = owner AND NOT t.redacted AND t.role <> 'system' LIMIT 1
            ) t
        ) t WHERE t.bytes < 16384 OR greatest(t.bytes, t.large) <= 16777216
    );
END $$;

CREATE OR REPLACE FUNCTION turnfold.new_turn_id(stamp timestamptz) RETURNS uuid
LANGUAGE sql AS $$
    SELECT encode(int8send((random() * 9e18::float8)::bigint) || timestamptz_send(stamp), 'hex')::uuid
$$;

CREATE OR REPLACE FUNCTION turnfold.write_turns(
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
