-- What a message is, for turnfold.append and turnfold.context. It follows turnfold.formats, and tests hold the
-- two equal. A format that is missing here is refused by name as soon as it needs a summary.

-- A copy to look into. It lacks the escapes that jsonb refuses: NUL and surrogates.
CREATE FUNCTION turnfold.inspect(message text) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN strpos(message, E'\\u') = 0 THEN message
        ELSE regexp_replace(message, E'\\\\u(?=0000|[dD][89a-fA-F])', E'\\\\ufffd', 'g') END::jsonb
$$;

CREATE FUNCTION turnfold.blocks(m jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_path_query_array(
        CASE jsonb_typeof(m -> 'content') WHEN 'array' THEN m -> 'content' ELSE coalesce(m -> 'parts', '[]') END,
        'strict $[*] ? (@.type() == "object")', silent => true
    )
$$;

CREATE FUNCTION turnfold.sets_state(m jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT (m ->> 'type' IN ('compaction', 'configuration_update', 'additional_tools')) IS TRUE
$$;

CREATE FUNCTION turnfold.format_of(m jsonb) RETURNS text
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

-- Each tool call or result in a message, with the id that pairs them.
CREATE FUNCTION turnfold.links(m jsonb) RETURNS TABLE (is_call boolean, id text)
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

CREATE FUNCTION turnfold.role_of(m jsonb) RETURNS text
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

-- Whether a block is thinking that Claude checks against all that stands before it.
CREATE FUNCTION turnfold.is_signed(b jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT (b @? 'strict $ ? (@."type" == "thinking" || @."type" == "redacted_thinking"
        || @.reasoningContent.reasoningText.signature != "" || @.reasoningContent.redactedContent != ""
        || (@."type" starts with "reasoning" && (
            @.extras.signature != "" || @.reasoning_content.signature != "" || @.format starts with "anthropic"
            || exists(@.keyvalue() ? (@.key starts with "provider").value.keyvalue()
                ? (@.key == "anthropic" || @.key == "bedrock").value ? (@.signature != "" || @.redactedData != "")))))') IS TRUE
$$;

CREATE FUNCTION turnfold.has_signed(m jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT EXISTS (
        SELECT FROM unnest('{content,parts,thinking_blocks,reasoning_details}'::text[]) list,
            jsonb_array_elements(CASE jsonb_typeof(m -> list) WHEN 'array' THEN m -> list END) b
        WHERE turnfold.is_signed(b)
    )
$$;

-- Whether the next message is needed with this one.
CREATE FUNCTION turnfold.leads(m jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN turnfold.format_of(m) = 'responses' THEN (m ->> 'type' = 'reasoning') IS TRUE
        ELSE turnfold.is_signed(turnfold.blocks(m) -> -1) END
$$;

-- An aborted reply, which providers refuse to be sent.
CREATE FUNCTION turnfold.is_empty_reply(m jsonb) RETURNS boolean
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

-- A message of Turnfold's own.
CREATE FUNCTION turnfold.write_message(format text, role text, words text) RETURNS json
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

-- A message without its signed thinking, or without its first `marks` cache marks; `marks` is what is left of
-- that number. It works on the text, so that all else stays as written.
CREATE FUNCTION turnfold.without(INOUT value text, thinking boolean, INOUT marks integer, mask text DEFAULT NULL)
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
