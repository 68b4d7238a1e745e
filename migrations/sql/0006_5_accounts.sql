CREATE TABLE turnfold.tenant_limits (
    tenant text COLLATE "C" PRIMARY KEY,
    slots integer,
    calls_per_minute integer,
    tokens_per_day bigint,
    endpoint text
);

CREATE TABLE turnfold.usage (
    tenant text COLLATE "C",
    day date,
    endpoint text,
    model text,
    part smallint,
    calls bigint NOT NULL,
    prompt_tokens bigint NOT NULL,
    completion_tokens bigint NOT NULL,
    PRIMARY KEY (tenant, day, endpoint, model, part)
) WITH (fillfactor = 70);
