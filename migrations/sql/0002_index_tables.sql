-- All numbers inside a bytea are big-endian, so that comparing bytes compares the numbers.
-- A posting is 4 bytes: seq * 4, plus two bits for how often the turn uses the term.

CREATE TABLE turnfold.index_outlines (
    conversation_id text COLLATE "C" NOT NULL,
    page integer NOT NULL,   -- (seq - 1) / 64
    records bytea NOT NULL,  -- 6 bytes a turn
    PRIMARY KEY (conversation_id, page)
) WITH (fillfactor = 85);

CREATE TABLE turnfold.index_batches (
    conversation_id text COLLATE "C" NOT NULL,
    first_seq integer NOT NULL,
    entries bytea NOT NULL,  -- pairs of a 4-byte term and a posting, in turn order
    PRIMARY KEY (conversation_id, first_seq)
) WITH (toast_tuple_target = 8160);

CREATE TABLE turnfold.index_postings (
    conversation_id text COLLATE "C" NOT NULL,
    term bytea NOT NULL,
    block integer NOT NULL,  -- seq / 8192
    postings bytea NOT NULL, -- in turn order
    PRIMARY KEY (conversation_id, term, block)
) WITH (fillfactor = 80);

-- Hashes do not compress, and an uncompressed value can be read in part.
ALTER TABLE turnfold.index_batches ALTER entries SET STORAGE EXTERNAL;
ALTER TABLE turnfold.index_postings ALTER postings SET STORAGE EXTERNAL;
