"""Which conversation a history belongs to, and what is stored."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.chats import assistant, chat, system, user
from tests.support.model import Gate
from tests.support.upstream import Answer, completion, failure

NAMED_OR_NOT = pytest.mark.parametrize("named", [{}, {"conversation": "c"}], ids=["unnamed", "named"])


def held(gate, text):
    return Answer([gate, completion(assistant(text))])


def talk(proxy, exchanges, **named):
    messages = []
    for number in range(exchanges):
        messages.append(user(f"Question {number}."))
        id = proxy.say(messages, **named)
    return id, messages


@NAMED_OR_NOT
def test_edits_and_regenerations_branch_and_each_branch_is_found_again(proxy, named):
    first, messages = talk(proxy, 3, **named)
    assert first == named.get("conversation", first)
    edited = [*messages[:2], user("Another question.")]
    regenerated = messages[:5]
    restarted = [user("Another opening.")]
    branches = {first: messages}
    for history in (edited, regenerated, restarted):
        branches[proxy.say(history, **named)] = history
        assert proxy.upstream.sent == history[:-1]
    assert len(branches) == 4

    for _ in range(2):
        for id, history in branches.items():
            history.append(user("Go on."))
            assert proxy.say(history, **named) == id
            assert proxy.upstream.sent == history[:-1]
    assert proxy.everything() == branches


@NAMED_OR_NOT
def test_retries_after_an_upstream_error_store_nothing_twice(proxy, named):
    def after_errors(messages):
        ids = {
            proxy.post(messages, failure(500), **named).headers["x-turnfold-conversation"] for _ in range(3)
        }
        id = proxy.say(messages, **named)
        assert ids == {id}
        return id

    messages = [user("hi")]
    first = after_errors(messages)
    messages.append(user("More."))
    assert after_errors(messages) == first
    regenerated, edited = messages[:3], [*messages[:2], user("Less.")]
    expected = {first: messages, after_errors(regenerated): regenerated, after_errors(edited): edited}
    assert proxy.everything() == expected and len(expected) == 3


def test_chats_that_open_alike_do_not_mix_even_at_once_and_with_the_same_reply(proxy):
    gate, count = Gate(), 12
    proxy.upstream.script = lambda request: held(gate, "Hello!")
    chats = [[user("hi")] for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        openings = pool.map(proxy.say, chats)
        gate.wait(count)
        gate.release()
        assert len(set(openings)) == count
        for step in range(2):
            for number, messages in enumerate(chats):
                messages.append(user(f"Secret {number}, part {step}."))
            ids = list(pool.map(proxy.say, chats))
    assert proxy.everything() == dict(zip(ids, chats, strict=True))
    sent = [request.body["messages"] for request in proxy.upstream.requests]
    assert all(any(messages == own[: len(messages)] for own in chats) for messages in sent)

    greeting = assistant("How can I help?")
    for id in [*ids, proxy.say([greeting, user("hi")])]:
        proxy.tf.update(id, title="Private")
    for opening in ([user("hi")], [greeting, user("hi")], [greeting, user("Other.")]):
        assert proxy.tf.conversation(proxy.say(opening)).title is None


def test_two_servers_that_answer_one_history_at_once_keep_both_replies(start_proxy):
    one, other, gate = start_proxy(), start_proxy(), Gate()
    id, messages = talk(one, 1)
    slow, quick = [*messages, user("Next.")], [*messages, user("Next.")]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(one.say, slow, held(gate, "Slow."))
        gate.wait()
        assert other.say(quick, "Quick.") == id
        gate.release()
        branch = waiting.result()
    slow.append(user("Go on."))
    assert other.say(slow) == branch
    assert one.everything() == {id: quick, branch: slow}


def test_no_other_tenant_user_or_name_finds_a_history(proxy):
    id, messages = talk(proxy, 2, user="ada")
    named, _ = talk(proxy, 2, user="ada", conversation="c")
    other = proxy.server.http("other")
    for who in ({"user": "bob"}, {}, {"user": "ada", "http": other}, {"user": "ada", "conversation": "d"}):
        assert proxy.say([*messages, user("Mine?")], **who) not in (id, named)
    assert proxy.stored(id) == messages and proxy.tf.conversation(id).user == "ada"

    before = proxy.everything()
    for history in ([*proxy.stored("c"), user("Mine?")], [user("Mine?")]):
        refused = proxy.post(history, conversation="c", user="bob")
        assert (refused.status_code, refused.headers["x-should-retry"]) == (409, "false")
    assert proxy.everything() == before


@NAMED_OR_NOT
def test_a_resend_does_not_undo_a_redaction(proxy, sql, named):
    messages = [*chat(4), user("My card is 4111."), assistant("Noted."), user("Thanks.")]
    id = proxy.say(messages, **named)
    proxy.tf.redact(id, 5)
    already = len(proxy.upstream.requests)
    assert proxy.say([*messages, user("More.")], **named) == id
    proxy.say(messages[:5], **named)  # regenerates the answer to the redacted turn
    proxy.say([*messages[:6], user("Edited after it.")], **named)
    proxy.say([*messages[:2], user("Edited before it."), *messages[3:7]], **named)
    proxy.say([*messages[2:], user("A window.")], **named)
    assert not [request for request in proxy.upstream.requests[already:] if b"4111" in request.raw]
    assert sql("SELECT seq FROM turnfold.turns WHERE message::text LIKE '%4111%'") == []


@NAMED_OR_NOT
def test_a_sliding_window_stays_in_one_conversation(proxy, named):
    messages, ids = [], set()
    for number in range(8):
        messages.append(user(f"Question {number}."))
        window = [system("Be brief."), *messages[-5:]]
        assert proxy.post(window, failure(500), **named).status_code == 500
        ids.add(proxy.say(window, **named))
        # Only a name gives a request the turns that it did not bring.
        assert proxy.upstream.sent == [system("Be brief."), *(messages if named else messages[-5:])]
        messages.append(window[-1])
    assert proxy.everything() == dict.fromkeys(ids, messages) and len(ids) == 1

    branch = [*messages[:-2], user("Edited.")]
    for _ in range(4):
        window = branch[-5:]
        ids.add(id := proxy.say(window, **named))
        branch += [window[-1], user(f"After {len(branch)}.")]
    assert len(ids) == 2 and proxy.stored(id) == branch[:-1]


def test_a_header_takes_up_a_conversation_that_was_stored_by_other_means(proxy):
    messages = chat(100)
    proxy.tf.append("ü/1", [system("Stored prompt."), *messages], user="ada")
    proxy.tf.redact("ü/1", 4)
    name = {"conversation": "%C3%BC/1"}
    regenerated = messages[:5]
    ids = {proxy.post(regenerated, failure(500), **name).headers["x-turnfold-conversation"] for _ in range(2)}
    assert ids == {proxy.say(regenerated, **name)} and proxy.upstream.sent[0] == system("Stored prompt.")
    assert proxy.upstream.sent[3] != messages[2]

    window = [system("Own prompt."), messages[-1], user("Next.")]
    assert proxy.say(window, **name) == "%C3%BC/1"
    assert proxy.upstream.sent[:2] == [system("Own prompt."), messages[0]]
    proxy.tf.append("ü/1", user("Added by the backend."))
    whole = [*messages, *window[2:], user("Added by the backend.")]
    assert proxy.say(whole, **name) == "%C3%BC/1"
    assert proxy.stored("ü/1")[100:] == whole[99:]
    assert [each.user for each in proxy.tf.conversations()] == ["ada", "ada"]

    # A client may also send back the id that it was given.
    id, messages = talk(proxy, 1)
    assert proxy.say([*messages, user("More.")], conversation=id) == id


def test_digests_go_with_their_turns_and_a_reply_does_not_bring_back_what_was_removed(proxy, sql):
    def digested():
        return sql("SELECT count(*) FROM turnfold.turn_digests")[0][0]

    def while_answering(messages, change, **named):
        gate = Gate()
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(proxy.say, messages, held(gate, "Late."), **named)
            gate.wait()
            change()
            gate.release()
            waiting.result()

    def replace_question():
        proxy.tf.rewind(id, 4)
        proxy.tf.append(id, user("Replaced."))

    id, messages = talk(proxy, 3)
    assert digested() == 6
    proxy.tf.rewind(id, 4)
    assert digested() == 4
    while_answering(messages[:5], replace_question)
    assert proxy.everything() == {id: [*messages[:4], user("Replaced.")]}
    proxy.tf.delete(id)
    while_answering(chat(3), lambda: proxy.tf.delete_user("ada"), user="ada", conversation="c")
    assert (proxy.everything(), digested()) == ({}, 0)
    talk(proxy, 1)
    proxy.tf.delete_tenant()
    assert digested() == 0


@NAMED_OR_NOT
def test_whatever_clients_do_upstream_gets_their_own_history_and_no_turn_is_lost(proxy, named):
    """With so few words to choose from, histories keep looking alike."""
    rng, histories, before = random.Random(7), [[]], {}
    for _ in range(40):
        source = rng.choice(histories[-4:])
        cut = len(source) if rng.random() < 0.6 else rng.randint(0, len(source))
        messages = source[:cut] + ([user(rng.choice("ab"))] if cut % 2 == 0 else [])
        if rng.random() < 0.2:
            proxy.post(messages, failure(503), **named)
            continue
        id = proxy.say(messages, rng.choice("xy"), **named)
        histories.append(messages)
        before[id] = proxy.stored(id)
        if named:  # there, a history that looks like a window is one
            assert proxy.upstream.sent == before[id][:-1] and before[id][-len(messages) :] == messages
        else:
            assert proxy.upstream.sent == messages[:-1] and before[id][-len(messages) :] == messages
    assert all(proxy.stored(id)[: len(turns)] == turns for id, turns in before.items())
