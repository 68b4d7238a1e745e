import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelRetryMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.integrations.scripting import assert_valid, assistant, calling, chat, responding, tool_call, user
from tests.support.model import Reply
from turnfold import AsyncTurnfold, InvalidMessage, Turnfold
from turnfold.integrations.langchain import TurnfoldMiddleware
from turnfold.integrations.langchain_messages import from_stored, to_stored
from turnfold.text.tokens import count_text

SUMMARY = "[Earlier conversation summary]"
THREAD = {"configurable": {"thread_id": "t"}}


def lookup(order: str) -> str:
    """Looks up an order."""
    return f"Order {order} has shipped."


@pytest.fixture
def make(chat_model, tf):
    llm = ChatOpenAI(model="m", base_url=chat_model.url, api_key="key", max_retries=0)

    def make(*more, client=tf, checkpointer=None, **options):
        memory = TurnfoldMiddleware(client, **options)
        tools = [lookup, memory.tool()]
        return create_agent(
            llm, tools, system_prompt="Be brief.", middleware=[memory, *more], checkpointer=checkpointer
        )

    return make


@pytest.fixture
def stored(tf):
    return lambda id="t": [turn.message["content"] for turn in tf.history(id)]


def say(agent, *messages, config=THREAD):
    return agent.invoke({"messages": list(messages)}, config)["messages"]


def contents(messages):
    return [m["content"] if isinstance(m, dict) else m.content for m in messages]


@pytest.mark.parametrize("checkpointed", [True, False])
def test_an_agent_goes_past_several_folds_and_recalls(
    make, chat_model, tf, sql, stored, start_worker, checkpointed
):
    start_worker()
    agent = make(
        checkpointer=InMemorySaver() if checkpointed else None, recall=True, max_tokens=2000, recall_tokens=70
    )
    everything = []
    for text in [
        "The heron stood by the mill.",
        *(f"Look up {n}." for n in range(9)),
        "Where was the heron?",
    ]:
        state = say(agent, text)
        everything = state if checkpointed else everything + state
        tf.wait("t")
    assert stored() == contents(everything)
    assert len(everything) == 2 + 9 * 5 + 2
    assert sql("SELECT count(*) FROM turnfold.summaries")[0][0] >= 2
    for request in chat_model.requests:
        assert_valid(request.messages)
        assert len(request.messages) < 28
    prompt, summary, *_, recalled, question = contents(chat_model.requests[-1].messages)
    assert (prompt, question) == ("Be brief.", "Where was the heron?")
    assert summary.startswith(SUMMARY)
    assert "The heron stood by the mill." in recalled
    assert count_text(recalled) <= 70


def test_an_async_agent_folds_and_searches_its_own_thread(
    make, chat_model, tf, database_url, stored, start_worker
):
    start_worker()
    tf.append("other", user("The locker code is 1111."))

    async def main():
        async with AsyncTurnfold(database_url) as atf:
            saver = InMemorySaver()
            agents = [make(client=client, checkpointer=saver) for client in (atf, tf)]
            for number, text in enumerate(["The locker code is 9914.", *["Look it up."] * 7]):
                await agents[number % 2].ainvoke({"messages": [text]}, THREAD)
                await atf.wait("t")
            chat_model.queue(calling(tool_call("s", "search_conversation", query="locker")))
            return await agents[0].ainvoke({"messages": ["Which code?"]}, THREAD)

    assert contents(asyncio.run(main())["messages"]) == stored()
    assert SUMMARY in chat_model.requests[-1].text
    assert "9914" in stored()[-2]
    assert "1111" not in stored()[-2]


def test_a_long_thread_is_taken_over_and_later_calls_do_a_fixed_amount_of_work(make, tf, stored, monkeypatch):
    work = []
    monkeypatch.setattr("turnfold.integrations.langchain.to_stored", lambda m: work.append(m) or to_stored(m))
    agent, costs = make(checkpointer=InMemorySaver(), max_tokens=500), []
    for size in (100, 600):
        config = {"configurable": {"thread_id": size}}
        agent.update_state(config, {"messages": chat(size)})
        say(agent, "Hello.", config=config)
        work.clear()
        assert contents(say(agent, "Again.", config=config)) == stored(str(size))
        costs.append(len(work))
    assert costs[0] == costs[1] < 100


def test_imported_history_is_continued_whether_or_not_the_graph_holds_it(make, tf, chat_model, stored):
    agent = make(checkpointer=InMemorySaver())
    for id, held in (("held", chat(70)), ("new", [])):
        tf.append(id, chat(70))
        for messages in ([*held, "Hello."], ["Again."]):
            state = say(agent, *messages, config={"configurable": {"thread_id": id}})
        assert stored(id) == contents([*chat(70), *state[-4:]])
        assert contents(chat_model.requests[-1].messages)[1:] == stored(id)[:-1]


def test_a_checkpointer_that_lost_its_state_erases_nothing(make, stored):
    prompt = SystemMessage("Rules.", id="rules")
    for text in ("One.", "Two."):
        agent = make(checkpointer=InMemorySaver())
        say(agent, prompt, text)
    say(agent, "Three.")
    assert stored() == ["Rules.", "One.", "Reply 1.", "Two.", "Reply 2.", "Three.", "Reply 3."]


def test_retries_store_each_message_once(make, chat_model, stored):
    chat_model.queue(Reply.error(500))
    say(make(ModelRetryMiddleware(initial_delay=0, jitter=False)), "One.")
    for agent, text, again in (
        (make(checkpointer=InMemorySaver()), "Two.", None),
        (make(), "Three.", {"messages": ["Three."]}),
    ):
        chat_model.queue(Reply.error(500))
        with pytest.raises(Exception, match="Scripted failure"):
            say(agent, text)
        agent.invoke(again, THREAD)
    assert stored() == ["One.", "Reply 2.", "Two.", "Reply 4.", "Three.", "Reply 6."]


def test_a_resumed_interrupt_stores_the_call_as_it_was_edited(make, chat_model, tf, stored):
    saver = InMemorySaver()
    say(make(HumanInTheLoopMiddleware({"lookup": True}), checkpointer=saver), "Look it up.")
    assert stored() == ["Look it up."]
    edit = {"type": "edit", "edited_action": {"name": "lookup", "args": {"order": "Z9"}}}
    resumed = make(HumanInTheLoopMiddleware({"lookup": True}), checkpointer=saver)
    state = resumed.invoke(Command(resume={"decisions": [edit, {"type": "reject"}]}), THREAD)["messages"]
    assert [turn.message for turn in tf.history("t")] == [to_stored(message) for message in state]
    assert "Order Z9 has shipped." in chat_model.requests[-1].text
    assert_valid(chat_model.requests[-1].messages)


def test_edits_removals_and_forks_are_followed_and_trimming_is_not(
    make, chat_model, tf, stored, start_worker
):
    agent = make(checkpointer=InMemorySaver())
    say(agent, "One.")
    early = agent.get_state(THREAD).config
    state = say(agent, *chat(60), "Two.")
    start_worker()
    tf.wait("t")
    agent.update_state(
        THREAD, {"messages": [HumanMessage("Edited.", id=state[-4].id), RemoveMessage(state[-7].id)]}
    )
    state = say(agent, "Three.")
    assert stored() == contents(state)
    assert "Edited." in chat_model.requests[-1].text

    agent.update_state(THREAD, {"messages": [RemoveMessage(message.id) for message in state[1:-4]]})
    assert contents([*state, *say(agent, "Four.")[-2:]]) == stored()

    say(agent, "Another way.", config=early)
    assert contents(chat_model.requests[-1].messages) == ["Be brief.", "One.", "Reply 1.", "Another way."]
    assert stored() == ["One.", "Reply 1.", "Another way.", "Reply 5."]


def test_trimming_to_the_first_message_erases_nothing(make, stored):
    agent = make(checkpointer=InMemorySaver())
    state = say(agent, *chat(4), "One.")
    say(agent, *(RemoveMessage(message.id) for message in state[1:]), "Two.")
    assert stored() == [*contents(state), "Two.", "Reply 2."]


def test_without_a_checkpointer_an_id_sent_again_regenerates_unless_it_was_reworded(make, stored):
    for text in ("One.", "One.", "Reworded."):
        say(make(), HumanMessage(text, id="same"))
    assert stored() == ["One.", "Reply 2.", "Reworded.", "Reply 3."]


def test_a_question_with_another_image_is_another_question(make, chat_model):
    for data in ("AAAA", "BBBB"):
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        say(make(mirror=True), *chat(2), user([image]))
    assert "BBBB" in chat_model.requests[-1].text
    assert "AAAA" not in chat_model.requests[-1].text


def test_the_responses_api_gets_the_same_requests_as_without_the_middleware(chat_model, tf):
    def script(request):
        items = request.body["input"]
        return responding(len(items), calls="lookup" if items[-1].get("role") == "user" else None)

    chat_model.script = script
    llm = ChatOpenAI(model="m", base_url=chat_model.url, api_key="key", use_responses_api=True)
    for options in ({"checkpointer": InMemorySaver()}, {"middleware": [TurnfoldMiddleware(tf)]}):
        agent = create_agent(llm, [lookup], **options)
        for text in ("One.", "Two."):
            say(agent, text)
    bodies = [request.body for request in chat_model.requests]
    assert bodies[:4] == bodies[4:]
    assert "sealed" in str(bodies[-1])


def test_a_redacted_turn_stays_out_though_the_graph_holds_it(make, chat_model, tf, stored):
    agent = make(checkpointer=InMemorySaver())
    [first, *_] = say(agent, "One.")
    say(agent, "My card is 4111.")
    tf.redact("t", 3)
    say(agent, "Two.")
    say(agent, HumanMessage("One, edited.", id=first.id), "Three.")
    say(agent, "Four.")
    assert stored()[:3] == ["One, edited.", "Reply 1.", "[redacted]"]
    assert not any("4111" in request.text for request in chat_model.requests[2:])


def test_history_that_is_sent_again_without_ids_is_stored_once(make, stored):
    agent, history = make(), []
    for text in ("Yes.", "Look it up.", "Yes.", "Yes."):
        # As a web page would keep it: no tool calls, and only the last few messages.
        reply = say(agent, {"role": "system", "content": "Rules."}, *history[-4:], user(text))[-1]
        history += [user(text), assistant(reply.content)]
    assert [text for text in stored() if text and "shipped" not in text] == ["Rules.", *contents(history)]
    say(agent, *history[:-1])  # regenerate
    assert stored()[-3:] == ["Reply 4.", "Yes.", "Reply 6."]


def test_without_a_checkpointer_only_mirror_lets_an_edit_drop_turns(make, stored):
    for id, mirror, expected in (("kept", None, 6), ("mirrored", True, 4)):
        for text in ("First try.", "Second try."):
            say(make(mirror=mirror), *chat(2), text, config={"configurable": {"thread_id": id}})
        assert len(stored(id)) == expected
        assert stored(id)[-2] == "Second try."


@pytest.mark.parametrize("checkpointed", [True, False])
def test_two_clients_on_one_thread_each_get_their_own_question(
    make, chat_model, database_url, stored, checkpointed
):
    saver = InMemorySaver() if checkpointed else None
    say(make(checkpointer=saver), "Hello.")
    config = make(checkpointer=saver).get_state(THREAD).config if checkpointed else THREAD
    gate = chat_model.hold_all(lambda request: Reply(text="To " + request.messages[-1]["content"]))
    with Turnfold(database_url) as other, ThreadPoolExecutor(2) as pool:
        agents = {"A": make(checkpointer=saver), "B": make(client=other, checkpointer=saver)}
        runs = [pool.submit(say, agent, text, config=config) for text, agent in agents.items()]
        gate.wait(2)
        gate.release()
        assert [run.result()[-1].content for run in runs] == ["To A", "To B"]
    if checkpointed:  # two branches, of which the last to write stands
        assert stored()[2:] in (["A", "To A"], ["B", "To B"])
    else:
        assert sorted(stored()[2:]) == ["A", "B", "To A", "To B"]


def test_a_run_with_no_thread_id_is_refused_unless_the_application_names_or_skips_it(make, sql, stored):
    with pytest.raises(InvalidMessage, match="no thread id"):
        say(make(), "Hello.", config={})
    assert say(make(conversation_id=lambda config: None), "Hello.", config={})[-1].content == "Reply 1."
    assert sql("SELECT count(*) FROM turnfold.turns") == [(0,)]
    say(make(conversation_id=lambda config: "named"), "Hello.", config={})
    assert stored("named") == ["Hello.", "Reply 2."]


def test_other_providers_get_their_blocks_back_and_the_summary_as_a_user_turn(tf, start_worker):
    prompts = []

    class Other(GenericFakeChatModel):
        def _generate(self, messages, *arguments, **options):
            prompts.append(messages)
            return super()._generate(messages, *arguments, **options)

    blocks = [
        {"type": "thinking", "thinking": "Hm \0.", "signature": "c2ln"},
        {"type": "reasoning_content", "reasoning_content": {"redacted_content": b"\xff\0"}},
        {"type": "tool_use", "id": "a", "name": "lookup", "input": {"order": "É"}},
    ]
    messages = [
        HumanMessage([{"type": "image", "base64": "AAAA", "mime_type": "image/png"}], name="ada"),
        AIMessage(
            blocks,
            tool_calls=[{"id": "a", "name": "lookup", "args": {"order": "É"}}],
            invalid_tool_calls=[{"id": "b", "name": "lookup", "args": "{", "error": None}],
            additional_kwargs={"thought_signatures": {"a": b"\x01"}},
            response_metadata={"model_provider": "anthropic", "output_version": "v0"},
        ),
        ToolMessage([{"type": "text", "text": "Gone."}], tool_call_id="a", status="error", name="lookup"),
        ToolMessage("Bad JSON.", tool_call_id="b"),
        SystemMessage("Note.", additional_kwargs={"__openai_role__": "developer"}),
    ]
    assert [from_stored(to_stored(message)) for message in messages] == messages
    tf.append("t", chat(22))
    start_worker()
    tf.wait("t")
    agent = create_agent(Other(messages=iter(["One.", "Two."])), middleware=[TurnfoldMiddleware(tf)])
    say(agent, *(message.model_copy() for message in messages), "Go on.")
    say(agent, "And on.")
    assert prompts[-1][-8:-3] == messages
    assert isinstance(prompts[0][0], HumanMessage)
    assert prompts[0][0].content.startswith(SUMMARY)
