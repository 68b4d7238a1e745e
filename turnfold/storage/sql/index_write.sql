-- The functions pin their plans to the primary keys: a plan cached while a table was nearly empty would
-- otherwise go on scanning it.

CREATE FUNCTION turnfold.indexed_through(conversation text) RETURNS integer
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN coalesce((
        SELECT o.page * 64 + length(o.records) / 6 FROM turnfold.index_outlines o
        WHERE o.conversation_id = conversation ORDER BY o.page DESC LIMIT 1
    ), 0);
END $$;

CREATE FUNCTION turnfold.index_merge(conversation text) RETURNS void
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

-- Adds the turns from `first` on, if the index ends just before it. Returns where the index now ends, or
-- NULL if the lease is lost.
CREATE FUNCTION turnfold.index_write(conversation text, holder uuid, first integer, added bytea, terms bytea)
RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    indexed integer;
    filled integer;
BEGIN
    -- Waits for an edit but not for an append. The second read sees what that edit left.
    PERFORM FROM turnfold.conversations c WHERE c.id = conversation FOR KEY SHARE;
    PERFORM FROM turnfold.conversations c WHERE c.id = conversation AND c.lease = holder;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    indexed := turnfold.indexed_through(conversation);
    IF first <> indexed + 1 THEN
        RETURN indexed;
    END IF;

    WHILE length(added) > 0 LOOP
        filled := mod(indexed, 64);
        INSERT INTO turnfold.index_outlines AS o (conversation_id, page, records)
        VALUES (conversation, indexed / 64, substr(added, 1, (64 - filled) * 6))
        ON CONFLICT (conversation_id, page) DO UPDATE SET records = o.records || excluded.records
        WHERE length(o.records) = filled * 6;
        IF NOT FOUND THEN
            -- The lease changed hands during this call, and the other holder wrote first.
            RETURN turnfold.indexed_through(conversation);
        END IF;
        indexed := indexed + least(64 - filled, length(added) / 6);
        added := substr(added, (64 - filled) * 6 + 1);
    END LOOP;

    INSERT INTO turnfold.index_batches (conversation_id, first_seq, entries) VALUES (conversation, first, terms);
    -- Every query reads all the batches, so they stay few and small.
    IF (SELECT count(*) >= 24 OR sum(length(b.entries)) >= 48000
        FROM turnfold.index_batches b WHERE b.conversation_id = conversation) THEN
        PERFORM turnfold.index_merge(conversation);
    END IF;
    RETURN indexed;
END $$;

-- Puts `added` and `terms` in place of what the index holds from turn `first` to the end of that turn's block.
-- With `is_last`, all that follows goes too. It trusts none of what it replaces, so it also repairs.
CREATE FUNCTION turnfold.index_replace(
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
        UPDATE turnfold.index_outlines o SET
            records = substr(o.records, 1, mod(last, 64) * 6), vectors = substring(o.vectors, 1, mod(last, 64) * o.vector_bits)
        WHERE o.conversation_id = conversation AND o.page = last / 64;
    END IF;

    UPDATE turnfold.conversations c SET reindex_from = CASE WHEN NOT is_last THEN last + 1 END
    WHERE c.id = conversation AND c.lease = holder;
    IF NOT FOUND THEN
        RAISE 'the lease changed hands while the index was being replaced' USING ERRCODE = 'serialization_failure';
    END IF;
END $$;

-- The start of `items`, each `width` bytes and ending in a posting, that comes before the posting `cut`.
CREATE FUNCTION turnfold.index_trim(items bytea, width integer, cut bytea) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    low integer := 0;
    high integer := length(items) / width;
    middle integer;
BEGIN
    WHILE low < high LOOP
        middle := (low + high) / 2;
        IF substr(items, (middle + 1) * width - 3, 4) < cut THEN
            low := middle + 1;
        ELSE
            high := middle;
        END IF;
    END LOOP;
    RETURN substr(items, 1, low * width);
END $$;

-- Above READ COMMITTED, an edit cannot see an index write that it waited for. Each such write touches the page
-- where the index ended, so an insert there raises a serialization failure, and the edit is tried again.
CREATE FUNCTION turnfold.require_current_index(conversation text) RETURNS void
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

-- Removes every trace of the turns after `seq`. The caller holds the conversation's row FOR UPDATE.
CREATE FUNCTION turnfold.unindex_after(conversation text, seq integer) RETURNS void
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
    UPDATE turnfold.index_outlines o SET
        records = substr(o.records, 1, mod(seq, 64) * 6), vectors = substring(o.vectors, 1, mod(seq, 64) * o.vector_bits)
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
