"""The adapters and the tool, with tenants and users."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from tests.integrations.scripting import assistant, user
from turnfold import InvalidMessage, UserConflict
from turnfold.integrations.langchain import TurnfoldMiddleware
from turnfold.integrations.openai_agents import TurnfoldSession
from turnfold.integrations.tail import replace_tail
from turnfold.integrations.tools import run_tool, tool_definition
from turnfold.text.tokens import count_text

QUESTION = "Which locker number is mine?"
LOCKERS = {"acme": "9914", "globex": "2207", "default": "5583"}


@pytest.fixture
def tenants(tf):
    """Each has a user ann, with a conversation of the same id."""
    for name, locker in LOCKERS.items():
        tf.tenant(name).append(
            "old", [user(f"My locker number is {locker}."), assistant("Noted.")], user="ann"
        )
    return {name: tf.tenant(name) for name in LOCKERS}


def lockers_in(value):
    return [locker for locker in LOCKERS.values() if locker in str(value)]


def test_the_middleware_keeps_to_its_tenant_and_its_runs_user(tenants, chat_model):
    llm = ChatOpenAI(model="m", base_url=chat_model.url, api_key="key", max_retries=0)

    def ask(client, thread, name, messages=(QUESTION,), **options):
        memory = TurnfoldMiddleware(client, recall=True, user=lambda c: c["configurable"]["user"], **options)
        agent = create_agent(llm, [memory.tool()], middleware=[memory])
        agent.invoke({"messages": list(messages)}, {"configurable": {"thread_id": thread, "user": name}})
        return lockers_in(chat_model.requests[-1].messages)

    for name, client in tenants.items():
        assert ask(client, "old", "ann") == ask(client, "new", "ann", scope="user") == [LOCKERS[name]]
        assert client.conversation("new").user == "ann"
    acme = tenants["acme"]
    assert ask(acme, "plain", "ann") == ask(acme, "bobs", "bob", scope="user") == []
    calls, stored = len(chat_model.requests), [turn.message for turn in acme.history("old")]
    for messages in ([QUESTION], stored):
        with pytest.raises(UserConflict):
            ask(acme, "old", "bob", messages)
    assert len(chat_model.requests) == calls


def test_the_session_keeps_to_its_tenant_and_its_user(tenants):
    async def play():
        for name, client in tenants.items():
            assert lockers_in(await TurnfoldSession("old", client, user="ann").get_items()) == [LOCKERS[name]]
            first_run = TurnfoldSession("new", client, query=QUESTION, user="ann", scope="user")
            assert lockers_in(await first_run.get_items()) == [LOCKERS[name]]
            found = await first_run.tool().on_invoke_tool(None, '{"query": "locker"}')
            assert lockers_in(found) == [LOCKERS[name]]
        acme = tenants["acme"]
        bobs = TurnfoldSession("old", acme, user="bob")
        for call in (
            bobs.get_items(),
            bobs.get_items(1),
            bobs.add_items([user("Hi.")]),
            bobs.pop_item(),
            bobs.clear_session(),
        ):
            with pytest.raises(UserConflict):
                await call
        await TurnfoldSession("old", acme, user="ann").clear_session()
        assert await TurnfoldSession("old", acme, user="ann").get_items() == []
        assert [bool(client.conversation("old")) for client in tenants.values()] == [False, True, True]

    asyncio.run(play())


def test_the_tool_names_the_other_conversation_and_replace_tail_stays_in_its_tenant(tenants):
    acme = tenants["acme"]
    acme.append("new", user("Hello."), user="ann")
    acme.append('x"\n' * 60, user("A pelican. " + "More words here. " * 900), user="ann")
    assert lockers_in(run_tool(acme, "new", {"query": "locker"})) == []
    found = run_tool(acme, "new", {"query": "locker"}, scope="user")
    assert (lockers_in(found), '[In the other conversation "old"]' in found) == (["9914"], True)
    assert "other conversation" not in run_tool(acme, "old", {"query": "locker"}, scope="user")
    part = run_tool(acme, "new", {"query": "pelican"}, scope="user", max_tokens=200)
    assert ("A pelican." in part, "turn=" in part, count_text(part) <= 200) == (True, False, True)
    assert "other conversations" in tool_definition("anthropic", scope="user")["description"]

    replace_tail(acme, "old", assistant("Again."), after=1, last_seq=2)
    assert [each.history("old")[1].message["content"] for each in tenants.values()] == [
        "Again.",
        "Noted.",
        "Noted.",
    ]


def test_a_bad_user_or_scope_is_refused_at_once(tf):
    for options in ({"scope": "tenant"}, {"user": 7}, {"user": ""}):
        with pytest.raises(InvalidMessage):
            TurnfoldSession("c", tf, **options)
        with pytest.raises(InvalidMessage):
            TurnfoldMiddleware(tf, **options)
