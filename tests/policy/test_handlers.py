"""An application's own steps: how they are loaded, and what they may not do."""

import os
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from tests.policy.engine import fold, view_of
from tests.support.chats import call, chat, result, system, user, words
from turnfold import Policy, Selection, Step, StepFailed, Turn, register_selector, register_step
from turnfold.assembly.assemble import assemble
from turnfold.policy.engine import StepResources

MESSAGES = [system("Be kind."), user("Go."), call("a"), result("a", words(50)), *chat(21, start=5)]


def edit(seq, **values):
    return lambda r: [replace(t, message={**t.message, **values}) if t.seq == seq else t for t in r.turns]


def in_place(request):
    request.turns[0].message["content"] = words(100)
    return request.turns


@pytest.mark.parametrize(
    ("kind", "handler", "error"),
    [
        ("trim", edit(2, content=words(100)), "grew turn 2"),
        ("trim", in_place, "grew turn 2"),
        ("trim", lambda r: [Turn(1, system("Be rude.")), *r.turns], "turn 1, which is protected"),
        ("trim", lambda r: [t for t in r.turns if t.seq != 3], "broke the group of turns 3 to 4"),
        ("trim", edit(4, tool_call_id="b"), "breaks its group"),
        ("trim", edit(2, role="system"), "changed the role"),
        ("trim", edit(2, content={1}), "an invalid message"),
        ("trim", lambda r: r.turns[::-1], "reordered"),
        ("trim", lambda r: None, "must return a list"),
        ("compress", lambda r: words(400), "the cap is 300"),
        ("compress", lambda r: " ", "empty summary"),
        ("compress", lambda r: 7, "must return the summary's text"),
        ("compress", lambda r: r.model.complete([user("Hi.")], max_tokens=5), "more than the 0 model calls"),
        (
            "compress",
            lambda r: {}[r.turns[0].message["content"]],
            r"raised KeyError at test_handlers.py:\d+\.$",
        ),
    ],
)
def test_a_step_that_breaks_a_rule_fails_the_fold(kind, handler, error):
    register_step("mine", kind=kind, max_calls=0)(handler)
    with pytest.raises(StepFailed, match=error):
        fold(MESSAGES, Policy(steps=["mine"]))
    assert MESSAGES[1] == user("Go.")


def test_a_step_that_hangs_fails_at_its_deadline():
    released = threading.Event()
    register_step("mine", kind="compress", max_calls=0)(lambda request: released.wait())
    with pytest.raises(StepFailed, match="did not return within"):
        fold(MESSAGES, Policy(steps=["mine"]), step_seconds=0.05)
    released.set()


def test_a_read_runs_local_steps_and_selectors_but_keeps_the_exchange_in_progress():
    view = view_of([*MESSAGES, call("b"), result("b", words(50))])
    register_selector("first", max_calls=0)(lambda request: [request.candidates[0].id])
    register_step("mine", kind="trim", max_calls=0)(lambda request: list(request.current))
    policy = Policy(steps=["summarize", "mine"], selection=Selection(mode="model", selector="first"))
    assert assemble(view, policy, 150, StepResources()).report.seqs == [1, 25, 26, 27]

    register_step("mine", kind="trim", max_calls=0)(lambda request: [])
    with pytest.raises(StepFailed, match="touched the protected turns 26 to 27"):
        assemble(view, policy, 150, StepResources())


PLUGIN = """
import threading
import turnfold

@turnfold.register_step("{name}", kind="compress", max_calls=0)
def step(request):
    if request.params["do"] == "hang":
        threading.Event().wait()
    if request.params["do"] == "raise":
        raise ValueError(request.turns[0].message["content"])
    return f"{name} read {{len(request.turns)}} turns."
"""


def test_workers_load_steps_by_setting_or_entry_point_and_show_their_failures(
    tf, start_worker, sql, eventually
):
    Path("by_setting.py").write_text(PLUGIN.format(name="set"))
    Path("by_entry.py").write_text(PLUGIN.format(name="entered"))
    Path("host-1.dist-info").mkdir()
    Path("host-1.dist-info/METADATA").write_text("Name: host\nVersion: 1\n")
    Path("host-1.dist-info/entry_points.txt").write_text("[turnfold.plugins]\nsteps = by_entry\n")
    cases = {
        "a": ("set", "work"),
        "b": ("entered", "work"),
        "c": ("set", "raise"),
        "d": ("set", "hang"),
        "e": ("absent", ""),
    }
    for id, (step, action) in cases.items():
        register_step(step, kind="compress", max_calls=0)(print)
        tf.set_policy(Policy(name=id, steps=[Step(step, params={"do": action}), "extract"]))
        tf.append(id, chat(21), policy=id)
    path = os.pathsep.join([os.getcwd(), os.environ["PYTHONPATH"]])
    start_worker(fresh=True, PYTHONPATH=path, TURNFOLD_PLUGINS="by_setting", TURNFOLD_STEP_SECONDS=1)

    failed = "SELECT id, error FROM turnfold.conversations WHERE error IS NOT NULL AND id > 'b'"
    errors = dict(eventually(lambda: len(sql(failed)) == 3 and sql(failed)))
    assert errors["c"] == "step 'set' raised ValueError at by_setting.py:10."
    assert "did not return" in errors["d"]
    assert "not registered on this worker" in errors["e"]
    tf.wait("a")
    tf.wait("b")
    assert sorted(sql("SELECT text FROM turnfold.summaries")) == [
        ("entered read 11 turns.",),
        ("set read 11 turns.",),
    ]


def test_a_summary_records_the_decision_and_an_empty_choice_stores_nothing(tf, start_worker, model, sql):
    tf.set_policy(Policy(selection=Selection(mode="model", selector="ask_model")))
    model.queue({"steps": []}, {"steps": ["summarize"]})
    start_worker()
    for batch in (chat(21), chat(5, start=22)):
        tf.append("c", batch)
        tf.wait("c")
    assert (len(model.requests), tf.context("c").messages) == (1, chat(26))

    tf.append("c", chat(6, start=27))
    tf.wait("c")
    [(first, calls, decision)] = sql("SELECT first_seq, calls, decision FROM turnfold.summaries")
    assert (first, calls, decision["mode"], decision["chosen"]) == (1, 2, "model", ["summarize"])
    assert [(c["id"], c["max_calls"], c["loss_ratio"]) for c in decision["candidates"]] == [
        ("summarize", 1, None),
        ("clear_tool_results", 0, 0),
        ("extract", 0, None),
    ]
