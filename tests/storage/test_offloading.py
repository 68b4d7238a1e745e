import asyncio
import threading

import pytest

from tests.support.chats import chat, user, words
from turnfold import AsyncTurnfold, InvalidMessage, LimitExceeded
from turnfold.operations import core
from turnfold.storage import finding, turns
from turnfold.storage.statement import Work


@pytest.fixture
def on_the_loop(monkeypatch):
    """For each piece of work that grows with its input, whether the event loop's thread did it."""
    seen = []

    def watched(run):
        def call(*arguments, **options):
            seen.append(threading.current_thread() is threading.main_thread())
            return run(*arguments, **options)

        return call

    for module, name in ((core, "new_turns"), (turns, "parse_messages"), (finding, "best_matches")):
        monkeypatch.setattr(module, name, watched(getattr(module, name)))
    return seen


@pytest.mark.parametrize(
    ("messages", "is_small"),
    [
        (chat(10, size=40), True),
        ([user(words(20_000))], False),
        ([user([{"type": "text", "text": words(20_000)}])], False),
        (chat(600, size=1), False),
    ],
    ids=["small", "long text", "long block", "many turns"],
)
def test_only_large_work_leaves_the_event_loop(database_url, tf, on_the_loop, messages, is_small):
    async def use():
        async with AsyncTurnfold(database_url) as client:
            await client.append("c", messages)
            return await client.context("c"), await client.history("c"), await client.search("c", "river")

    results = asyncio.run(use())
    assert on_the_loop == [is_small] * 5
    assert results == (tf.context("c"), tf.history("c"), tf.search("c", "river"))


def test_a_refusal_in_a_thread_reaches_the_caller(database_url):
    endless = user([])
    endless["content"].append(endless)

    async def use():
        async with AsyncTurnfold(database_url) as client:
            with pytest.raises(LimitExceeded, match="holds itself"):
                await client.append("c", endless)
            with pytest.raises(InvalidMessage, match="has role"):
                await client.append("c", {"role": "nobody", "content": words(20_000)})

    asyncio.run(use())


@pytest.mark.parametrize("given", [None, words(20_000)], ids=["small", "large"])
def test_a_program_can_catch_the_error_of_its_own_work(database_url, tf, given):
    def program():
        try:
            yield Work(lambda: 1 / 0)
        except ZeroDivisionError:
            [(result,)] = yield Work(lambda: "another way")
            return result

    async def use():
        async with AsyncTurnfold(database_url) as client:
            return await client.run(program(), given)

    assert tf.run(program()) == asyncio.run(use()) == "another way"
