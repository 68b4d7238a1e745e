"""Requests to a stand-in for Claude, which enforces its maker's rule for preserved thinking."""

import hashlib
import json

import pytest

from tests.support.chats import ROUNDS, chat, user
from tests.support.shapes import SHAPES, talk
from turnfold import InvalidPolicy, Policy, Turnfold


class Claude:
    """Signs a block with all that stood before it, and with the block before it."""

    def __init__(self):
        self.sent_blocks = self.interrupted = 0

    def check(self, messages):
        prefix, previous = [], None
        for message in messages:
            blocks = message["content"] if isinstance(message["content"], list) else [message["content"]]
            for block in blocks:
                if isinstance(block, dict) and block["type"] == "thinking":
                    bound_to, after = block["signature"].split()
                    assert bound_to == self._digest(prefix), "bound to a different conversation"
                    assert previous in (None, after), "a block is missing between two others"
                    previous = bound_to
                    self.sent_blocks += 1
                else:
                    prefix.append([message["role"], block])
        assert messages[0]["role"] == "user"
        if "tool_result" in str(messages[-1]):
            self.interrupted += messages[-2]["content"][0]["type"] != "thinking"
        return f"{self._digest(prefix)} {previous}"

    def reply(self, messages, call=None):
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": self.check(messages)}
        use = {"type": "tool_use", "id": call, "name": "lookup", "input": {}}
        return {
            "role": "assistant",
            "content": [thinking, use if call else {"type": "text", "text": "Noted."}],
        }

    def _digest(self, prefix):
        return hashlib.sha256(json.dumps(prefix).encode()).hexdigest()[:16]


def result(id):
    return user([{"type": "tool_result", "tool_use_id": id, "content": "Found it."}])


def converse(tf, read, write=None, *, exchanges=24, rounds=0, fold_lands="while a reply is made"):
    claude, write = Claude(), write or tf.append
    for n in range(exchanges):
        question = f"Is locker {n % 5} free?"
        write("c", user(question))
        for round in range(rounds, -1, -1):
            if fold_lands == "before the read":
                tf.wait("c")
            call = f"t{n}-{round}" if round else None
            reply = claude.reply(read(question), call)
            tf.wait("c")
            write("c", [reply, result(call)] if call else reply)
    assert tf.context("c").summarized_through > 0
    return claude


@pytest.fixture
def worker(start_worker):
    return start_worker(TURNFOLD_MODEL="local")


@pytest.mark.parametrize("fold_lands", ["while a reply is made", "before the read"])
def test_no_request_is_refused_and_a_tool_exchange_keeps_its_thinking_through_a_fold(
    tf, db, worker, fold_lands
):
    def read(question):
        messages = tf.context("c").messages
        assert db.context("c")["messages"] == messages
        return messages

    claude = converse(tf, read, exchanges=12, rounds=2, fold_lands=fold_lands)
    assert claude.interrupted == 0
    assert claude.sent_blocks > 60


@pytest.mark.parametrize(
    "policy", [Policy(), Policy(drop_old_thinking=True, layout="strict")], ids=["default", "strict"]
)
@pytest.mark.parametrize("max_tokens", [None, 1500])
def test_recalled_turns_stay_for_the_exchange_and_then_cost_it_its_thinking(tf, worker, policy, max_tokens):
    tf.set_policy(policy)
    recalls = []

    def read(question):
        context = tf.context("c", query=question, max_tokens=max_tokens)
        recalls.extend(context.report.recalled)
        return context.messages

    assert converse(tf, read, exchanges=14, rounds=1).interrupted == 0
    assert recalls


def test_a_query_on_some_reads_and_a_tight_budget_on_others_break_no_rule(tf, worker):
    options = iter([{}, {"query": "locker 1"}, {"max_tokens": 150}, {}, {}] * 20)
    converse(tf, lambda question: tf.context("c", **next(options)).messages, exchanges=15, rounds=1)


def test_a_long_tool_loop_is_folded_all_the_same(tf, worker):
    sizes = []

    def read(question):
        sizes.append(len(messages := tf.context("c").messages))
        return messages

    claude = converse(tf, read, exchanges=1, rounds=45)
    assert max(sizes) <= 42
    assert 0 < claude.interrupted <= 3


@pytest.mark.parametrize("reader", ["another client", "sql"])
def test_drop_old_thinking_needs_no_record_of_the_read(tf, db, database_url, worker, reader):
    tf.set_policy(Policy(drop_old_thinking=True))
    with Turnfold(database_url) as other:
        reads = {
            "another client": lambda question: other.context("c", query=question).messages,
            "sql": lambda question: db.context("c")["messages"],
        }
        assert converse(tf, reads[reader], exchanges=12, rounds=1).sent_blocks > 20


def test_a_reply_after_two_different_reads_loses_its_thinking(tf, worker):
    tf.append("c", chat(21))
    tf.wait("c")
    claude, messages = Claude(), [*tf.context("c", query="m0003").messages]
    messages[0]["role"] = "user"
    tf.context("c")
    tf.append("c", [claude.reply(messages), user("And?")])
    assert tf.context("c").report.shortened == [22]


def test_a_redaction_costs_later_turns_their_thinking(tf):
    claude = Claude()
    for n in range(3):
        tf.append("c", user(f"Question {n}."))
        tf.append("c", claude.reply(tf.context("c").messages))
    tf.append("c", user("And?"))
    assert not tf.context("c").report.shortened
    tf.redact("c", 3)
    claude.check(tf.context("c").messages)


@pytest.mark.parametrize("reads", [True, False])
def test_a_fresh_reply_after_a_rewind_keeps_its_thinking(tf, db, worker, reads):
    tf.set_policy(Policy(drop_old_thinking=True))
    exchange = ROUNDS["anthropic"]("a", "Found.", True)
    tf.append("c", [*chat(19), *exchange, *exchange])
    tf.wait("c")
    tf.rewind("c", 19)
    if reads:
        tf.set_policy(Policy(drop_old_thinking=True, summary_role="user"))
        tf.context("c")
    tf.append("c", exchange)
    assert tf.context("c").messages[-2:] == db.context("c")["messages"][-2:] == exchange


def test_a_late_system_message_costs_the_strict_layout_its_thinking(tf):
    tf.set_policy(Policy(layout="strict"))
    tf.append("c", user("Hello."))
    tf.append("c", [Claude().reply(tf.context("c").messages), user("And?")])
    assert not tf.context("c").report.shortened
    tf.append("c", {"role": "system", "content": "Be brief."})
    assert tf.context("c").report.shortened == [2]


def test_an_exchange_keeps_its_thinking_through_a_failed_append_and_a_regenerated_reply(tf, db):
    claude = Claude()
    tf.append("c", user("Hello."))
    asked = claude.reply(tf.context("c").messages, "a")
    with pytest.raises(InvalidPolicy):
        tf.append("c", asked, policy="unknown")
    tf.append("c", [asked, result("a")])
    tf.append("c", claude.reply(tf.context("c").messages))
    tf.rewind("c", 3)
    assert tf.context("c").messages == db.context("c")["messages"] == [user("Hello."), asked, result("a")]


def test_keep_thinking_leaves_every_block_as_it_is(tf, db, worker):
    tf.set_policy(Policy(keep_thinking=True))
    for n in range(12):
        tf.append("c", user(f"Question {n}."))
        tf.append("c", Claude().reply(tf.context("c").messages[-1:]))
        tf.wait("c")
    assert tf.context("c").summary
    assert list(tf.context("c").report.shortened) == db.context("c")["shortened"] == []


@pytest.mark.parametrize("name", ["bedrock", "vercel_model", "vercel_ui"])
def test_claudes_thinking_is_known_in_the_other_formats(tf, db, worker, name):
    shape = SHAPES[name]
    tf.append("c", talk(shape, 19))
    tf.context("c")
    tf.append("c", shape.reply("Noted.", thought="A musing."))
    assert "A musing." in str(tf.context("c").messages)
    tf.append("c", shape.user("And?"))
    tf.wait("c")
    context = tf.context("c")
    assert context.report.shortened == [20]
    assert "A musing." not in str(context.messages)
    assert db.context("c")["messages"] == context.messages


def test_a_recalled_part_stays_the_same_through_the_exchange_whatever_the_later_reads_ask(tf, worker):
    tf.set_policy(Policy(summary_role="user"))
    tf.append(
        "c", [user(f"{'Nothing here. ' * 400}Locker 0 is taken. {'Nor here. ' * 400}"), *chat(29, start=2)]
    )
    tf.wait("c")
    tf.append("c", user("Is locker 0 free?"))
    claude = Claude()
    tf.append(
        "c", [claude.reply(tf.context("c", query="locker", recall_tokens=300).messages, "t"), result("t")]
    )
    context = tf.context("c", query="here", recall_tokens=10)
    claude.check(context.messages)
    assert (context.report.recalled_in_part, claude.interrupted) == ([1], 0)
