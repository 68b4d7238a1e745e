-- What release 1 calls and this release does not, for a rolling upgrade. Dropping a function would also fail the
-- calls that wait inside it for the migration to end. That release passes ids, which are the default tenant's.

CREATE FUNCTION turnfold.read_context(conversation text)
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

CREATE FUNCTION turnfold.store_turns(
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

CREATE FUNCTION turnfold.claim(conversation text, worker_name text, lease_seconds double precision) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    RETURN turnfold.take_lease(conversation, worker_name, lease_seconds, NULL);
END $$;

-- These three are as they were before tenants. Migration 0006 renamed them, so a view or a waiting call still works.
CREATE FUNCTION turnfold.write_turns_before_tenants(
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

CREATE FUNCTION turnfold.append_before_tenants(
    conversation_id text, messages json,
    key text DEFAULT NULL, at timestamptz DEFAULT NULL, pinned boolean DEFAULT false, policy text DEFAULT NULL
) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    RETURN turnfold.append(conversation_id, messages, key, at, pinned, policy);
END $$;

CREATE FUNCTION turnfold.context_before_tenants(conversation_id text) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN turnfold.context(conversation_id);
END $$;
