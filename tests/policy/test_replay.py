"""Whole conversations under each mode and several budgets: only valid contexts, or a justified refusal."""

import itertools
import json
import os
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.policy.engine import view_of
from tests.support.chats import transcripts
from tests.support.validity import check_context, protected_turns
from turnfold import BudgetExceeded, Policy, Selection, count_message, register_selector
from turnfold.assembly.assemble import assemble
from turnfold.policy.engine import StepResources

STEPS = ["clear_tool_results", "summarize", "extract", "drop_oldest"]
POLICIES = {
    "sequence": Policy(),
    "trim": Policy(steps=STEPS, selection=Selection(mode="fixed", kind="trim")),
    "compress": Policy(selection=Selection(mode="fixed", kind="compress")),
    "auto": Policy(steps=STEPS, selection=Selection(mode="auto")),
    "model": Policy(selection=Selection(mode="model", selector="everything")),
}
FULL = bool(os.environ.get("TURNFOLD_TEST_FULL_REPLAY"))


def everything(request):
    return [step.id for step in sorted(request.candidates, key=lambda step: step.kind != "trim")]


@pytest.fixture(autouse=True)
def _selector(_own_registry):
    register_selector("everything", max_calls=0)(everything)


def check(read, originals, budget):
    try:
        context = read(budget)
    except BudgetExceeded as refusal:
        assert sum(map(count_message, protected_turns(originals))) > budget, f"not justified: {refusal}"
        assert refusal.needed > budget == refusal.budget
        return 0
    check_context(context, originals, budget)
    assert context.tokens == sum(map(count_message, context.messages))
    return 1


@settings(max_examples=250)
@given(transcripts(), st.sampled_from(list(POLICIES)), st.integers(0, 1500))
def test_the_budget_always_holds_and_every_turn_is_present_or_reported(messages, mode, budget):
    check(
        lambda budget: assemble(view_of(messages), POLICIES[mode], budget, StepResources()), messages, budget
    )


@pytest.fixture
def replay(tf, start_worker, tmp_path):
    """Appends turn by turn beside a real worker, and reads after each turn under each mode."""
    source = "from turnfold import register_selector\nfrom tests.policy.test_replay import everything\n"
    (tmp_path / "selector.py").write_text(source + "register_selector('everything', max_calls=0)(everything)")
    path = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
    start_worker(fresh=True, TURNFOLD_MODEL="local", TURNFOLD_PLUGINS="selector", PYTHONPATH=path)
    for mode, policy in POLICIES.items():
        for threshold, keep in ((3, 1), (12, 6)):
            tf.set_policy(replace(policy, name=f"{mode}-{threshold}", threshold=threshold, keep=keep))
    numbers = itertools.count()

    def run(messages, mode, budgets):
        id, served = f"c{next(numbers)}", 0
        for seq, message in enumerate(messages, 1):
            tf.append(id, message, policy=f"{mode}-{3 if len(messages) < 16 else 12}")
            if seq % 3 == 0:
                tf.wait(id)  # at the other turns the worker may be behind
            for budget in budgets(seq):
                served += check(lambda budget: tf.context(id, max_tokens=budget), messages[:seq], budget)
        return served

    return run


def test_generated_conversations_stay_valid_through_real_folds(replay, sql):
    @settings(max_examples=30)
    @given(transcripts(), st.sampled_from(list(POLICIES)), st.integers(30, 900))
    def run(messages, mode, budget):
        assert replay(messages, mode, lambda seq: (None, budget))

    run()
    assert sql("SELECT count(DISTINCT step) FROM turnfold.summaries")[0][0] >= 2
    assert not sql("SELECT error FROM turnfold.conversations WHERE error IS NOT NULL")


def test_real_transcripts_give_only_valid_contexts(replay, shared_data, sql):
    """One mode for each conversation, one budget for each turn. TURNFOLD_TEST_FULL_REPLAY=1 takes all."""
    modes, served = itertools.cycle(POLICIES), 0
    for path in sorted((shared_data / "transcripts").glob("*.jsonl")):
        for line in path.read_text().splitlines():
            messages = json.loads(line)["messages"]
            prompt = count_message(messages[0]) if messages[0].get("role") == "system" else 0
            sizes = [None, prompt + 100, prompt + 400, prompt + 1500]
            for mode in POLICIES if FULL else [next(modes)]:
                served += replay(messages, mode, lambda seq, sizes=sizes: sizes if FULL else [sizes[seq % 4]])
    print(f"{served} contexts served")
    assert served > 2000
    assert not sql("SELECT error FROM turnfold.conversations WHERE error IS NOT NULL")
