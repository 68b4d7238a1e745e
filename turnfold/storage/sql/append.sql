-- turnfold.append, for services in other languages. It follows turnfold.messages.checks rule by rule.

CREATE FUNCTION turnfold.check_limit(name text, size bigint, usual bigint) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most constant bigint := coalesce(nullif(current_setting('turnfold.' || name, true), '')::bigint, usual);
BEGIN
    IF size > most THEN
        RAISE '% is over the limit of % (turnfold.%). Nothing was stored.', size, most, name USING ERRCODE = 'TF004';
    END IF;
END $$;

-- Only for the token threshold: readers and workers count these turns exactly.
CREATE FUNCTION turnfold.estimate_tokens(message jsonb) RETURNS integer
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

-- What would keep Python from reading this JSON back as it was checked, if anything.
CREATE FUNCTION turnfold.json_fault(raw text, value jsonb) RETURNS text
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

CREATE FUNCTION turnfold.is_deeper(value jsonb, depth integer) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT value @? format('strict $.**{%s} ? (@.type() == "object" || @.type() == "array")', depth)::jsonpath
$$;

-- Takes one object for all the turns, or an array with an object or null for each. Returns such an array.
CREATE FUNCTION turnfold.check_metadata(metadata json, size integer, max_depth integer) RETURNS json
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

CREATE FUNCTION turnfold.append(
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
