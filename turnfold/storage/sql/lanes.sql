-- Which fold comes next. A lane is one tenant's due conversations under one policy, so all of it has one endpoint and
-- one quota. The index `conversations_lanes` holds each lane in the order in which its conversations became ready.

-- Those that are due only to be indexed for their user have the lane '', so that they and the folds never queue behind
-- each other, and no quota or pause holds them back.
CREATE FUNCTION turnfold.lane_of(policy text, only_indexing boolean) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN only_indexing THEN '' ELSE policy END
$$;

CREATE FUNCTION turnfold.folds_running(tenant_name text) RETURNS integer
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
BEGIN
    RETURN (SELECT count(*) FROM turnfold.conversations WHERE turnfold.tenant_of(id) = tenant_name AND lease_until > now());
END $$;

-- Goes once round the lanes that have a fold ready, from behind the given one. It stops after `most`, or once it has seen
-- `enough` tenants that could start a fold and have none running. Only as many tenants as there are slots can have one
-- running, so the number that are waiting does not set the cost. `quotas` is each endpoint's calls per minute.
CREATE FUNCTION turnfold.lanes(after_tenant text, after_policy text, most integer, enough integer, quotas json)
RETURNS TABLE (
    tenant text, policy text, endpoint text, running integer, free_slots integer, calls integer, shared_calls integer
)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
DECLARE
    at_tenant text COLLATE "C" := after_tenant;
    at_policy text COLLATE "default" := after_policy;
    counted text;
    wrapped boolean := false;
    paused boolean;
    l turnfold.tenant_limits;
    some_id text;
BEGIN
    WHILE most > 0 LOOP
        SELECT turnfold.tenant_of(c.id), turnfold.lane_of(c.policy, c.only_indexing), c.id INTO at_tenant, at_policy, some_id
        FROM turnfold.conversations c
        WHERE c.due_at IS NOT NULL
            AND (turnfold.tenant_of(c.id), turnfold.lane_of(c.policy, c.only_indexing)) > (at_tenant, at_policy)
            AND greatest(c.due_at, c.retry_at, c.lease_until) <= now()
        ORDER BY turnfold.tenant_of(c.id), turnfold.lane_of(c.policy, c.only_indexing) LIMIT 1;
        IF NOT FOUND THEN
            EXIT WHEN wrapped;
            wrapped := true;
            at_tenant := '';
            at_policy := '';
            CONTINUE;
        END IF;
        EXIT WHEN wrapped AND (at_tenant, at_policy) > (after_tenant, after_policy);
        IF at_tenant IS DISTINCT FROM tenant THEN
            EXIT WHEN enough <= 0;
            SELECT * INTO l FROM turnfold.tenant_limits t WHERE t.tenant = at_tenant;
            running := turnfold.folds_running(at_tenant);
            free_slots := l.slots - least(running, l.slots);
        END IF;
        tenant := at_tenant;
        policy := at_policy;
        endpoint := turnfold.endpoint_of(some_id, policy);
        SELECT greatest(e.paused_until, e.probe_until) > now() INTO paused FROM turnfold.endpoints e WHERE e.name = endpoint;
        calls := CASE WHEN paused AND policy <> '' THEN 0 END;
        shared_calls := calls;
        IF paused IS NOT TRUE AND policy <> '' AND num_nonnulls(quotas ->> endpoint, l.calls_per_minute, l.tokens_per_day) > 0 THEN
            SELECT q.calls, q.shared INTO calls, shared_calls
            FROM turnfold.calls_left(tenant, endpoint, (quotas ->> endpoint)::integer, false) q;
        END IF;
        IF running = 0 AND 0 IS DISTINCT FROM least(calls, free_slots) AND tenant IS DISTINCT FROM counted THEN
            enough := enough - 1;
            counted := tenant;
        END IF;
        most := most - 1;
        RETURN NEXT;
    END LOOP;
END $$;

-- Locks up to `most` of a lane's conversations, from one end of it: those written to last, or those that have waited
-- longest. With `queued`, it passes over those and all that a sweep has sent lately.
CREATE FUNCTION turnfold.lock_in_lane(tenant_name text, policy_name text, most integer, live boolean, queued text[])
RETURNS text[]
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    nearest constant integer := most + CASE WHEN queued IS NULL THEN 20 ELSE 200 END;
    ids text[];
BEGIN
    IF most <= 0 THEN
        RETURN '{}';
    ELSIF live THEN
        ids := ARRAY(
            SELECT id FROM (
                SELECT id, updated_at FROM turnfold.conversations
                WHERE due_at IS NOT NULL AND turnfold.tenant_of(id) = tenant_name
                    AND turnfold.lane_of(policy, only_indexing) = policy_name
                    AND greatest(due_at, retry_at, lease_until) <= now()
                    AND (queued IS NULL OR (sweep_at <= now() AND id <> ALL (queued)))
                ORDER BY greatest(due_at, retry_at, lease_until) DESC LIMIT nearest
            ) near ORDER BY updated_at DESC
        );
    ELSE
        ids := ARRAY(
            SELECT id FROM (
                SELECT id, due_at FROM turnfold.conversations
                WHERE due_at IS NOT NULL AND turnfold.tenant_of(id) = tenant_name
                    AND turnfold.lane_of(policy, only_indexing) = policy_name
                    AND greatest(due_at, retry_at, lease_until) <= now()
                    AND (queued IS NULL OR (sweep_at <= now() AND id <> ALL (queued)))
                ORDER BY greatest(due_at, retry_at, lease_until) LIMIT nearest
            ) near ORDER BY due_at
        );
    END IF;
    RETURN ARRAY(
        SELECT locked.id FROM unnest(ids) near (id), LATERAL (
            SELECT c.id FROM turnfold.conversations c
            WHERE c.id = near.id AND num_nonnulls(c.due_at) = 1 AND greatest(c.due_at, c.retry_at, c.lease_until) <= now()
                AND (queued IS NULL OR c.sweep_at <= now())
            FOR NO KEY UPDATE SKIP LOCKED
        ) locked LIMIT most
    );
END $$;

-- Chooses up to `most` of a lane for the queue, of which up to `live` may jump its backlog.
CREATE FUNCTION turnfold.sweep_lane(
    tenant_name text, policy_name text, most integer, live integer, queued text[], again_seconds double precision
) RETURNS SETOF text
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    ids text[] := turnfold.lock_in_lane(tenant_name, policy_name, live, true, queued);
BEGIN
    ids := ids || turnfold.lock_in_lane(tenant_name, policy_name, most - cardinality(ids), false, queued || ids);
    UPDATE turnfold.conversations SET sweep_at = now() + make_interval(secs => again_seconds) WHERE id = ANY (ids);
    RETURN QUERY SELECT unnest(ids);
END $$;

-- Fills a free slot. It goes to the tenant with the fewest folds running; among equals, to the first behind
-- `last_tenant`. If that is the tenant of the conversation that the message `named`, it goes to that conversation.
-- But indexing needs no quota and could fill the queue, so it goes only if its lane wins the draw among its tenant's.
-- Returns NULL if no lease was taken.
CREATE FUNCTION turnfold.lease_next(
    named text, last_tenant text, quotas json, worker_name text, lease_seconds double precision, own_analyzer text
) RETURNS json
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    own constant text := turnfold.tenant_of(named);
    lane record;
    other text;
BEGIN
    -- A fold with no call to make is soon over, and still indexes its turns. So the named one needs none.
    FOR lane IN
        SELECT * FROM turnfold.lanes(last_tenant || chr(1), '', 100, 1, quotas) WITH ORDINALITY l
        WHERE l.free_slots IS DISTINCT FROM 0 AND (l.calls IS DISTINCT FROM 0 OR l.tenant = own)
        ORDER BY l.running, min(l.ordinality) OVER (PARTITION BY l.tenant), random()
    LOOP
        IF lane.tenant = own THEN
            EXIT WHEN lane.policy = '' OR lane.calls = 0
                OR NOT EXISTS (SELECT FROM turnfold.conversations WHERE id = named AND only_indexing);
        END IF;
        other := (turnfold.lock_in_lane(lane.tenant, lane.policy, 1, random() < 0.5, NULL))[1];
        IF other IS NOT NULL THEN
            -- Even if its tenant's last slot has just gone: waiting for the named row now would hold this one.
            RETURN turnfold.lease_within_limits(other, worker_name, lease_seconds, own_analyzer);
        END IF;
    END LOOP;
    RETURN turnfold.lease_within_limits(named, worker_name, lease_seconds, own_analyzer);
END $$;

CREATE FUNCTION turnfold.lease_within_limits(
    conversation text, worker_name text, lease_seconds double precision, own_analyzer text
) RETURNS json
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET lock_timeout = '1s' AS $$
DECLARE
    l turnfold.tenant_limits;
    state json;
BEGIN
    SELECT * INTO l FROM turnfold.tenant_limits WHERE tenant = turnfold.tenant_of(conversation);
    IF l.slots IS NOT NULL THEN
        IF turnfold.folds_running(l.tenant) >= l.slots THEN
            RETURN NULL;
        END IF;
        -- The conversation first, since that wait may be long. The write makes claims take turns at any isolation level.
        PERFORM FROM turnfold.conversations WHERE id = conversation FOR NO KEY UPDATE;
        UPDATE turnfold.tenant_limits SET slots = slots WHERE tenant = l.tenant;
        IF turnfold.folds_running(l.tenant) >= l.slots THEN
            RETURN NULL;
        END IF;
    END IF;
    state := turnfold.grant_lease(conversation, worker_name, lease_seconds, own_analyzer);
    IF state IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT json_build_object(
            'id', c.id, 'state', state, 'endpoint', turnfold.endpoint_of(c.id, c.policy), 'tenants_endpoint', l.endpoint,
            'has_own_quota', num_nonnulls(l.calls_per_minute, l.tokens_per_day) > 0
        ) FROM turnfold.conversations c WHERE c.id = conversation
    );
END $$;
