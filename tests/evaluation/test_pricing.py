from datetime import UTC, datetime, timedelta
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.chats import ROUNDS, assistant, system, user
from turnfold.evaluation import timeline
from turnfold.evaluation.metering import Pricing
from turnfold.evaluation.pricing import CacheRule, Part, Prices, PromptCache, Usage
from turnfold.evaluation.samples import Question, Sample
from turnfold.messages.turn import Turn

A, B, C = Part("a", 600), Part("b", 424), Part("c", 50)
REQUESTS = st.lists(
    st.tuples(st.lists(st.sampled_from([A, B, C]), max_size=5), st.sampled_from([0, 1, 900, 1799, 1800])),
    max_size=12,
)
RULES = st.builds(CacheRule, st.sampled_from([0, 900, 1800]), st.sampled_from([0, 1024, 1300]))


def timed(requests):
    return list(
        zip([parts for parts, _ in requests], accumulate(pause for _, pause in requests), strict=True)
    )


def send_all(requests, rule):
    cache = PromptCache(rule)
    return [cache.send(parts, now) for parts, now in timed(requests)]


def size(parts):
    return sum(part.tokens for part in parts)


@given(REQUESTS, RULES)
def test_the_cached_part_is_the_longest_prefix_shared_with_any_recent_request(requests, rule):
    sent = timed(requests)
    for number, ((parts, now), usage) in enumerate(zip(sent, send_all(requests, rule), strict=True)):
        recent = [earlier for earlier, at in sent[:number] if now - at < rule.seconds]
        shared = [size(parts[:n]) for each in recent for n in range(6) if each[:n] == parts[:n]]
        assert usage.cached == max([each for each in shared if each >= rule.least_tokens], default=0)
        assert usage.tokens == size(parts)
        assert usage.uncached == (size(parts) if size(parts) < rule.least_tokens else 0)


@given(REQUESTS, RULES)
def test_a_more_generous_cache_never_costs_more_and_all_lie_between_a_tenth_and_the_full_price(
    requests, rule
):
    def cost(rule):
        return Prices.with_defaults(10**6).of_input(sum(send_all(requests, rule), Usage()))

    full = sum(size(parts) for parts, _ in requests)
    assert full / 10 <= cost(CacheRule(10**6, 0)) <= cost(rule) <= cost(CacheRule(0)) == full


def test_use_keeps_a_prefix_alive_but_not_what_once_followed_it():
    requests = [([A, B, C], 0), ([A, B], 1000), ([A, B, C], 1000), ([A, B, C], 1800)]
    assert [usage.cached for usage in send_all(requests, CacheRule())] == [0, 1024, 1024, 0]


def test_each_kind_of_token_has_its_own_price():
    prices = Prices.with_defaults(3, cache_write=3.75)
    assert prices.of_input(Usage(10**6, 2 * 10**6, 10**7)) == pytest.approx(3 + 7.5 + 3)
    assert prices.of_summarizer(10**6, 10**6) == pytest.approx(0.3 + 1.5)


@pytest.mark.parametrize("form", ROUNDS)
def test_a_request_follows_each_user_turn_and_each_run_of_results(form):
    exchange = ROUNDS[form]("ab", "Found.", False)
    messages = [
        system("Be brief."),
        user("Planted."),
        user("Look."),
        *exchange,
        assistant("Yes."),
        user("Ta."),
    ]
    turns = [Turn(seq, message) for seq, message in enumerate(messages, 1)]
    sample = Sample("c", turns, [Question("?", ("a",), "kind", (2,), planted=True)])
    assert timeline.requests(sample) == {3, 3 + len(exchange), len(messages)}


def test_pauses_come_from_the_turns_times_and_are_never_negative():
    start = datetime(2024, 3, 1, tzinfo=UTC)
    times = [None if at is None else start + timedelta(seconds=at) for at in (0, 60, None, 100, 40, 45)]
    turns = [Turn(seq, user("Hi."), at) for seq, at in enumerate(times, 1)]
    assert timeline.pauses(turns, 7)[1:] == [60, 7, 40, 0, 5]


def test_a_large_file_is_priced_in_part_unless_told_otherwise():
    samples = [Sample("c", [Turn(seq, user("Hi.")) for seq in range(1, 901)])] * 5
    assert [Pricing(most_conversations=most).count_priced(samples) for most in (None, 1, 9)] == [3, 1, 5]
