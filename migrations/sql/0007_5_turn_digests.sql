CREATE TABLE turnfold.turn_digests (
    conversation_id text COLLATE "C" NOT NULL,
    seq integer NOT NULL,
    is_last boolean NOT NULL,
    written_at timestamptz NOT NULL,
    message uuid NOT NULL,
    history uuid NOT NULL,
    pair uuid,
    PRIMARY KEY (conversation_id, seq),
    CONSTRAINT turn_digests_turn FOREIGN KEY (conversation_id, seq)
        REFERENCES turnfold.turns (conversation_id, seq) ON DELETE CASCADE
);
CREATE INDEX turn_digests_history ON turnfold.turn_digests (history, is_last, written_at);
CREATE INDEX turn_digests_pair ON turnfold.turn_digests (pair, written_at) WHERE pair IS NOT NULL;
