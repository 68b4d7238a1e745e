-- Added and forgotten facts. steps/corrections.py describes the items.

-- The block that follows the quoted facts, as memory/added.py writes it. NULL if it is empty.
CREATE FUNCTION turnfold.added_facts(corrections jsonb, notes text) RETURNS text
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

-- For a conversation that now ends at `last_seq`, after a rewind or as a fork. Every item stays.
CREATE FUNCTION turnfold.corrections_through(corrections json, last_seq integer) RETURNS json
LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT json_agg(item || CASE item ->> 'kind'
        WHEN 'added' THEN jsonb_build_object('seq', least(seq, last_seq))
        ELSE jsonb_build_object('seq', CASE WHEN seq <= last_seq THEN seq ELSE 0 END, 'through', least(through, last_seq))
    END ORDER BY place)
    FROM jsonb_array_elements(corrections::jsonb) WITH ORDINALITY i (item, place), jsonb_to_record(item) r (seq integer, through integer)
$$;

-- The conversations that hold a fact or a copy of it: one that `turn` states, or the added one with this id.
CREATE FUNCTION turnfold.holders_of_fact(conversation text, turn integer, added text) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT conversation COLLATE "C"
    UNION SELECT holder COLLATE "C" FROM turnfold.holders_of(conversation, turn) holder
    UNION SELECT kin.id FROM turnfold.conversations c JOIN turnfold.conversations kin ON kin.family = c.family
    WHERE c.id = conversation AND added IS NOT NULL
        AND kin.corrections::jsonb @> jsonb_build_array(jsonb_build_object('kind', 'added', 'id', added))
    ORDER BY 1;
END $$;

-- Differs after any edit or correction, but not after an append or a fold.
CREATE FUNCTION turnfold.edit_version(c turnfold.conversations) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT encode(sha256(convert_to(concat_ws(' ', date_part('epoch', c.created_at), c.edits, c.corrections), 'UTF8')), 'hex')
$$;

-- Stores what a client has worked out for each holder of a fact, all or none. `changes` is an object by conversation.
-- Returns NULL if one of them has changed meanwhile, or else those for which a fold is due.
CREATE FUNCTION turnfold.correct(conversation text, turn integer, added text, changes jsonb) RETURNS json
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
