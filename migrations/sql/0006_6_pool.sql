-- Earlier releases expect `pool` and `recent_calls` to be about the one endpoint that they know. So those keep the
-- default endpoint's rows, and become children of the tables for all endpoints, through which they are read and written.
CREATE TABLE turnfold.endpoints (
    name text COLLATE "C" PRIMARY KEY,
    failures integer NOT NULL DEFAULT 0,
    pauses integer NOT NULL DEFAULT 0,
    paused_until timestamptz,
    probe_until timestamptz,
    succeeded_at timestamptz,
    error_kind text,
    error text
);
ALTER TABLE turnfold.pool ADD name text COLLATE "C" NOT NULL DEFAULT 'default';
ALTER TABLE turnfold.pool INHERIT turnfold.endpoints;

CREATE TABLE turnfold.call_counts (
    endpoint text COLLATE "C",
    tenant text COLLATE "C",
    second bigint,
    calls integer NOT NULL,
    PRIMARY KEY (endpoint, tenant, second)
);
ALTER TABLE turnfold.recent_calls
    ADD endpoint text COLLATE "C" NOT NULL DEFAULT 'default', ADD tenant text COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE turnfold.recent_calls INHERIT turnfold.call_counts;

CREATE TABLE turnfold.quota_waits (
    endpoint text COLLATE "C",
    tenant text COLLATE "C",
    until timestamptz NOT NULL,
    PRIMARY KEY (endpoint, tenant)
);

ALTER TABLE turnfold.workers ADD endpoints json;
