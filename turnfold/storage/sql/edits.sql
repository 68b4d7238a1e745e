-- Each edit takes the row FOR UPDATE, which also waits out a write to the index, and ends the lease.

-- Returns its argument. A client that fails to get the lock waits without a connection, and tries again.
CREATE FUNCTION turnfold.lock_briefly(conversation text, for_edit boolean DEFAULT true) RETURNS text
LANGUAGE plpgsql SET lock_timeout = '25ms' AS $$
BEGIN
    IF for_edit THEN
        PERFORM FROM turnfold.conversations WHERE id = conversation FOR UPDATE;
    ELSE
        PERFORM FROM turnfold.conversations WHERE id = conversation FOR NO KEY UPDATE;
    END IF;
    RETURN conversation;
END $$;

-- Removes all that was derived from the turns after `keep_through`.
CREATE FUNCTION turnfold.forget_after(c turnfold.conversations, keep_through integer) RETURNS turnfold.conversations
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

CREATE FUNCTION turnfold.rewind(conversation text, to_seq integer, if_last_seq integer, OUT last_seq integer, OUT due boolean)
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

-- The client builds the blank from the message, so `was` guards against a turn that has been replaced since.
-- Returns NULL in that case, or else whether a fold is due.
CREATE FUNCTION turnfold.redact(conversation text, turn integer, was bytea, blank json, blank_tokens integer) RETURNS boolean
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

CREATE FUNCTION turnfold.delete_conversation(conversation text, idle_before timestamptz DEFAULT NULL) RETURNS boolean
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

-- Starts a new chain of summaries. Readers keep the old one until the new one has caught up.
CREATE FUNCTION turnfold.rebuild(conversation text) RETURNS boolean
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

-- Has the workers replace the index, a block at a time. Returns whether there is such a conversation.
CREATE FUNCTION turnfold.reindex(conversation text) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
BEGIN
    -- Nothing shows whether a vector is right, so all are made again.
    PERFORM FROM turnfold.conversations WHERE id = conversation FOR UPDATE;
    UPDATE turnfold.index_outlines SET encoder = NULL, vector_bits = NULL, vectors = NULL
    WHERE conversation_id = conversation AND num_nonnulls(encoder, vectors) > 0;
    -- Ending the lease keeps a worker that is halfway from moving the mark on.
    UPDATE turnfold.conversations SET
        reindex_from = 1, due_at = coalesce(due_at, clock_timestamp()), sweep_at = greatest(retry_at, clock_timestamp()),
        lease = NULL, lease_until = NULL, worker = NULL
    WHERE id = conversation;
    RETURN FOUND;
END $$;

-- Derives the counters from the turns again.
CREATE FUNCTION turnfold.recount(conversation text) RETURNS boolean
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
