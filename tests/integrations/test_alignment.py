from hypothesis import given
from hypothesis import strategies as st

from tests.integrations.scripting import assistant, user
from turnfold.integrations.alignment import Entry, plan

# Few texts, so that equal neighbours are common.
texts = st.sampled_from("ab")
edits = st.tuples(st.sampled_from(["insert", "remove", "reword", "fork"]), st.integers(2, 12), texts)


def synced(stored, entries, *, checkpointed):
    keep, start, _ = plan(
        dict(enumerate(entries)), dict(enumerate(stored, 1)), mirror=None, checkpointed=checkpointed
    )
    return stored[:keep] + entries[start:]


@given(st.lists(edits, max_size=12))
def test_with_a_checkpointer_the_turns_follow_any_edit_past_the_opening(edits):
    stored = state = [Entry(user("a"), f"first-{number}") for number in range(8)]
    for number, (how, place, text) in enumerate(edits):
        before, after = state[:place], state[place:]
        state = (
            before
            + {
                "insert": [Entry(user(text), str(number)), *after],
                "remove": after[1:],
                "reword": [entry._replace(message=user(text)) for entry in after[:1]] + after[1:],
                "fork": [Entry(user(text), str(number))],
            }[how]
        )
        stored = synced(stored, state, checkpointed=True)
        assert stored == state


@given(st.lists(st.tuples(texts, texts), max_size=10), st.booleans())
def test_without_one_each_message_is_stored_once_however_repetitive_the_chat(exchanges, resends):
    stored, history = [], []
    for number, (question, answer) in enumerate(exchanges):
        sent = [*history * resends, user(question), assistant(answer)]
        state = [Entry(message, f"{number}-{place}") for place, message in enumerate(sent)]
        for reached in (state[:-1], state):
            stored = synced(stored, reached, checkpointed=False)
        history += sent[-2:]
        assert [entry.message for entry in stored] == history
