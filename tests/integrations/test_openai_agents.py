import asyncio
import json

import pytest
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, RunConfig, Runner, function_tool
from agents.memory import Session
from agents.run_internal.session_persistence import rewind_session_items
from openai import AsyncOpenAI

from tests.integrations.scripting import assert_valid, calling, chat, responding, streamed, tool_call, user
from tests.support.model import Reply
from turnfold import AsyncTurnfold, InvalidSettings, Policy, count_message
from turnfold.integrations.openai_agents import TurnfoldSession

SUMMARY = "[Earlier conversation summary]"


@function_tool
def lookup(order: str) -> str:
    return f"Order {order} has shipped."


@pytest.fixture
def atf(database_url, redis_url):
    client = AsyncTurnfold(database_url, redis_url)
    yield client
    asyncio.run(client.close())


@pytest.fixture
def play(chat_model):
    """Runs `story(agent)`, with an agent on the scripted model."""

    def play(story, api=OpenAIChatCompletionsModel):
        async def main():
            async with AsyncOpenAI(base_url=chat_model.url, api_key="key", max_retries=0) as openai:
                await story(Agent("Shop", instructions="Be brief.", model=api("m", openai), tools=[lookup]))

        asyncio.run(main())

    return play


def test_the_runner_goes_past_several_folds_and_recalls(play, chat_model, atf, tf, sql, start_worker):
    start_worker()

    async def story(agent):
        result = await Runner.run(agent, "The heron stood by the mill.", session=TurnfoldSession("c", atf))
        everything = result.to_input_list()
        for number in range(9):
            result = await Runner.run(agent, f"Look up {number}.", session=TurnfoldSession("c", atf))
            everything += result.to_input_list()[-6:]
            await atf.wait("c")
        assert [turn.message for turn in tf.history("c")] == everything
        assert sum(item.get("id") == "__fake_id__" for item in everything) > 10
        question = "Where was the heron?"
        await Runner.run(
            agent,
            question,
            session=TurnfoldSession("c", tf, query=question, max_tokens=900, recall_tokens=70),
        )

    play(story)
    assert sql("SELECT count(*) FROM turnfold.summaries")[0][0] >= 3
    for request in chat_model.requests:
        assert_valid(request.messages)
        assert len(request.messages) < 26
    _, summary, *_, recalled, question = chat_model.requests[-1].messages
    assert summary["content"].startswith(SUMMARY)
    assert "The heron stood by the mill." in recalled["content"]
    assert count_message(recalled) <= 70
    assert question == user("Where was the heron?")
    assert len(tf.history("c")) == 2 + 9 * 6 + 2


def test_responses_reasoning_items_stay_with_what_they_lead_to(play, chat_model, atf, start_worker):
    def respond(request):
        asked = request.body["input"][-1].get("role") == "user"
        return responding(request.number, calls="lookup" if asked else None)

    async def story(agent):
        for _ in range(7):
            await Runner.run(agent, "Look it up.", session=TurnfoldSession("c", atf))
            await atf.wait("c")

    chat_model.script = respond
    start_worker()
    play(story, OpenAIResponsesModel)
    assert chat_model.requests[-1].body["input"][0]["content"].startswith(SUMMARY)
    for request in chat_model.requests:
        items = request.body["input"]
        for place, item in enumerate(items):
            if item.get("id", "").startswith(("fc_", "msg_")):
                assert items[place - 1]["id"] == "rs_" + item["id"].split("_")[1]
            if item.get("type") == "function_call_output":
                assert items[place - 1]["call_id"] == item["call_id"]


def test_with_refresh_one_long_run_is_folded_and_stays_in_budget(play, chat_model, atf, tf, start_worker):
    def script(request):
        tf.wait("c")
        return (
            calling(tool_call(f"c{request.number}", order="A"))
            if request.number < 25
            else Reply(text="Done.")
        )

    async def story(agent):
        session = TurnfoldSession("c", atf, max_tokens=600)
        config = RunConfig(call_model_input_filter=session.refresh)
        await Runner.run(agent, "Check every order.", session=session, run_config=config, max_turns=30)
        chat_model.queue(streamed("Bye."))
        async for _ in Runner.run_streamed(
            agent, "Thanks.", session=session, run_config=config
        ).stream_events():
            pass

    chat_model.script = script
    start_worker()
    play(story)
    for request in chat_model.requests[:25]:
        assert_valid(request.messages)
        assert user("Check every order.") in request.messages
        assert len(request.messages) < 27
        assert sum(map(count_message, request.messages)) < 700
    assert SUMMARY in chat_model.requests[24].text
    assert chat_model.requests[-1].messages[-1] == user("Thanks.")
    stored = [turn.message for turn in tf.history("c")]
    assert len(stored) == 1 + 24 * 2 + 3
    assert SUMMARY not in json.dumps(stored)


def test_refresh_sends_nothing_that_the_runner_would_have_removed(play, chat_model, atf):
    call = {"type": "function_call", "call_id": "a", "name": "lookup", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "a", "output": "Shipped."}

    async def story(agent):
        for id, items in (("open", [call]), ("marked", [{**call, "_agents_tool_title": "Look"}, result])):
            session = TurnfoldSession(id, atf)
            await session.add_items([user("Find it."), *items])
            config = RunConfig(call_model_input_filter=session.refresh)
            await Runner.run(agent, "Hello?", session=session, run_config=config)

    chat_model.script = lambda request: responding(request.number)
    play(story, OpenAIResponsesModel)
    assert [request.body["input"][1:-1] for request in chat_model.requests] == [[], [call, result]]


def test_an_agent_reopens_a_cleared_result(play, chat_model, atf, tf, start_worker):
    tf.set_policy(Policy(name="trim", steps=["clear_tool_results"]))
    call = {"type": "function_call", "call_id": "a", "name": "lookup", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "a", "output": "Locker 9914. " + "Filler. " * 50}
    session = TurnfoldSession("c", atf, policy="trim")

    async def story(agent):
        await session.add_items([user("Find it."), call, result, *chat(20)])
        await atf.wait("c")
        chat_model.queue(calling(tool_call("b", "search_conversation", query=None, turn=3, offset=None)))
        await Runner.run(agent.clone(tools=[session.tool()]), "Which locker?", session=session)

    start_worker()
    play(story)
    before, after = chat_model.requests
    assert "the original is turn 3" in before.text
    assert "9914" not in before.text
    assert "Locker 9914." in after.messages[-1]["content"]


def test_limits_and_pops_see_the_stored_items_even_under_a_summary(atf, tf, start_worker):
    session = TurnfoldSession("c", atf)
    assert isinstance(session, Session)
    start_worker()

    async def main():
        assert (await session.get_items(), await session.pop_item()) == ([], None)
        await session.add_items(chat(24))
        await atf.wait("c")
        assert (await session.get_items())[0]["content"].startswith(SUMMARY)
        assert [await session.get_items(n) for n in (0, -1, 20, 10**30)] == [[], [], chat(20, 5), chat(24)]
        await rewind_session_items(session, chat(2, 23))  # what the runner does before a retry
        popped = await asyncio.gather(*(session.pop_item() for _ in range(14)))
        assert sorted(map(str, popped)) == sorted(map(str, chat(14, 9)))
        assert await session.get_items() == chat(8)
        await session.clear_session()

    asyncio.run(main())
    assert tf.history("c") == []
    with pytest.raises(InvalidSettings, match="pass a Turnfold"):
        TurnfoldSession(tf, "c")
