CREATE TABLE turnfold.policies (
    name text PRIMARY KEY,
    definition json NOT NULL,
    threshold integer NOT NULL,
    token_threshold integer NOT NULL,
    read_turns integer NOT NULL,
    summary_role text NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now()
);
INSERT INTO turnfold.policies VALUES ('default', '{"name": "default"}', 20, 8000, 1000, 'auto');

-- The free space lets an append update its row in place, without touching an index.
CREATE TABLE turnfold.conversations (
    id text COLLATE "C" PRIMARY KEY,
    policy text NOT NULL DEFAULT 'default',
    last_seq integer NOT NULL DEFAULT 0,
    last_user_seq integer NOT NULL DEFAULT 0,
    leading_turns integer NOT NULL DEFAULT 0,
    running_tokens bigint NOT NULL DEFAULT 0,
    settled_seq integer NOT NULL DEFAULT 0,
    settled_tokens bigint NOT NULL DEFAULT 0,
    edits integer NOT NULL DEFAULT 0,
    summary integer,
    last_summary integer NOT NULL DEFAULT 0,
    generation integer NOT NULL DEFAULT 0,
    draft_summary integer,
    draft_generation integer,
    requested_seq integer,
    due_at timestamptz,
    sweep_at timestamptz,
    lease uuid,
    lease_until timestamptz,
    worker text,
    attempts integer NOT NULL DEFAULT 0,
    strikes integer NOT NULL DEFAULT 0,
    failing_since timestamptz,
    failed_at timestamptz,
    retry_at timestamptz,
    parked boolean NOT NULL DEFAULT false,
    error_kind text,
    error text,
    calls bigint NOT NULL DEFAULT 0,
    prompt_tokens bigint NOT NULL DEFAULT 0,
    completion_tokens bigint NOT NULL DEFAULT 0,
    updated_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 70);
CREATE INDEX conversations_sweep ON turnfold.conversations (sweep_at) WHERE sweep_at IS NOT NULL;

CREATE TABLE turnfold.turns (
    created_at timestamptz NOT NULL,
    running_tokens bigint NOT NULL,
    seq integer NOT NULL,
    tokens integer NOT NULL,
    counted boolean NOT NULL,
    pinned boolean NOT NULL,
    redacted boolean NOT NULL,
    conversation_id text COLLATE "C" NOT NULL,
    role text NOT NULL,
    key text COLLATE "C",
    message json NOT NULL,
    PRIMARY KEY (conversation_id, seq)
);
CREATE UNIQUE INDEX turns_key ON turnfold.turns (conversation_id, key) WHERE key IS NOT NULL;
CREATE INDEX turns_pinned ON turnfold.turns (conversation_id, seq) WHERE pinned;

-- Every read takes the current summary, so it stays in its row, uncompressed.
CREATE TABLE turnfold.summaries (
    conversation_id text COLLATE "C" NOT NULL,
    number integer NOT NULL,
    generation integer NOT NULL,
    parent integer,
    first_seq integer NOT NULL,
    last_seq integer NOT NULL,
    through integer NOT NULL,
    start_after integer NOT NULL,
    reach integer NOT NULL,
    resume_seq integer,
    resume_offset integer,
    seen_seq integer NOT NULL,
    anchor integer,
    held integer[] NOT NULL,
    anthropic boolean NOT NULL,
    text text,
    facts_text text NOT NULL,
    facts json NOT NULL,
    tokens integer NOT NULL,
    changes json,
    trimmed_chars bigint NOT NULL,
    settled_seq integer NOT NULL,
    settled_tokens bigint NOT NULL,
    step text NOT NULL,
    decision json NOT NULL,
    model text,
    prompt_version text,
    calls integer NOT NULL,
    prompt_tokens integer NOT NULL,
    completion_tokens integer NOT NULL,
    seconds double precision NOT NULL,
    worker text NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (conversation_id, number)
) WITH (toast_tuple_target = 8000);

CREATE TABLE turnfold.facts (
    conversation_id text COLLATE "C" NOT NULL,
    generation integer NOT NULL,
    seq integer NOT NULL,
    digest bytea NOT NULL,
    text text NOT NULL,
    speaker text NOT NULL,
    date text,
    kind text NOT NULL,
    summary integer NOT NULL,
    replaced_by integer,
    replaced_in integer,
    PRIMARY KEY (conversation_id, generation, seq, digest)
);

CREATE TABLE turnfold.pool (
    id boolean PRIMARY KEY DEFAULT true CHECK (id),
    failures integer NOT NULL DEFAULT 0,
    pauses integer NOT NULL DEFAULT 0,
    paused_until timestamptz,
    probe_until timestamptz,
    succeeded_at timestamptz,
    error_kind text,
    error text
);
INSERT INTO turnfold.pool DEFAULT VALUES;

CREATE TABLE turnfold.recent_calls (
    second bigint PRIMARY KEY,
    calls integer NOT NULL
);

CREATE TABLE turnfold.workers (
    name text PRIMARY KEY,
    model text NOT NULL,
    concurrency integer NOT NULL,
    calls_per_minute integer,
    started_at timestamptz NOT NULL,
    alive_until timestamptz NOT NULL
);
