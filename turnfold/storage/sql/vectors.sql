-- A page of the outline also holds its turns' vectors, from its first turn on, each of `vector_bits`. So they
-- need no grant of their own, and whatever removes a page removes them.

-- The newest page with turns that `own_encoder` has yet to encode. Another encoder's vectors are replaced only
-- once all workers agree on the analyzer, or two of them would undo each other's work.
CREATE FUNCTION turnfold.next_to_encode(conversation text, own_encoder text)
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

-- Puts `added` after the page's first `encoded` vectors. Returns false if the lease is lost or the page has changed.
CREATE FUNCTION turnfold.write_vectors(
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

-- The vectors of those `wanted` pages that have some. NULL stands for another encoder's.
CREATE FUNCTION turnfold.read_vectors(conversation text, own_encoder text, wanted integer[])
RETURNS TABLE (page integer, vectors bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT o.page, CASE WHEN o.encoder = own_encoder THEN substr(varbit_send(o.vectors), 5) END
    FROM unnest(wanted) w(page), LATERAL (
        SELECT * FROM turnfold.index_outlines o WHERE o.conversation_id = conversation AND o.page = w.page LIMIT 1
    ) o WHERE o.encoder IS NOT NULL;
END $$;
