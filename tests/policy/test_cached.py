import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.chats import chat
from turnfold import InvalidPolicy, Policy
from turnfold.messages.groups import group
from turnfold.messages.turn import Turn
from turnfold.policy.due import Unfolded, choose_cut
from turnfold.policy.files import read_policies, write_policies
from turnfold.settings import Settings
from turnfold.transfer.estimate import Backlog, Estimate


def turns_of(sizes):
    return [Turn(n + 1, message, None, sizes[n]) for n, message in enumerate(chat(len(sizes)))]


def test_the_preset_takes_any_field_and_fits_itself_to_the_sizes_given():
    assert Policy.cached("mine", quiet_seconds=300).quiet_seconds == 300
    assert Policy.cached(max_tokens=8000).token_threshold == 4000
    assert Policy.cached(max_tokens=8000, token_threshold=6000).token_threshold == 6000
    large = Policy.cached(token_threshold=150_000)
    assert large.read_turns >= 2 * large.threshold > 2 * Policy.cached().threshold
    assert Policy.cached(token_threshold=100, keep=40).keep == 40
    assert (Policy().quiet_seconds, Policy().keep_tokens) == (None, None)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('preset = "cache"', "did you mean 'cached'"),
        ("preset = [1]", "preset is"),
        ('presets = "cached"', "did you mean 'preset'"),
        ('preset = "cached"\nquiet_second = 5', "did you mean 'quiet_seconds'"),
        ('preset = "cached"\ntoken_threshold = "many"', "token_threshold is 'many'"),
        ('preset = "cached"\nmax_tokens = 0.5', "max_tokens is 0.5"),
        ("quiet_seconds = 0", "quiet_seconds is 0"),
        ("quiet_tokens = true", "quiet_tokens is True"),
        ("keep_tokens = -1", "keep_tokens is -1"),
    ],
)
def test_a_mistake_in_a_file_is_named(line, cause):
    with pytest.raises(InvalidPolicy, match=cause):
        read_policies(f'name = "a"\n{line}'.encode(), "a.toml")


def test_a_file_can_start_from_the_preset_and_is_written_back_whole():
    found = read_policies(b'[policy.a]\npreset = "cached"\nkeep = 4', "a.toml")
    assert found == [Policy.cached("a", keep=4)]
    assert read_policies(write_policies(found).encode(), "b.toml") == found


@given(st.lists(st.sampled_from([5, 60, 900, 6000]), min_size=1, max_size=30), st.sampled_from([None, 2000]))
def test_a_quiet_fold_removes_more_than_a_summary_adds_and_leaves_little(sizes, keep_tokens):
    policy = Policy.cached(token_threshold=10**6, keep_tokens=keep_tokens)
    unfolded = Unfolded(len(sizes), sum(sizes), idle_seconds=1800)
    assert unfolded.is_due(policy) == (sum(sizes) > 5000)
    assert not unfolded._replace(idle_seconds=1799).is_due(policy)
    if unfolded.is_due(policy):
        cut = choose_cut(group(turns_of(sizes)), policy, unfolded, len(sizes), newest_user=0)
        assert sum(sizes[:cut]) > 700 if cut else sum(sizes[:-1]) <= 700
        assert not cut or sum(sizes[cut:]) <= (keep_tokens or 2500) or cut == len(sizes) - 1


def test_an_imports_estimate_counts_the_quiet_fold_that_will_follow():
    def calls(policy):
        backlog, estimate = Backlog(policy, Settings()), Estimate()
        backlog.extend(turns_of([500] * 12))
        backlog.add_to(estimate)
        return estimate.calls

    assert (calls(Policy.cached()), calls(Policy.cached(quiet_seconds=None))) == (1, 0)
