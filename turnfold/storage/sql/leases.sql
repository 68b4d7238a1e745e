-- For workers of earlier releases. They would send any text to the default endpoint, and know neither a tenant's
-- limits, nor forgotten facts, nor a user's memory.
CREATE FUNCTION turnfold.take_lease(
    conversation text, worker_name text, lease_seconds double precision, own_analyzer text
) RETURNS json
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    IF EXISTS (SELECT FROM turnfold.tenant_limits WHERE tenant = turnfold.tenant_of(conversation)) OR EXISTS (
        SELECT FROM turnfold.conversations WHERE id = conversation AND (
            turnfold.endpoint_of(id, policy) <> 'default' OR corrections IS NOT NULL
            OR (only_indexing AND requested_seq IS NULL)
        )
    ) THEN
        RETURN NULL;
    END IF;
    RETURN turnfold.grant_lease(conversation, worker_name, lease_seconds, own_analyzer);
END $$;

-- Returns NULL if no fold is due, or if another worker has it. Workers of release 1 name no analyzer.
CREATE FUNCTION turnfold.grant_lease(
    conversation text, worker_name text, lease_seconds double precision, own_analyzer text
) RETURNS json
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET lock_timeout = '1s' AS $$
DECLARE
    until constant timestamptz := clock_timestamp() + make_interval(secs => lease_seconds);
    c turnfold.conversations;
BEGIN
    UPDATE turnfold.conversations SET
        lease = gen_random_uuid(), lease_until = until, sweep_at = until, worker = worker_name,
        -- A lapsed lease counts, or a conversation that kills its workers would go round for ever.
        strikes = strikes + (lease IS NOT NULL)::integer, parked = parked AND lease IS NULL,
        -- After one lapse a fold computes alone in its worker, so a second lapse at such a time is its own doing.
        stalls = CASE WHEN lease IS NOT NULL AND alone THEN 2 ELSE stalls END,
        alone = CASE WHEN lease IS NOT NULL THEN false END,
        -- Workers with different analyzers would undo each other's work, so a mixed pool only notes the mix.
        analyzer = CASE WHEN analyzer = own_analyzer OR turnfold.indexed_through(id) = 0
            OR turnfold.all_workers_use(own_analyzer) THEN own_analyzer END,
        reindex_from = CASE
            WHEN analyzer = own_analyzer OR (own_analyzer IS NOT NULL AND turnfold.indexed_through(id) = 0) THEN reindex_from
            WHEN turnfold.all_workers_use(own_analyzer) THEN 1 WHEN own_analyzer IS NOT NULL THEN reindex_from END
    WHERE id = conversation AND due_at IS NOT NULL
        AND (lease IS NULL OR lease_until < clock_timestamp())
        AND (retry_at IS NULL OR retry_at <= clock_timestamp())
    RETURNING * INTO c;
    RETURN CASE WHEN FOUND THEN turnfold.lease_state(c, own_analyzer IS NULL) END;
END $$;

CREATE FUNCTION turnfold.all_workers_use(own_analyzer text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT own_analyzer IS NOT NULL
        AND NOT EXISTS (SELECT FROM turnfold.workers WHERE alive_until > now() AND analyzer IS DISTINCT FROM own_analyzer)
$$;

-- All that a fold starts from. Release 1 refuses a further key here, and a policy's later fields.
CREATE FUNCTION turnfold.lease_state(c turnfold.conversations, for_release_1 boolean DEFAULT false) RETURNS json
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    RETURN (
        SELECT json_build_object(
            'conversation', c,
            'policy', (
                SELECT CASE WHEN for_release_1 THEN q.definition::text ELSE turnfold.policy_text(q) END
                FROM turnfold.policies q WHERE q.name = turnfold.policy_key(c.id, c.policy)
            ),
            'summary', (
                SELECT s FROM turnfold.summaries s WHERE s.conversation_id = c.id
                    AND s.number = CASE WHEN c.draft_generation IS NULL THEN c.summary ELSE c.draft_summary END
            ),
            'waited', coalesce(date_part('epoch', clock_timestamp() - c.due_at), 0),
            'pool_failures', coalesce(p.failures, 0),
            'pool_pauses', coalesce(p.pauses, 0),
            'pool_paused', greatest(date_part('epoch', p.paused_until - clock_timestamp()), 0),
            'others_succeeded', coalesce(p.succeeded_at > c.failing_since, false)
        ) FROM turnfold.endpoint_of(c.id, c.policy) asked LEFT JOIN turnfold.endpoints p ON p.name = asked
    );
END $$;
