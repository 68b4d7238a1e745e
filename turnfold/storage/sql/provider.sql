-- What the pool of workers shares: the call quota, and its view of the provider's health.

CREATE FUNCTION turnfold.calls_this_minute() RETURNS integer
LANGUAGE sql AS $$
    SELECT coalesce(sum(calls), 0)::integer FROM turnfold.recent_calls
    WHERE second >= floor(date_part('epoch', clock_timestamp())) - 60
$$;

-- Takes one call. Returns 0, or the seconds to wait.
CREATE FUNCTION turnfold.take_call(per_minute integer, probe_seconds double precision, failed_attempts integer)
RETURNS double precision
LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
DECLARE
    p turnfold.pool;
    epoch double precision;
BEGIN
    SELECT * INTO p FROM turnfold.pool FOR UPDATE;
    epoch := date_part('epoch', clock_timestamp());
    IF p.paused_until > clock_timestamp() THEN
        RETURN greatest(date_part('epoch', p.paused_until) - epoch, 0.001);
    ELSIF p.pauses > 0 AND p.probe_until > clock_timestamp() THEN
        RETURN probe_seconds / 10;
    ELSIF p.pauses > 0 AND failed_attempts > 0
        AND p.paused_until + make_interval(secs => probe_seconds) > clock_timestamp() AND EXISTS (
            SELECT FROM (
                SELECT attempts FROM turnfold.conversations WHERE sweep_at IS NOT NULL ORDER BY sweep_at LIMIT 100
            ) waiting WHERE attempts = 0
        )
    THEN
        -- A conversation that has not failed yet goes first, or one that always fails could keep the pool paused.
        RETURN probe_seconds / 10;
    END IF;
    IF per_minute IS NOT NULL THEN
        DELETE FROM turnfold.recent_calls WHERE second < floor(epoch) - 60;
        IF turnfold.calls_this_minute() >= per_minute THEN
            RETURN greatest(coalesce((SELECT min(second) FROM turnfold.recent_calls), epoch) + 61 - epoch, 0.001);
        END IF;
        INSERT INTO turnfold.recent_calls AS r VALUES (floor(epoch), 1) ON CONFLICT (second) DO UPDATE SET calls = r.calls + 1;
    END IF;
    IF p.pauses > 0 THEN
        -- After a pause, one call finds out for the whole pool whether the provider is back.
        UPDATE turnfold.pool SET probe_until = clock_timestamp() + make_interval(secs => probe_seconds);
    END IF;
    RETURN 0;
END $$;
