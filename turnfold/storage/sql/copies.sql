-- A fork copies turns with their ids, and joins its source's family.

-- A turn from before ids were stored gets one that no later turn can have.
CREATE FUNCTION turnfold.turn_id(stored uuid, conversation text, seq integer, created_at timestamptz) RETURNS uuid
LANGUAGE sql STABLE AS $$
    SELECT coalesce(stored, encode(substr(
        sha256(convert_to(conversation, 'UTF8') || int4send(seq) || timestamptz_send(created_at)), 1, 16
    ), 'hex')::uuid)
$$;

-- The conversations that hold this turn or a copy of it, this one among them, in the order in which to lock them.
CREATE FUNCTION turnfold.holders_of(conversation text, turn integer) RETURNS SETOF text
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
