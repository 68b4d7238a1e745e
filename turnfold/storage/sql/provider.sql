-- What the pool of workers shares: the call quotas, and its view of each endpoint's health.

-- The name of the endpoint that a conversation asks for. The worker decides whether it may have it.
CREATE FUNCTION turnfold.endpoint_of(conversation text, policy text) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN coalesce(
        (SELECT p.additions ->> 'endpoint' FROM turnfold.policies p WHERE p.name = turnfold.policy_key(conversation, policy)),
        (SELECT l.endpoint FROM turnfold.tenant_limits l WHERE l.tenant = turnfold.tenant_of(conversation)),
        'default'
    );
END $$;

-- An empty name stands for all endpoints, or for all tenants.
CREATE FUNCTION turnfold.calls_in_minute(endpoint_name text, tenant_name text) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    since constant bigint := floor(date_part('epoch', clock_timestamp())) - 60;
BEGIN
    RETURN (
        SELECT coalesce(sum(calls), 0) FROM turnfold.call_counts
        WHERE endpoint = endpoint_name AND tenant = tenant_name AND second >= since
    );
END $$;

CREATE FUNCTION turnfold.count_call(endpoint_name text, tenant_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    this constant bigint := floor(date_part('epoch', clock_timestamp()));
BEGIN
    DELETE FROM turnfold.call_counts WHERE endpoint = endpoint_name AND tenant = tenant_name AND second < this - 60;
    IF endpoint_name = 'default' AND tenant_name = '' THEN
        INSERT INTO turnfold.recent_calls AS r VALUES (this, 1) ON CONFLICT (second) DO UPDATE SET calls = r.calls + 1;
    ELSE
        INSERT INTO turnfold.call_counts AS r VALUES (endpoint_name, tenant_name, this, 1)
        ON CONFLICT ON CONSTRAINT call_counts_pkey DO UPDATE SET calls = r.calls + 1;
    END IF;
END $$;

-- The calls that a tenant may make now, and the limit that sets the number. `shared` is what the endpoint has left for
-- all tenants. NULL is no limit. A fold that has `begun` may go past its tenant's share, or its first calls would be wasted.
CREATE FUNCTION turnfold.calls_left(
    tenant_name text, endpoint_name text, per_minute integer, begun boolean,
    OUT calls integer, OUT cause text, OUT shared integer
)
LANGUAGE plpgsql AS $$
DECLARE
    l turnfold.tenant_limits;
    own integer;
BEGIN
    IF per_minute IS NOT NULL THEN
        shared := greatest(per_minute - turnfold.calls_in_minute(endpoint_name, ''), 0);
        calls := shared;
        cause := 'endpoint';
        -- Calls come free in bursts, which a tenant with a backlog would take while the others' folds are backing off.
        IF shared > 0 AND NOT begun THEN
            own := turnfold.calls_in_minute(endpoint_name, tenant_name);
            IF own > 0 AND per_minute <= own * (
                SELECT 1 + nullif(count(*), 0) FROM turnfold.quota_waits w
                WHERE w.endpoint = endpoint_name AND w.tenant <> tenant_name AND w.until > now()
            ) THEN
                calls := 0;
            END IF;
        END IF;
    END IF;
    SELECT * INTO l FROM turnfold.tenant_limits WHERE tenant = tenant_name;
    IF l.calls_per_minute IS NOT NULL THEN
        own := greatest(l.calls_per_minute - turnfold.calls_in_minute('', tenant_name), 0);
        IF calls IS NULL OR own <= calls THEN
            calls := own;
            cause := 'calls_per_minute';
        END IF;
    END IF;
    IF l.tokens_per_day IS NOT NULL AND NOT begun THEN
        IF l.tokens_per_day <= (
            SELECT coalesce(sum(u.prompt_tokens + u.completion_tokens), 0) FROM turnfold.usage u
            WHERE u.tenant = tenant_name AND u.day = timezone('UTC', now())::date
        ) THEN
            calls := 0;
            cause := 'tokens_per_day';
        END IF;
    END IF;
END $$;

-- Takes one call. Returns NULL, or why there is none: 'paused', or a cause from `calls_left`.
CREATE FUNCTION turnfold.take_model_call(
    tenant_name text, endpoint_name text, per_minute integer, begun boolean, probe_seconds double precision,
    failed_attempts integer
) RETURNS text
LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
DECLARE
    e turnfold.endpoints;
    has_own_quota boolean;
    quota record;
BEGIN
    PERFORM FROM turnfold.tenant_limits WHERE tenant = tenant_name AND calls_per_minute IS NOT NULL FOR NO KEY UPDATE;
    has_own_quota := FOUND;
    SELECT * INTO e FROM turnfold.endpoints WHERE name = endpoint_name AND (per_minute IS NOT NULL OR pauses > 0
        OR paused_until > clock_timestamp()) FOR NO KEY UPDATE;
    IF e.paused_until > clock_timestamp() OR (e.pauses > 0 AND e.probe_until > clock_timestamp()) THEN
        RETURN 'paused';
    ELSIF e.pauses > 0 AND failed_attempts > 0
        AND e.paused_until + make_interval(secs => probe_seconds) > clock_timestamp() AND EXISTS (
            SELECT FROM (
                SELECT id, policy, attempts FROM turnfold.conversations WHERE sweep_at IS NOT NULL ORDER BY sweep_at LIMIT 100
            ) waiting WHERE attempts = 0 AND turnfold.endpoint_of(id, policy) = endpoint_name
        )
    THEN
        -- A conversation that has not failed yet goes first, or one that always fails could keep the endpoint paused.
        RETURN 'paused';
    END IF;
    quota := turnfold.calls_left(tenant_name, endpoint_name, per_minute, begun);
    IF quota.calls = 0 THEN
        RETURN quota.cause;
    END IF;
    IF per_minute IS NOT NULL THEN
        PERFORM turnfold.count_call(endpoint_name, ''), turnfold.count_call(endpoint_name, tenant_name);
    END IF;
    IF has_own_quota THEN
        PERFORM turnfold.count_call('', tenant_name);
    END IF;
    IF e.pauses > 0 THEN
        -- After a pause, one call finds out for the whole pool whether the endpoint is back.
        UPDATE turnfold.endpoints SET probe_until = clock_timestamp() + make_interval(secs => probe_seconds)
        WHERE name = endpoint_name;
    END IF;
    RETURN NULL;
END $$;

-- These two are for workers and commands of earlier releases, which know one tenant and one endpoint.

CREATE FUNCTION turnfold.calls_this_minute() RETURNS integer
LANGUAGE sql AS $$
    SELECT turnfold.calls_in_minute('default', '')
$$;

-- Returns 0, or the seconds to wait.
CREATE FUNCTION turnfold.take_call(per_minute integer, probe_seconds double precision, failed_attempts integer)
RETURNS double precision
LANGUAGE sql AS $$
    SELECT CASE WHEN turnfold.take_model_call('default', 'default', per_minute, true, probe_seconds, failed_attempts) IS NULL
        THEN 0 ELSE probe_seconds / 10 END
$$;
