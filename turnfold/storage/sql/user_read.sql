-- Reads across the `most` conversations that a user wrote last, without `conversation` and its own branches.

-- `version` changes with any of their rows, and every append, edit and fold writes its conversation's row.
CREATE FUNCTION turnfold.others_version(conversation text, most integer, OUT owner text, OUT version text)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    kin uuid;
BEGIN
    SELECT c.user_id, c.family INTO owner, kin FROM turnfold.conversations c WHERE c.id = conversation;
    SELECT sum(hashtextextended(concat(o.id, o.xmin, o.ctid), 0)) INTO version FROM (
        SELECT c.id, c.xmin, c.ctid FROM turnfold.conversations c
        WHERE c.user_id = owner AND c.id <> conversation AND (c.family = kin) IS NOT TRUE
        ORDER BY c.listed_at DESC, c.id DESC LIMIT most
    ) o;
END $$;

-- How many turns at the start of a fork are copies of the other's.
CREATE FUNCTION turnfold.shared_turns(one text, other text) RETURNS integer
LANGUAGE plpgsql STABLE STRICT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    low integer := 0;
    high integer := (SELECT min(c.last_seq) FROM turnfold.conversations c WHERE c.id = ANY (ARRAY[one, other]));
    middle integer;
BEGIN
    WHILE low < high LOOP
        middle := high - (high - low) / 2;
        IF (SELECT count(DISTINCT turnfold.turn_id(t.id, t.conversation_id, t.seq, t.created_at)) = 1
            FROM turnfold.turns t WHERE t.conversation_id = ANY (ARRAY[one, other]) AND t.seq = middle)
        THEN
            low := middle;
        ELSE
            high := middle - 1;
        END IF;
    END LOOP;
    RETURN low;
END $$;

-- Newest first. `skipped` turns are the system prompt, or copies of those in a fork that was written later.
-- Outlines and vectors are those of the newest `most_turns` turns, and begin with turn `first`.
CREATE FUNCTION turnfold.read_others(conversation text, owner text, most integer, most_turns integer, own_encoder text)
RETURNS TABLE (
    id text, began double precision, changed double precision, behind boolean, facts text, notes text, corrections text,
    skipped integer, first integer, records bytea, entries bytea, vectors bytea
)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    kin constant uuid := (SELECT c.family FROM turnfold.conversations c WHERE c.id = conversation);
BEGIN
    RETURN QUERY WITH others AS (
        SELECT o.*, CASE WHEN o.family IS NOT NULL THEN greatest(
            0, turnfold.shared_turns(o.id, lag(o.id) OVER forks),
            turnfold.shared_turns(o.id, nullif(first_value(o.id) OVER forks, o.id))
        ) ELSE 0 END AS copied
        FROM (
            SELECT c.id, c.created_at, c.updated_at, c.memory_at, c.family, c.last_seq, c.leading_turns, c.corrections
            FROM turnfold.conversations c
            WHERE c.user_id = owner AND c.id <> conversation AND (c.family = kin) IS NOT TRUE
            ORDER BY c.listed_at DESC, c.id DESC LIMIT most
        ) o WINDOW forks AS (PARTITION BY o.family ORDER BY o.updated_at DESC, o.id DESC)
    ), placed AS (
        SELECT o.*, greatest(o.copied, sum(o.last_seq - o.copied) OVER newer - most_turns + o.copied)::bigint / 64 AS page
        FROM others o WINDOW newer AS (ORDER BY o.updated_at DESC, o.id DESC)
    )
    SELECT o.id, coalesce(date_part('epoch', o.created_at), 0),
        date_part('epoch', greatest(m.changed_at, o.memory_at, o.updated_at)), o.memory_at IS NOT NULL, m.facts, m.notes,
        o.corrections::text, greatest(o.copied, o.leading_turns), least(o.page * 64, o.last_seq)::integer + 1, pages.records,
        (SELECT string_agg(b.entries, '' ORDER BY b.first_seq) FROM turnfold.index_batches b
            WHERE b.conversation_id = o.id AND pages.records IS NOT NULL),
        pages.vectors
    FROM placed o LEFT JOIN LATERAL (SELECT * FROM turnfold.user_memory m WHERE m.conversation_id = o.id LIMIT 1) m ON true,
    LATERAL (
        SELECT string_agg(p.records, '' ORDER BY p.page) AS records,
            -- Each page's number and length come before its vectors, as some may have none.
            string_agg(int4send(p.page) || int4send(length(p.vectors) / 8) || substr(varbit_send(p.vectors), 5), '')
                FILTER (WHERE p.encoder = own_encoder) AS vectors
        FROM turnfold.index_outlines p WHERE p.conversation_id = o.id AND p.page >= o.page::integer
    ) pages
    ORDER BY o.updated_at DESC, o.id DESC;
END $$;

-- For each of `terms` (4 bytes each): how many turns hold it, and unless it is in over `most_rows` rows, where.
CREATE FUNCTION turnfold.user_lookup(owner text, terms bytea, most_rows integer)
RETURNS TABLE (term bytea, turns integer, conversations text[], postings bytea[])
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT substr(terms, at, 4), (f.bytes / 4)::integer,
        CASE WHEN f.rows <= most_rows THEN f.ids END, CASE WHEN f.rows <= most_rows THEN f.found END
    FROM generate_series(1, length(terms), 4) at, LATERAL (
        SELECT count(*) AS rows, sum(length(p.postings)) AS bytes, array_agg(p.conversation_id) AS ids,
            array_agg(substr(p.postings, greatest(1, length(p.postings) - 2047))) AS found
        FROM (
            SELECT p.conversation_id, p.postings FROM turnfold.index_postings p
            WHERE p.user_id = owner AND p.term = substr(terms, at, 4) LIMIT most_rows + 1
        ) p
    ) f WHERE f.rows > 0;
END $$;

-- As `index_turns_quoted`, with a turn's place among the arguments as its number. An id may have been deleted and
-- taken by another user since the ranking.
CREATE FUNCTION turnfold.user_turns_quoted(owner text, conversations text[], seqs integer[]) RETURNS text
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN (
        SELECT concat('[', string_agg(concat('[', t.place, ',', t.day, ',', t.message, ']'), ','), ']') FROM (
            SELECT w.place, t.*, sum(t.bytes) FILTER (WHERE t.bytes BETWEEN 16384 AND 16777216) OVER (ORDER BY w.place) AS large
            FROM unnest(conversations, seqs) WITH ORDINALITY w (id, seq, place), LATERAL (
                SELECT turnfold.speakers_day(t.created_at, t.utc_offset) AS day, t.message, turnfold.bytes_of(t.message) AS bytes
                FROM turnfold.conversations c JOIN turnfold.turns t ON t.conversation_id = w.id AND t.seq = w.seq
                WHERE c.id = w.id AND c.user_id = owner AND NOT t.redacted AND t.role <> 'system' LIMIT 1
            ) t
        ) t WHERE t.bytes < 16384 OR greatest(t.bytes, t.large) <= 16777216
    );
END $$;
