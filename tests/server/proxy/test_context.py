"""What goes upstream."""

from tests.support.chats import assistant, chat, system, user, words
from turnfold import Policy
from turnfold.messages.tokens import count_message

SUMMARY = "[Earlier conversation summary]"


def tokens(messages):
    return sum(map(count_message, messages))


def test_past_a_fold_upstream_gets_this_requests_prompt_the_summary_and_the_newest_turns(proxy, start_worker):
    start_worker()
    upstream, ids = proxy.upstream, set()
    turns = [user("The parcel went to the harbour depot in Tromsø.")]
    for minute in range(13):
        messages = [system(f"It is 10:{minute:02}."), *turns]
        ids.add(id := proxy.say(messages, user="ada"))
        proxy.tf.wait(id)
        turns = [*messages[1:], user(f"Question {minute}: {words(40)}")]
    assert ids == {id} and proxy.stored(id) == turns[:-1]
    context = proxy.tf.context(id)
    assert upstream.sent == [system("It is 10:12."), *context.messages[:-1]]
    assert upstream.sent[1]["content"].startswith(SUMMARY) and context.summarized_through > 10

    prompt = system(words(200))
    proxy.say([prompt, *turns], user="ada", max_tokens=400)
    assert (upstream.sent[0], upstream.sent[-1]) == (prompt, turns[-1]) and tokens(upstream.sent) <= 400
    refused = proxy.post([prompt, *turns], user="ada", max_tokens=220)
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "context_length_exceeded")
    assert refused.json()["error"]["budget"] == 220

    # An edit among the folded turns gets no summary of what came after it.
    proxy.say([*turns[:4], user("Edited.")], user="ada")
    assert upstream.sent == [*turns[:4], user("Edited.")]

    asking = [*turns[:-1], user("What was Reply 2?")]
    for recall, is_recalled in (("off", False), ("on", True), (300, True)):
        proxy.say(list(asking), user="ada", recall=recall)
        assert any("Reply 2." in each["content"] for each in upstream.sent) == is_recalled

    proxy.tf.set_policy(Policy("strict", layout="strict", max_tokens=450))
    id = proxy.say([prompt, *turns[:-1], system("Be kind."), turns[-1]], user="ada", policy="strict")
    assert upstream.sent[0] == system(f"{words(200)}\n\nBe kind.") and tokens(upstream.sent) <= 450
    assert [each["role"] for each in upstream.sent[1:]] == [*["user", "assistant"] * 20][
        : len(upstream.sent) - 1
    ]


def test_system_messages_keep_their_places_and_are_never_stored(proxy):
    turns = chat(3)
    messages = [{"role": "developer", "content": "A."}, *turns[:2], system("B."), turns[2], system("C.")]
    id = proxy.say(messages, "Yes.")
    assert proxy.upstream.sent == messages[:-1]
    assert proxy.say([*turns, assistant("Yes."), user("More.")], "No.") == id
    assert proxy.stored(id) == [*turns, assistant("Yes."), user("More."), assistant("No.")]

    alone = proxy.post([system("Write a poem.")])
    assert alone.status_code == 200 and "x-turnfold-conversation" not in alone.headers


def test_turns_go_upstream_as_this_request_has_them_and_still_fit(proxy):
    messages = [user("hi")]
    id = proxy.say(
        messages, {**assistant("Hello!"), "reasoning_content": "Of another chat.", "refusal": None}
    )
    marked = user([{"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}}])
    resent = [marked, assistant("Hello!"), user("Next.")]
    assert proxy.say(resent) == id and proxy.upstream.sent == resent[:-1]

    resent[1] = {**assistant("Hello!"), "reasoning_content": words(300)}
    assert proxy.say([*resent, user("More.")], max_tokens=100) == id
    assert tokens(proxy.upstream.sent) <= 100 and proxy.upstream.sent[0] == marked


def test_a_window_with_no_name_fits_the_budget_too(proxy):
    messages = chat(11, size=50)
    id = proxy.say(messages)
    assert proxy.say([system("Hi."), *messages[4:], user("Next.")], max_tokens=200) == id
    assert tokens(proxy.upstream.sent) <= 200 and proxy.upstream.sent[-1] == user("Next.")


def test_the_users_scope_draws_on_their_other_conversations(proxy, start_worker):
    start_worker()
    proxy.say([user("My order number is 88213.")], user="ada")
    asking = [user("What is my order number?")]
    for who, is_known in (("ada", True), ("bob", False)):
        proxy.say(list(asking), user=who, scope="user", recall="on")
        assert (b"88213" in proxy.upstream.requests[-1].raw) == is_known
    proxy.say(list(asking), user="ada", recall="on")
    assert proxy.upstream.sent == asking
