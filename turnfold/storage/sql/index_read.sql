-- Reads the postings of `terms` (4 bytes each), the rarest term first, for as long as whole terms fit the
-- allowance: one posting for each indexed turn, but between `fewest` and `most`. A term too common for that
-- gives its newest postings, and only while the rarer ones gave under a third of `fewest`.
-- `merged` repeats: term, how many turns hold it, how many postings follow, and those postings.
-- `outline` is NULL when more than `outline_turns` are indexed. STABLE gives all the parts one snapshot.
CREATE FUNCTION turnfold.index_lookup(
    conversation text, terms bytea, fewest integer, most integer, outline_turns integer,
    OUT indexed integer, OUT merged bytea, OUT pending bytea, OUT outline bytea
)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    allowance integer;
    wanted bytea[] := '{}';
BEGIN
    indexed := turnfold.indexed_through(conversation);
    IF indexed = 0 THEN
        RETURN;
    END IF;
    allowance := 4 * greatest(fewest, least(most, indexed));
    FOR at IN 1..length(terms) BY 4 LOOP
        wanted := wanted || substr(terms, at, 4);
    END LOOP;

    SELECT string_agg(
        term || int4send((total / 4)::integer) || int4send(taken / 4) || substr(postings, size - taken + 1, taken),
        '' ORDER BY block
    ) INTO merged
    FROM (
        SELECT *, CASE WHEN sum(size) OVER (ORDER BY total, term) <= allowance THEN size
            ELSE greatest(0, least(size, fewest / 3 * 4 + size - sum(size) OVER (ORDER BY total, term, block DESC)))
        END::integer AS taken
        FROM (
            SELECT p.*, sum(p.size) OVER (PARTITION BY p.term) AS total
            FROM unnest(wanted) w(term), LATERAL (
                SELECT p.term, p.block, p.postings, length(p.postings) AS size FROM turnfold.index_postings p
                WHERE p.conversation_id = conversation AND p.term = w.term ORDER BY p.block DESC LIMIT 128
            ) p
        ) sized
    ) allowed;

    SELECT string_agg(b.entries, '' ORDER BY b.first_seq) INTO pending
    FROM turnfold.index_batches b WHERE b.conversation_id = conversation;

    IF indexed <= outline_turns THEN
        SELECT string_agg(o.records, '' ORDER BY o.page) INTO outline
        FROM turnfold.index_outlines o WHERE o.conversation_id = conversation;
    END IF;
END $$;

CREATE FUNCTION turnfold.index_pages(conversation text, wanted integer[], OUT pages integer[], OUT outline bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    SELECT array_agg(o.page ORDER BY o.page), string_agg(o.records, '' ORDER BY o.page) INTO pages, outline
    FROM unnest(wanted) w(page), LATERAL (
        SELECT * FROM turnfold.index_outlines o WHERE o.conversation_id = conversation AND o.page = w.page LIMIT 1
    ) o;
END $$;

-- The LIMIT keeps this one probe a turn, where a plan made for short conversations would read a long one whole.
CREATE FUNCTION turnfold.index_turns_at(conversation text, wanted integer[])
RETURNS TABLE (seq integer, message text, created_at timestamptz, tokens integer, pinned boolean)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT t.* FROM unnest(wanted) w(seq), LATERAL (
        SELECT t.seq, t.message::text, t.created_at, t.tokens, t.pinned FROM turnfold.turns t
        WHERE t.conversation_id = conversation AND t.seq = w.seq LIMIT 1
    ) t;
END $$;

-- Since 1970, held to the years 1 to 9999.
CREATE FUNCTION turnfold.speakers_day(at timestamptz, utc_offset smallint) RETURNS integer
LANGUAGE sql STABLE AS $$
    SELECT greatest(-719162, least(2932896, floor((date_part('epoch', at) + 60 * coalesce(utc_offset, 0)) / 86400)))::integer
$$;

-- One JSON array of [seq, the speaker's day, message], which the client reads faster than rows.
-- A quote shows no media, so turns of over 16 KB are read only while they come to under 16 MB.
CREATE FUNCTION turnfold.index_turns_quoted(conversation text, wanted integer[]) RETURNS text
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN (
        SELECT concat('[', string_agg(concat('[', t.seq, ',', t.day, ',', t.message, ']'), ','), ']') FROM (
            SELECT w.seq, t.*, sum(t.bytes) FILTER (WHERE t.bytes BETWEEN 16384 AND 16777216) OVER (ORDER BY w.place) AS large
            FROM unnest(wanted) WITH ORDINALITY w(seq, place), LATERAL (
                SELECT turnfold.speakers_day(t.created_at, t.utc_offset) AS day, t.message, turnfold.bytes_of(t.message) AS bytes
                FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.seq = w.seq AND NOT t.redacted LIMIT 1
            ) t
        ) t WHERE t.bytes < 16384 OR greatest(t.bytes, t.large) <= 16777216
    );
END $$;

-- The turns after `after`, up to `through` or to the one that passes `budget` tokens, or 64 bytes for each.
CREATE FUNCTION turnfold.index_turns_next(conversation text, after integer, through integer, budget integer)
RETURNS TABLE (seq integer, message text, created_at timestamptz, tokens integer, pinned boolean)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    through := least(through, turnfold.first_beyond(conversation, after, through, 64 * budget::bigint));
    RETURN QUERY SELECT t.seq, t.message::text, t.created_at, t.tokens, t.pinned FROM (
        SELECT t.*, sum(t.tokens) OVER earlier AS spent
        FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.seq > after AND t.seq <= through
        WINDOW earlier AS (ORDER BY t.seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ) t WHERE coalesce(t.spent, 0) < budget ORDER BY t.seq;
END $$;

-- The same from the other end: the newest turns after `after`, `most` at most.
CREATE FUNCTION turnfold.index_turns_newest(conversation text, after integer, most integer, budget integer)
RETURNS TABLE (seq integer, message text, created_at timestamptz, tokens integer, pinned boolean)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    after := greatest(after, (SELECT c.last_seq - most FROM turnfold.conversations c WHERE c.id = conversation));
    after := greatest(after, turnfold.newest_within(conversation, after, 64 * budget, 64 * budget) - 1);
    RETURN QUERY SELECT t.seq, t.message::text, t.created_at, t.tokens, t.pinned FROM (
        SELECT t.*, sum(t.tokens) OVER later AS spent
        FROM turnfold.turns t WHERE t.conversation_id = conversation AND t.seq > after
        WINDOW later AS (ORDER BY t.seq DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        ORDER BY t.seq DESC LIMIT most
    ) t WHERE coalesce(t.spent, 0) < budget;
END $$;
