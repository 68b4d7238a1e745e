from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnfold.errors import ModelError, StepFailed, StorageUnavailable
from turnfold.settings import Settings
from turnfold.worker.retries import after_failure, backoff, blames_provider

failures, firsts, chances = st.integers(0, 10**6), st.floats(0.01, 100), st.floats(0, 1)
SETTINGS = Settings(max_attempts=4)


def lease(**state):
    fresh = {"attempts": 0, "strikes": 0, "parked": False, "others_succeeded": False, "error_kind": None}
    return SimpleNamespace(**{**fresh, "provider_failures": 0, "provider_pauses": 0, **state})


def after(kind, retry_after=None, **state):
    return after_failure(ModelError("It failed.", kind, retry_after), 0, lease(**state), SETTINGS, 0.5)


@given(failures, firsts, chances)
def test_a_delay_never_shrinks_and_stays_within_its_bounds(failures, first, chance):
    assert first / 2 <= backoff(failures, first, chance) <= backoff(failures + 1, first, chance) <= 30 * first


@given(st.integers(0, 3), firsts, chances)
def test_early_delays_double(failures, first, chance):
    assert backoff(failures + 1, first, chance) == pytest.approx(2 * backoff(failures, first, chance))


@given(failures, firsts, st.none() | st.floats(0, 3600))
def test_jitter_spreads_retries_also_at_the_cap_and_after_a_retry_after(failures, first, asked):
    assert backoff(failures, first, 1, asked) > 1.09 * backoff(failures, first, 0, asked)


@given(failures, firsts, chances, st.floats(0, 1e12))
def test_no_retry_comes_before_retry_after_up_to_an_hour(failures, first, chance, asked):
    assert min(asked, 3600) <= backoff(failures, first, chance, asked) <= 3600 * 1.1


@given(st.sampled_from(["unavailable", "rate_limited", "setup"]), failures, failures, st.integers(0, 9))
def test_nothing_is_parked_while_no_other_call_succeeds(kind, attempts, strikes, pauses):
    result = after(kind, attempts=attempts, strikes=strikes, provider_pauses=pauses, provider_failures=pauses)
    assert (result.strikes, result.parked) == (0, False)


@pytest.mark.parametrize("kind", ["unavailable", "setup"])
def test_a_failure_counts_against_a_conversation_only_while_the_others_fold(kind):
    state = {"attempts": 5, "strikes": 3, "others_succeeded": True}
    assert after(kind, **state).parked
    assert not after(kind, **state, provider_failures=1).parked
    assert not blames_provider(kind, lease(**state))


def test_a_second_outage_is_noticed_by_the_conversations_left_over_from_the_first():
    assert blames_provider("unavailable", lease(attempts=3, others_succeeded=True))


def test_a_lone_conversation_does_not_pause_the_pool_by_its_retries():
    assert blames_provider("unavailable", lease())
    assert not blames_provider("unavailable", lease(attempts=1))


def test_a_repeated_rate_limit_is_the_pools_only_while_others_get_it_too():
    assert blames_provider("rate_limited", lease())
    assert blames_provider("rate_limited", lease(attempts=2, provider_failures=2))
    assert not blames_provider("rate_limited", lease(attempts=2, provider_failures=1))
    assert not blames_provider("rate_limited", lease(attempts=2, provider_failures=2, others_succeeded=True))
    assert after("rate_limited", attempts=4).delay == 16 * after("rate_limited").delay


def test_a_storage_error_counts_if_it_cost_a_call_or_came_before():
    def strikes(paid, **state):
        return after_failure(StorageUnavailable("No."), 0, lease(**state), SETTINGS, 0.5, paid).strikes

    assert (strikes(False), strikes(True), strikes(False, error_kind="storage")) == (0, 1, 1)


def test_a_parked_conversation_stays_parked_through_an_outage():
    assert after("unavailable", strikes=4, parked=True, provider_failures=3, provider_pauses=1).parked


def test_a_failing_step_is_parked_at_the_last_attempt():
    results = [after_failure(StepFailed("It raised."), 0, lease(strikes=n), SETTINGS, 0.5) for n in range(4)]
    assert [result.parked for result in results] == [False, False, False, True]
    assert results[-1].delay == SETTINGS.parked_seconds
