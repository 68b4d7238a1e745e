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

-- Copies the conversation, and then rewinds the copy, so that one rule says what holds at a turn. The copy leaves out
-- the bulk of what that rewind would delete. Rows are copied whole: a new column comes along unless it is set here.
CREATE FUNCTION turnfold.fork(conversation text, branch text, at_seq integer, OUT last_seq integer, OUT due boolean)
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

-- Redacts a turn in all that hold it. Returns no row if the turn is no longer the one with the id `was`.
CREATE FUNCTION turnfold.redact_copies(conversation text, turn integer, was uuid, blank json, blank_tokens integer)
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

-- Changes with any write to the turns: a turn's id is never used again, and a redaction counts as an edit.
CREATE FUNCTION turnfold.version_of(c turnfold.conversations) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT c.edits || ' ' || turnfold.turn_id(t.id, t.conversation_id, t.seq, t.created_at)
    FROM turnfold.turns t WHERE t.conversation_id = c.id AND t.seq = c.last_seq
$$;

-- Puts the messages in place of the turns after `keep`, and the prompts in place of the leading turns with those
-- numbers. Gives a NULL `last_seq` if another writer came first.
CREATE FUNCTION turnfold.sync_turns(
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
