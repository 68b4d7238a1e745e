CREATE OR REPLACE FUNCTION turnfold.reindex(conversation text) RETURNS boolean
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

CREATE OR REPLACE FUNCTION turnfold.index_replace(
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

CREATE OR REPLACE FUNCTION turnfold.unindex_after(conversation text, seq integer) RETURNS void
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

CREATE OR REPLACE FUNCTION turnfold.next_to_encode(conversation text, own_encoder text)
RETURNS TABLE (page integer, encoded integer, turns integer)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    agreed constant boolean := (SELECT c.analyzer IS NOT NULL FROM turnfold.conversations c WHERE c.id = conversation);
BEGIN
    RETURN QUERY SELECT o.page, CASE WHEN o.encoder = own_encoder THEN length(o.vectors) / o.vector_bits ELSE 0 END,
        length(o.records) / 6
    FROM turnfold.index_outlines o WHERE o.conversation_id = conversation AND length(o.records) >= 6 AND CASE
        WHEN o.encoder = own_encoder THEN length(o.vectors) / o.vector_bits < length(o.records) / 6
        ELSE o.encoder IS NULL OR agreed END
    ORDER BY o.page DESC LIMIT 1;
END $$;

CREATE OR REPLACE FUNCTION turnfold.write_vectors(
    conversation text, holder uuid, own_encoder text, bits integer, wanted integer, encoded integer, added bit varying
) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- As in index_write.
    PERFORM FROM turnfold.conversations c WHERE c.id = conversation FOR KEY SHARE;
    PERFORM FROM turnfold.conversations c WHERE c.id = conversation AND c.lease = holder;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE turnfold.index_outlines o SET encoder = own_encoder, vector_bits = bits,
        vectors = substring(coalesce(o.vectors, ''), 1, encoded * bits) || added
    WHERE o.conversation_id = conversation AND o.page = wanted AND encoded + length(added) / bits <= length(o.records) / 6
        AND (encoded = 0 OR (o.encoder = own_encoder AND length(o.vectors) >= encoded * bits));
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION turnfold.read_vectors(conversation text, own_encoder text, wanted integer[])
RETURNS TABLE (page integer, vectors bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT o.page, CASE WHEN o.encoder = own_encoder THEN substr(varbit_send(o.vectors), 5) END
    FROM unnest(wanted) w(page), LATERAL (
        SELECT * FROM turnfold.index_outlines o WHERE o.conversation_id = conversation AND o.page = w.page LIMIT 1
    ) o WHERE o.encoder IS NOT NULL;
END $$;
