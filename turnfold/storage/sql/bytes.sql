-- Reads are bounded in bytes as well as in tokens, since an image counts few tokens for its size.

-- Only a compressed message has to be fetched to be measured.
CREATE FUNCTION turnfold.bytes_of(message json) RETURNS integer
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN pg_column_compression(message) IS NULL THEN pg_column_size(message) ELSE octet_length(message::text) END
$$;

-- The turn with which those after `after` come to more than `most_bytes`. NULL if none up to `through` does.
CREATE FUNCTION turnfold.first_beyond(conversation text, after integer, through integer, most_bytes bigint) RETURNS integer
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    t record;
    bytes bigint := 0;
BEGIN
    FOR t IN
        SELECT seq, turnfold.bytes_of(message) AS bytes FROM turnfold.turns
        WHERE conversation_id = conversation AND seq > after AND seq <= through ORDER BY seq
    LOOP
        bytes := bytes + t.bytes;
        IF bytes > most_bytes THEN
            RETURN t.seq;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- Going back from the newest turn, the one with which they pass `most_bytes`, or both `free_bytes` and `enough_tokens`.
-- NULL if that leaves out no turn after `after`. The arrays give what trims have made of some turns.
CREATE FUNCTION turnfold.newest_within(
    conversation text, after integer, free_bytes integer, most_bytes integer, enough_tokens numeric DEFAULT NULL,
    trimmed_seqs integer[] DEFAULT NULL, trimmed_saved integer[] DEFAULT NULL, trimmed_bodies text[] DEFAULT NULL
) RETURNS integer
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    t record;
    bytes bigint := 0;
    total bigint := 0;
BEGIN
    FOR t IN
        SELECT seq, tokens - coalesce(trimmed_saved[array_position(trimmed_seqs, seq)], 0) AS tokens,
            coalesce(octet_length(trimmed_bodies[array_position(trimmed_seqs, seq)]), turnfold.bytes_of(message)) AS bytes
        FROM turnfold.turns WHERE conversation_id = conversation AND seq > after ORDER BY seq DESC
    LOOP
        IF bytes > most_bytes OR (bytes > free_bytes AND total > enough_tokens) THEN
            RETURN t.seq + 1;
        END IF;
        bytes := bytes + t.bytes;
        total := total + t.tokens;
    END LOOP;
    RETURN NULL;
END $$;

-- The first `needed` of the turns `wanted`, and as many more as keep them all within `most_bytes`.
CREATE FUNCTION turnfold.first_within(conversation text, wanted integer[], needed integer, most_bytes integer) RETURNS integer[]
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT t.seq FROM (
            SELECT w.*, sum(t.bytes) OVER (ORDER BY w.place) AS bytes FROM unnest(wanted) WITH ORDINALITY w(seq, place), LATERAL (
                SELECT turnfold.bytes_of(t.message) AS bytes FROM turnfold.turns t
                WHERE t.conversation_id = conversation AND t.seq = w.seq LIMIT 1
            ) t
        ) t WHERE t.place <= needed OR t.bytes <= most_bytes
    );
END $$;
