"""Append, fold, rewind, redact and delete in any order, against a list."""

import itertools
import re

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.chats import assistant, marker, user
from tests.support.validity import check_context
from turnfold import Policy

MARKER = r"<m\d{4}>"


def list_markers(request):
    """The summary names every marker that this call or an earlier one was shown."""
    return f"The turns so far held {' '.join(dict.fromkeys(re.findall(MARKER, request.text)))} and no more."


def test_any_order_of_operations_matches_a_list(tf, start_worker, model):
    model.script = list_markers
    tf.set_policy(Policy(threshold=5, keep=2, summary_tokens=2000, facts_tokens=0))
    start_worker()
    ids = itertools.count()

    class Conversation(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.id, self.turns, self.pinned, self.markers = f"c{next(ids)}", [], set(), itertools.count()

        @rule(
            roles=st.lists(st.sampled_from([user, assistant]), min_size=1, max_size=6), pin=st.integers(0, 7)
        )
        def append(self, roles, pin):
            batch = [role(marker(next(self.markers))) for role in roles]
            if pin == 7:
                self.pinned.update(range(len(self.turns) + 1, len(self.turns) + len(batch) + 1))
            self.turns += batch
            assert tf.append(self.id, batch, pinned=pin == 7) == len(self.turns)

        @rule()
        def fold(self):
            tf.compact(self.id)
            tf.wait(self.id)
            unfolded = range(tf.context(self.id).summarized_through + 1, len(self.turns) - 1)
            assert len(set(unfolded) - self.pinned) <= 1, "only the newest user turn may be left over"

        @precondition(lambda self: self.turns)
        @rule(data=st.data())
        def rewind(self, data):
            to_seq = data.draw(st.integers(0, len(self.turns)))
            del self.turns[to_seq:]
            self.pinned = {seq for seq in self.pinned if seq <= to_seq}
            assert tf.rewind(self.id, to_seq) == to_seq

        @precondition(lambda self: self.turns)
        @rule(data=st.data())
        def redact(self, data):
            seq = data.draw(st.integers(1, len(self.turns)))
            self.turns[seq - 1] = {"role": self.turns[seq - 1]["role"], "content": "[redacted]"}
            tf.redact(self.id, seq)

        @precondition(lambda self: len(self.turns) > 12)
        @rule()
        def delete(self):
            self.turns, self.pinned = [], set()
            assert tf.delete(self.id)

        @invariant()
        def reads_agree_with_the_list(self):
            assert [(t.seq, t.message) for t in tf.history(self.id)] == list(enumerate(self.turns, 1))
            context = tf.context(self.id)
            check_context(context, self.turns, pinned=self.pinned)
            assert not context.report.left_out
            covered = [
                m
                for seq, m in enumerate(self.turns[: context.summarized_through], 1)
                if seq not in self.pinned
            ]
            assert re.findall(MARKER, context.summary or "") == re.findall(MARKER, str(covered))

    run_state_machine_as_test(Conversation, settings=settings(max_examples=25, stateful_step_count=30))
