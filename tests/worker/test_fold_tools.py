"""Folds of agent transcripts: where a cut may fall, and what tokens trigger."""

import itertools

import pytest
import toktok

from tests.support.chats import ROUNDS, assistant, call, chat, marker, play, result, user, words
from tests.support.validity import check_context
from turnfold import Policy, Selection, count_message


@pytest.fixture
def fold(tf, start_worker):
    """Appends the messages, folds them with that `keep`, and gives the checked context."""
    start_worker()
    numbers = itertools.count()

    def run(messages, keep, check=True, **policy):
        id = f"c{next(numbers)}"
        tf.set_policy(Policy(name=id, threshold=1000, keep=keep, **policy))
        tf.append(id, messages, policy=id)
        tf.compact(id)
        tf.wait(id)
        context = tf.context(id)
        if check:
            check_context(context, messages)
        return context

    return run


def test_no_cut_parts_calls_from_their_results_or_reasoning_from_what_it_leads_to(fold):
    for tool_round in ROUNDS.values():
        exchange = tool_round("abc", "found", True)
        messages = [*chat(3), *exchange, assistant("Done."), user("Thanks.")]
        for inside in range(1, len(exchange)):
            assert fold(messages, keep=2 + inside).summarized_through == 3
        assert fold(messages, keep=2).summarized_through == 3 + len(exchange)


def test_a_reasoning_item_stays_with_the_message_and_the_call_that_follow_it(fold):
    reasoning, function_call, output = ROUNDS["responses"]("a", "found", True)
    said = {
        "type": "message",
        "id": "msg",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Hm."}],
    }
    assert fold([*chat(3), reasoning, said, user("Go on.")], keep=2).summarized_through == 3
    assert (
        fold([*chat(3), reasoning, said, function_call, output, user("Go on.")], keep=3).summarized_through
        == 3
    )


def thinking_reply(text):
    thinking = {"type": "thinking", "thinking": "Private musing.", "signature": "SIGNED-BLOB"}
    return {"role": "assistant", "content": [thinking, {"type": "text", "text": text}]}


def test_kept_thinking_blocks_are_unchanged_and_the_summarizer_sees_only_text(fold, model):
    messages = [
        user("One?"),
        thinking_reply("First answer."),
        user("Two?"),
        thinking_reply("Second."),
        user("3?"),
    ]
    context = fold(messages, keep=3)
    assert context.messages[0]["role"] == "user"
    assert context.messages[1:] == messages[2:]
    assert "First answer." in model.requests[0].text
    assert "SIGNED-BLOB" not in model.requests[0].text


def test_thinking_that_predates_the_summary_can_be_dropped(fold, tf):
    messages = [user("One?"), thinking_reply("First."), user("Two?"), thinking_reply("Second."), user("3?")]
    fold(messages, keep=3, drop_old_thinking=True)
    tf.append("c0", thinking_reply("Third."))
    context = tf.context("c0")
    assert context.report.shortened == [4]
    assert context.messages[2]["content"] == [{"type": "text", "text": "Second."}]
    assert context.messages[-1] == thinking_reply("Third.")


def test_a_call_id_that_is_used_twice_pairs_with_the_nearest_call(fold):
    messages = [
        user("a"),
        call("x"),
        result("x"),
        assistant("b"),
        user("c"),
        call("x"),
        result("x"),
        user("d"),
    ]
    assert fold(messages, keep=4).summarized_through == 4
    assert fold(messages, keep=2).summarized_through == 5


def test_folding_goes_on_past_a_call_that_never_got_its_result(fold):
    abandoned = [user("a"), call("x"), *chat(8, start=3), call("x"), result("x"), user("b")]
    assert fold(abandoned, keep=4).summarized_through == 9
    pending = [*chat(5), call("y", "z"), result("y")]
    assert fold(pending, keep=0).messages[-2:] == pending[-2:]


def test_a_result_that_arrives_after_its_call_was_folded_is_left_out(fold, tf):
    fold([user("a"), call("x"), *chat(6, start=3)], keep=2)
    late = tf.append("c0", result("x"))
    context = tf.context("c0")
    assert list(context.report.left_out) == [late]
    assert result("x") not in context.messages


def test_a_pin_on_a_tool_result_keeps_its_call(tf, start_worker):
    start_worker()
    tf.append("c", [user("a"), call("x")])
    tf.append("c", result("x", "The manual."), pinned=True)
    tf.append("c", chat(30, start=4))
    tf.wait("c")
    assert tf.context("c").messages[:2] == [call("x"), result("x", "The manual.")]


def test_one_user_turn_stays_word_for_word_through_a_hundred_tool_rounds(tf, start_worker, model):
    start_worker()
    messages = [user("Audit every invoice.")]
    tf.append("c", messages)
    for n in range(100):
        messages += [call(f"c{n}"), result(f"c{n}", marker(n))]
        tf.append("c", messages[-2:])
        tf.wait("c")
        check_context(tf.context("c"), messages)
    context = tf.context("c")
    assert context.summarized_through > 180
    assert context.messages[1] == messages[0]
    assert sum("user]\nAudit every invoice." in request.text for request in model.requests) == 1


def test_one_huge_turn_triggers_by_tokens(tf, start_worker):
    tf.set_policy(Policy(token_threshold=1000))
    start_worker()
    play(tf, "c", [*chat(2), user(words(3000))])
    assert tf.context("c").summarized_through == 2
    play(tf, "c", chat(2, start=4))
    assert tf.context("c").tokens < 1000


def test_an_inline_image_has_a_bounded_cost_and_reaches_the_summarizer_as_a_placeholder(fold, model):
    data = "iVBORw0K" * 131_072
    in_turn = user([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}])
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    messages = [in_turn, *ROUNDS["anthropic"]("a", [image], False), assistant("A cat."), user("Thanks.")]
    assert fold(messages, keep=900).tokens < 3500
    fold(messages, keep=1)
    assert model.requests[0].text.count("[image]") == 2
    assert "iVBORw0K" not in model.requests[0].text


def test_chinese_triggers_by_its_real_token_count_and_fits_the_budget(tf, start_worker):
    tf.set_policy(Policy(token_threshold=2000))
    sentence = "我们昨天讨论了仓库搬迁的预算和截止日期。"
    tf.append("c", [(user if n % 2 == 0 else assistant)(sentence * 20) for n in range(10)])
    context = tf.context("c", max_tokens=1000)
    assert context.report.lag or tf.context("c").tokens > 2000
    assert sum(toktok.batch_count([m["content"] for m in context.messages], "o200k_base")) <= 1000
    start_worker()
    tf.wait("c")
    assert tf.context("c").summarized_through > 0


def test_between_folds_each_context_is_a_prefix_of_the_next(tf, start_worker):
    start_worker()
    before, folds = tf.context("c"), 0
    for message in [
        *chat(11),
        *[m for n in range(10) for m in (call(str(n)), result(str(n)))],
        *chat(19, start=32),
    ]:
        play(tf, "c", [message])
        after = tf.context("c")
        if after.summarized_through == before.summarized_through:
            assert after.messages == [*before.messages, message]
        else:
            folds += 1
        before = after
    assert folds == 3


def test_auto_compresses_once_its_trims_add_up_past_the_limit(tf, start_worker, model, sql):
    steps = ["drop_oldest", "summarize"]
    tf.set_policy(Policy(threshold=19, keep=16, steps=steps, selection=Selection(mode="auto")))
    start_worker()
    messages = [user("My name is Ada."), *chat(499, start=2)]
    for start in range(0, 500, 4):
        tf.append("c", messages[start : start + 4])
        tf.wait("c")

    ran = [step for (step,) in sql("SELECT step FROM turnfold.summaries ORDER BY number")]
    assert ran[:4] == ["drop_oldest", "summarize", "drop_oldest", "summarize"]
    context = tf.context("c")
    check_context(context, messages)
    assert "My name is Ada." in context.summary
    shown = "".join(request.text for request in model.requests)
    assert all(shown.count(marker(n)) == 1 for n in range(2, context.summarized_through + 1))


def test_a_trim_that_only_clears_keeps_the_users_earlier_request(tf, start_worker):
    tf.set_policy(Policy(keep=2, token_threshold=600, steps=["clear_tool_results", "summarize"]))
    start_worker()
    for request in ("Never touch production.", "Go on."):
        tf.append("c", [user(request), call("x"), result("x", words(700)), assistant("a"), assistant("b")])
        tf.wait("c")
    context = tf.context("c")
    assert (context.messages[0], context.report.left_out) == (user("Never touch production."), [])
    assert context.report.cleared == [3, 8]


def test_a_policy_that_only_clears_gets_past_a_long_stretch_without_tools(tf, start_worker):
    tf.set_policy(Policy(steps=["clear_tool_results"]))
    start_worker()
    messages = [*chat(451), call("x"), result("x", words(9000)), *chat(30, start=454)]
    tf.append("c", messages)
    tf.wait("c")
    check_context(tf.context("c"), messages)
    assert (tf.context("c").report.cleared, tf.context("c").report.left_out) == ([453], [])


def test_an_anthropic_request_begins_with_a_user_turn_after_turns_are_dropped(fold):
    messages = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in chat(21)]
    assert fold(messages, keep=10, steps=["drop_oldest"]).messages == messages[10:]
    assert fold(messages, keep=9, steps=["drop_oldest"]).messages == messages[12:]


def test_results_that_name_no_visible_call_by_design_are_kept(fold, tf, sql):
    output = {"type": "function_call_output", "call_id": "c1", "output": "42"}
    for id, tail in (
        ("c0", [{"type": "item_reference", "id": "fc_1"}, output]),
        ("c1", [call("x"), {"role": "tool", "tool_name": "lookup", "content": "42"}]),
    ):
        fold(chat(9), keep=2)
        tf.append(id, tail)
        assert tf.context(id).messages[-2:] == tail
        assert sql("SELECT turnfold.context(%s)", [id])[0][0]["messages"][-2:] == tail


def test_tool_arguments_that_look_like_media_are_counted_and_shown_as_text(fold, model):
    asked, answered = ROUNDS["anthropic"]("a", "Saved.", False)
    asked["content"][0]["input"] = {"type": "file", "data": f"{marker(7)} {words(5000)}"}
    spoken = {
        "role": "assistant",
        "content": None,
        "audio": {"data": "UklG" * 50_000, "transcript": marker(8)},
    }
    assert count_message(asked) > 5000 > count_message(spoken)
    fold([user("Save it."), asked, answered, spoken, user("Thanks.")], keep=1)
    assert marker(7) in model.requests[0].text
    assert marker(8) in model.requests[0].text


def test_turns_are_reported_as_left_out_when_the_budget_has_no_room_for_their_summary(fold, tf):
    fold(chat(31, size=20), keep=10)
    context = tf.context("c0", max_tokens=45)
    assert (context.summary, context.summarized_through, context.report.left_out) == (None, 0, range(1, 31))
