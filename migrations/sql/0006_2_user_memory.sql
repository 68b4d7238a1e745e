CREATE TABLE turnfold.user_memory (
    conversation_id text COLLATE "C" PRIMARY KEY,
    facts text NOT NULL,
    notes text NOT NULL,
    changed_at timestamptz NOT NULL
);
ALTER TABLE turnfold.index_postings ADD user_id text COLLATE "C";
