"""The strict layout, rendered by the chat templates of real models as the `trl` package ships them."""

import importlib.metadata
import json
from functools import cache
from itertools import pairwise

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tests.policy.engine import view_of
from tests.support.chats import assistant, call, chat, marker, result, system, transcripts, user
from tests.support.validity import request_faults
from turnfold import BudgetExceeded, Policy, count_message
from turnfold.assembly.assemble import assemble
from turnfold.policy.engine import StepResources

WITHOUT_TOOLS = ["gemma3", "mistral"]
WITH_TOOLS = ["qwen3_5_think", "qwen3_8", "qwen3_vl", "gptoss", "mistral_medium_3_5"]


@cache
def template(name):
    try:
        path = importlib.metadata.distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("trl is not installed; `make test` installs it")

    def refuse(message):
        raise TemplateError(message)

    environment = ImmutableSandboxedEnvironment(extensions=["jinja2.ext.loopcontrols"])
    environment.filters["tojson"] = lambda value, **_: json.dumps(value)
    environment.globals.update(raise_exception=refuse, strftime_now=lambda _: "1", bos_token="", eos_token="")
    return environment.from_string(path.read_text("utf-8"))


def render(name, messages):
    messages = json.loads(json.dumps(messages))
    for message in messages:  # as a server prepares them
        message["content"] = message["content"] or ""
        for each in message.get("tool_calls", ()):
            each["function"]["arguments"] = {}
    return template(name).render(messages=messages, add_generation_prompt=True)


def shows(name, messages, *texts):
    try:
        rendered = render(name, messages)
    except TemplateError:
        return False
    return all(text in rendered for text in texts)


def test_real_templates_show_the_summary_and_the_recalled_turns(tf, start_worker):
    start_worker()
    for role in ("auto", "system"):
        tf.set_policy(Policy(name=role, layout="strict", summary_role=role))
    for id in ("default", "auto", "system"):
        for extra in (0, 2):
            turns = [*chat(11), *[user("Also this.")] * (extra // 2), *chat(12, start=12)]
            tf.append(f"{id}{extra}", [system("Be brief."), *turns], policy=id)
            tf.wait(f"{id}{extra}")
    wanted = ("Be brief.", "[Earlier conversation summary]", marker(15), marker(23))
    for name in WITHOUT_TOOLS + WITH_TOOLS:
        for id in ("auto0", "auto2", "system0", "system2"):
            assert shows(name, tf.context(id).messages, *wanted), (name, id)
            assert shows(name, tf.context(id, query="m0003").messages, *wanted, "[Quoted earlier"), (name, id)
    refused = [
        name
        for name in WITHOUT_TOOLS + WITH_TOOLS
        if not shows(name, tf.context("default0").messages, *wanted)
    ]
    assert {"gemma3", "mistral", "qwen3_5_think", "qwen3_vl", "gptoss"} <= set(refused)


def test_a_tail_that_opens_with_a_tool_call_renders(tf, start_worker):
    start_worker()
    tf.set_policy(Policy(layout="strict"))
    tail = [
        call("a00000001"),
        result("a00000001"),
        user("Stop."),
        {"role": "developer", "content": "Be kind."},
    ]
    tf.append(
        "c",
        [
            system("Be brief."),
            *chat(13),
            *tail,
            assistant("One."),
            assistant("Two."),
            *chat(4, 19)[:3],
            user("Go."),
        ],
    )
    tf.wait("c")
    context = tf.context("c")
    assert context.report.seqs == [1, None, 15, 16, None, 17, 19, 21, 22, 23]
    assert context.report.merged == [1, 18, 19, 20, 23, 24]
    assert context.messages[0] == system("Be brief.\n\nBe kind.")
    for name in WITH_TOOLS:
        assert shows(name, context.messages, "Be kind.", "[Earlier conversation summary]", "One.\n\nTwo."), (
            name
        )


def test_merged_speakers_keep_their_names_and_their_media(tf):
    tf.set_policy(Policy(layout="strict"))
    image = {"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}}
    tf.append("c", [assistant("Welcome."), {**user("Hi."), "name": "Ada"}, {**user([image]), "name": "Bo"}])
    assert tf.context("c").messages == [
        user("[Start of the conversation]"),
        assistant("Welcome."),
        user([{"type": "text", "text": "Ada: Hi."}, {"type": "text", "text": "Bo: "}, image]),
    ]


def test_a_system_prompt_in_blocks_is_merged_into_one_text(tf):
    tf.set_policy(Policy(layout="strict"))
    tf.append("c", [system([{"type": "text", "text": "Be brief."}]), user("Hi."), system("Be kind.")])
    assert shows("gemma3", tf.context("c").messages, "Be brief.", "Be kind.")


def test_sql_refuses_the_layout_by_name(tf, db):
    tf.set_policy(Policy(layout="strict"))
    db.append("c", user("Hello."))
    with pytest.raises(psycopg.Error, match="strict layout") as refusal:
        db.context("c")
    assert refusal.value.sqlstate == "TF006"


@given(
    transcripts(),
    st.lists(st.tuples(st.integers(0, 60), st.sampled_from([user, assistant, system])), max_size=4),
    st.integers(30, 1500),
)
def test_the_roles_alternate_within_any_budget_and_each_turn_is_accounted_for(messages, extras, budget):
    for place, write in extras:
        if not request_faults(longer := [*messages[:place], write("More."), *messages[place:]]):
            messages = longer
    try:
        context = assemble(view_of(messages), Policy(layout="strict"), budget, StepResources())
    except BudgetExceeded as refusal:
        assert refusal.needed > budget == refusal.budget
        return
    report = context.report
    assert context.tokens == sum(map(count_message, context.messages)) <= budget
    assert {*report.seqs, *report.merged, *report.left_out} - {None} == set(range(1, len(messages) + 1))
    assert not request_faults(context.messages)
    roles = [message.get("role") for message in context.messages]
    roles = roles[roles[0] == "system" :]
    assert "system" not in roles
    assert roles[:1] in ([], ["user"])
    assert not any(a == b and a in ("user", "assistant") for a, b in pairwise(roles))
