"""What chat interfaces, frameworks and agent loops do besides sending one more message."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.chats import assistant, call, chat, result, system, user, words
from tests.support.model import Gate
from tests.support.upstream import Answer, completion

NAMED_OR_NOT = pytest.mark.parametrize("named", [{}, {"conversation": "c"}], ids=["unnamed", "named"])


@NAMED_OR_NOT
def test_side_requests_stay_out_of_the_chat(proxy, named):
    """A title is asked for with the chat quoted in one message, or with the history and one more."""
    messages, sides = [], []

    def aside(*side):
        sides.append(side := list(side))
        proxy.say(side, **named)
        assert proxy.upstream.sent == side[:-1]

    for number in range(3):
        messages.append(user(f"Question {number}."))
        aside(user(f"Write a title for: {messages}"))
        id = proxy.say(messages, **named)
        assert proxy.upstream.sent == messages[:-1] and proxy.stored(id) == messages
        aside(*messages, user("Suggest a follow-up."))
    assert all(side in proxy.everything().values() for side in sides)


@NAMED_OR_NOT
def test_one_history_sent_to_many_models_at_once_keeps_every_reply(proxy, named):
    gate, count, messages = Gate(), 10, chat(3)
    proxy.say(messages, **named)
    proxy.upstream.script = lambda request: Answer([gate, completion(assistant(request.body["model"]))])
    histories = [[*messages, user("Which is best?")] for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        ids = pool.map(lambda n: proxy.say(histories[n], body={"model": f"m{n}"}, **named), range(count))
        gate.wait(count)
        gate.release()
        expected = dict(zip(ids, histories, strict=True))
    assert len(expected) == count and proxy.everything() == expected
    for id, history in list(expected.items())[:3]:
        assert proxy.say([*history, user("Go on.")], **named) == id


@NAMED_OR_NOT
def test_a_second_choice_a_stopped_reply_and_a_continued_one_lose_nothing(proxy, named):
    messages = chat(3)
    first = proxy.say(
        messages[:], Answer([completion(assistant("A"), assistant("B"))]), body={"n": 2}, **named
    )
    stopped = [*messages, assistant("B"), user("More."), assistant("Half")]
    second = proxy.say(stopped, " and the rest.", **named)
    assert proxy.upstream.sent == stopped[:-1]
    joined = [*stopped[:5], assistant("Half and the rest."), user("Thanks.")]
    third = proxy.say(joined, **named)
    assert proxy.upstream.sent == joined[:-1]
    assert proxy.everything() == {first: [*messages, assistant("A")], second: stopped, third: joined}


def test_chats_that_share_their_examples_see_nothing_of_each_other(proxy):
    examples = [user("2 + 2"), assistant("4")]
    one, other = [*examples, user("Ada's secret.")], [*examples, user("Bob's secret.")]
    first = proxy.say(one)
    proxy.tf.remember(first, "Ada lives in Oslo.")
    proxy.tf.update(first, title="Ada's move", metadata={"customer": "ada"})
    second = proxy.say(other)
    assert proxy.upstream.sent == other[:-1]
    assert proxy.everything() == {first: one, second: other}
    about = proxy.tf.conversation(second)
    assert (about.title, about.metadata) == (None, {})


def test_a_branch_takes_added_facts_only_from_a_chat_that_is_surely_its_own(proxy):
    ada, bob = [user("hi")], [user("hi")]
    proxy.tf.remember(proxy.say(ada, "Hello!"), "Ada lives in Oslo.")
    ada.append(user("Ada's question."))
    proxy.say(ada)
    proxy.say(bob, "Hello!")
    proxy.say([*bob, user("Bob's question.")])
    for history, is_adas in [([*bob, user("Bob's edit.")], False), (ada[:3], True), (ada[:3], True)]:
        proxy.say(history)
        assert (b"Oslo" in proxy.upstream.requests[-1].raw) == is_adas


def test_an_agent_loop_stays_valid_and_in_one_conversation_across_folds(proxy, start_worker):
    start_worker()
    messages, ids = [user("Check every parcel.")], set()
    for step in range(10):
        calls = (f"a{step}", f"b{step}")
        request = [system(f"Step {step}."), *messages]
        ids.add(id := proxy.say(request, call(*calls)))
        proxy.tf.wait(id)
        sent = proxy.upstream.sent
        asked = [each["id"] for message in sent for each in message.get("tool_calls", ())]
        assert asked == [message["tool_call_id"] for message in sent if message["role"] == "tool"]
        assert messages[0] in sent and sent[-1] == messages[-1]
        resent = {**request[-1], "content": "", "refusal": None, "name": "agent"}
        messages += [resent, *(result(each, words(20)) for each in calls)]
    # Where the fold ends depends on whether it began before or after a reply was stored.
    folded = proxy.tf.context(id).summarized_through
    assert len(ids) == 1 and folded >= 10 and "a0" not in asked and len(sent) < len(request)


def test_a_header_counts_the_turns_that_the_model_got_in_no_form(proxy):
    assert "x-turnfold-left-out" not in proxy.post(chat(3)).headers
    response = proxy.post(chat(1101, start=11))  # more than one read loads, and no worker runs
    assert int(response.headers["x-turnfold-left-out"]) == 1101 - len(proxy.upstream.sent) > 0


def test_a_history_with_no_valid_turn_is_for_the_upstream_to_refuse(proxy):
    response = proxy.post([result("unknown")])
    assert "x-turnfold-bypassed" not in response.headers and proxy.upstream.sent == [result("unknown")]
    assert len(proxy.everything()) == 1

    refused = proxy.http.post("/v1/responses", json={"input": "hi"})
    assert refused.status_code == 404 and "only Chat Completions" in refused.json()["error"]["message"]
