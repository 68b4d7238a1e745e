"""One test for each rule of selection."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.policy.engine import fold, planned
from tests.support.chats import assistant, call, chat, result, user, words
from turnfold import Policy, QuotaExceeded, Selection, Step, StepFailed, register_selector, register_step
from turnfold.policy.engine import StepResources, explain

ASK = [{"role": "user", "content": "Summarize."}]


def agent_run(result_words):
    """Over a threshold of 1,000 tokens, by one old tool result and little else."""
    return [user("Go."), call("a"), result("a", words(result_words)), *chat(8, start=4, size=110)]


def policy(steps=("clear_tool_results", "summarize", "extract"), mode="sequence", **selection):
    return Policy(token_threshold=1000, keep=8, steps=steps, selection=Selection(mode=mode, **selection))


def selecting(ids, max_calls=0, offered=None):
    @register_selector("mine", max_calls=max_calls)
    def select(request):
        if offered is not None:
            offered.extend(candidate.id for candidate in request.candidates)
        for _ in range(max_calls):
            request.model.complete(ASK, max_tokens=50)
        return ids

    return {"mode": "model", "selector": "mine"}


def test_sequence_stops_once_the_target_is_met(endpoint, model):
    assert fold(agent_run(200), policy(), model=endpoint).decision.ran == ["clear_tool_results"]
    assert not model.requests


def test_sequence_goes_on_while_the_target_is_not_met(endpoint):
    messages = [*agent_run(200), user(words(400))]
    assert fold(messages, policy(), model=endpoint).decision.ran == ["clear_tool_results", "summarize"]


def test_fixed_runs_only_its_kind(endpoint):
    messages = [*agent_run(200), user(words(400))]
    assert fold(messages, policy(mode="fixed", kind="trim"), model=endpoint).decision.ran == [
        "clear_tool_results"
    ]
    assert fold(messages, policy(mode="fixed", kind="compress"), model=endpoint).decision.ran == ["summarize"]


def test_auto_trims_within_the_ratio_and_compresses_past_it(endpoint):
    messages = agent_run(200)
    trimmed = fold(messages, policy(mode="auto"), model=endpoint)
    assert trimmed.decision.ran == ["clear_tool_results"]

    def characters(some):
        return sum(len(json.dumps(message, separators=(",", ":"))) for message in some)

    ratio = trimmed.decision.candidates[0].loss_ratio
    assert ratio == pytest.approx(
        1 - characters(t.message for t in trimmed.view.turns) / characters(messages)
    )
    assert fold(messages, policy(mode="auto", max_trim_loss_ratio=ratio), model=endpoint).decision.ran == [
        "clear_tool_results"
    ]
    for limit in (ratio - 0.001, 0):
        assert fold(
            messages, policy(mode="auto", max_trim_loss_ratio=limit), model=endpoint
        ).decision.ran == ["summarize"]


def test_auto_and_model_leave_the_reserve_and_the_others_do_not(endpoint):
    messages, steps = agent_run(900), ["summarize"]
    for reserving in ({"mode": "auto"}, selecting(steps)):
        with pytest.raises(QuotaExceeded):
            fold(messages, policy(steps, **reserving), quota=1, model=endpoint)
        assert fold(messages, policy(steps, **reserving), quota=2, model=endpoint).decision.ran == steps
        assert (
            fold(messages, policy(steps, **reserving, reserve_calls=0), quota=1, model=endpoint).decision.ran
            == steps
        )
    assert fold(messages, policy(steps), quota=1, model=endpoint).decision.ran == steps


def test_a_model_step_out_of_quota_waits_unless_the_policy_asks_for_a_stand_in():
    with pytest.raises(QuotaExceeded, match="'summarize' waits"):
        fold(chat(21), Policy(), quota=0)
    assert fold(chat(21), Policy(local_fallback=True), quota=0).decision.ran == ["extract"]


def test_steps_that_the_quota_cannot_pay_for_are_excluded_before_selection(endpoint):
    offered = []
    steps = [Step("summarize", max_calls=7), "extract"]
    decision = fold(
        agent_run(900), policy(steps, **selecting(["extract"], 1, offered)), model=endpoint
    ).decision
    assert offered == ["extract"], "of 8 calls, one is the reserve and one the selector's own"
    assert decision.candidates[0].excluded == "its max_calls is 7; the quota pays for 6"


def test_an_empty_selection_runs_nothing(endpoint, model):
    reduction = fold(agent_run(900), policy(**selecting([])), model=endpoint)
    assert (reduction.decision.ran, len(reduction.view.turns), model.requests) == ([], 11, [])


@pytest.mark.parametrize(
    ("ids", "error"),
    [
        (["drop_oldest"], "unknown or infeasible"),
        (["extract", "extract"], "repeated"),
        (["summarize", "costly"], "declare 8 calls; the quota pays for 7"),
        ("extract", "must return a list"),
        (None, "must return a list"),
    ],
)
def test_a_selector_cannot_widen_its_power(ids, error):
    register_step("costly", kind="compress", max_calls=7)(lambda request: "Text.")
    with pytest.raises(StepFailed, match=error):
        fold(agent_run(900), policy(["summarize", "costly", "extract"], **selecting(ids)))


def test_the_built_in_selector_asks_the_model_and_shows_it_no_text(endpoint, model):
    model.queue({"steps": ["extract"]})
    messages = [user("Private words."), assistant("Noted."), *agent_run(900)]
    decision = fold(messages, policy(mode="model", selector="ask_model"), model=endpoint).decision
    assert decision.ran == ["extract"]
    [request] = model.requests
    assert "clear_tool_results" in request.text
    assert "Private" not in request.text


def test_a_dry_run_makes_no_call(endpoint, model):
    for selection, chosen in (
        ({"mode": "auto"}, ["summarize"]),
        ({"mode": "model", "selector": "ask_model"}, []),
    ):
        decision = explain(*planned(agent_run(900), policy(**selection)), StepResources(endpoint, 8))
        assert decision.chosen == chosen
        assert decision.candidates[0].loss_ratio > 0.25
    assert not model.requests


def test_calls_never_pass_the_quota(endpoint, model):
    def greedy(asks, answer):
        def handler(request):
            for _ in range(asks):
                request.model.complete(ASK, max_tokens=50)
            return answer(request)

        return handler

    calls = st.tuples(st.integers(0, 3), st.sampled_from([0, 0, 0, 1]))

    @given(
        mode=st.sampled_from(["sequence", "auto", "model"]),
        declared=st.lists(calls, min_size=4, max_size=4),
        ids=st.lists(st.sampled_from(["a", "b", "c"]), max_size=3),
        quota=st.integers(0, 6),
        cap=st.integers(0, 6),
        reserve=st.integers(0, 2),
    )
    def check(mode, declared, ids, quota, cap, reserve):
        for id, (most, extra) in zip("abc", declared, strict=False):
            kind, answer = ("compress", lambda r: "Text.") if id == "c" else ("trim", lambda r: r.turns)
            register_step(id, kind=kind, max_calls=most)(greedy(most + extra, answer))
        register_selector("s", max_calls=declared[3][0])(greedy(sum(declared[3]), lambda request: ids))
        selection = Selection(mode, reserve_calls=reserve, selector="s" if mode == "model" else None)
        chosen = Policy(steps=list("abc"), selection=selection, max_calls_per_fold=cap, local_fallback=True)
        before = len(model.requests)
        try:
            fold(chat(21), chosen, quota, endpoint)
        except StepFailed as error:
            assert any(word in str(error) for word in ("declare", "repeated", "infeasible"))
        assert len(model.requests) - before <= max(
            0, min(quota, cap) - (reserve if mode != "sequence" else 0)
        )

    check()
    assert model.requests
