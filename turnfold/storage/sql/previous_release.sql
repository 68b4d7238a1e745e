-- What clients of release 1 call and this release does not. They run during a rolling upgrade.

CREATE FUNCTION turnfold.read_context(conversation text)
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
