import pytest

from tests.support.chats import assistant, chat, user, words
from turnfold import Turnfold
from turnfold.memory import neighbours, reuse
from turnfold.memory.reuse import RecentResults, reused


def pasted(secret):
    filler = " ".join(f"Row {n} lists {words(6)}." for n in range(150))
    return [user(f"My locker code is {secret}. {filler}"), *chat(4, start=2)]


@pytest.fixture
def judged(monkeypatch):
    sentences, judge = [], neighbours.judge
    monkeypatch.setattr(neighbours, "judge", lambda text, *rest: sentences.append(text) or judge(text, *rest))
    return sentences


def test_an_unfolded_paste_is_judged_once_however_often_it_is_read(tf, database_url, judged):
    tf.append("c", pasted("QX-4418"))
    first = tf.context("c", max_tokens=500)
    assert 150 < len(judged) < 300
    judged.clear()
    assert tf.context("c", max_tokens=500) == first
    tf.append("c", [assistant("Noted."), user("Thanks.")])
    later = tf.context("c", max_tokens=400)
    assert len(judged) < 5
    with Turnfold(database_url) as fresh:
        assert fresh.context("c", max_tokens=400) == later


EDITS = {
    "redact": lambda tf: tf.redact("c", 1),
    "rewind": lambda tf: tf.rewind("c", 0),
    "delete": lambda tf: tf.delete("c"),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("by", ["the reader", "another client"])
def test_erased_text_is_neither_shown_nor_kept(tf, database_url, edit, by):
    def is_kept():
        return "QX-4418" in repr(vars(tf.operations._results))

    tf.append("c", pasted("QX-4418"))
    assert "QX-4418" in tf.context("c", max_tokens=500).summary and is_kept()
    with Turnfold(database_url) as other:
        EDITS[edit](tf if by == "the reader" else other)
        assert by != "the reader" or not is_kept()
        other.append("c", pasted("ZZ-9001"))
    summary = tf.context("c", max_tokens=500).summary
    assert "ZZ-9001" in summary and "QX-4418" not in summary and not is_kept()


def computes(results, id, characters=1):
    ran = []
    with results.of(id):
        reused("text", characters, lambda: ran.append(id))
    return bool(ran)


def test_the_least_recently_read_conversation_gives_way():
    results, size = RecentResults(), reuse.MOST_CHARACTERS * 2 // 5
    assert [computes(results, id, size) for id in "abacab"] == [True, True, False, True, False, True]


def test_results_too_large_to_keep_push_no_others_out():
    results = RecentResults()
    sizes = [("a", 1), ("b", reuse.MOST_CHARACTERS), ("a", 1), ("b", reuse.MOST_CHARACTERS)]
    assert [computes(results, *each) for each in sizes] == [True, True, False, True]


def test_a_turn_of_countless_blocks_is_read_only_at_its_ends(tf, judged):
    rows = [{"type": "text", "text": f"Row {n} lists {words(25)}."} for n in range(5000)]
    tf.append("c", [user([{"type": "text", "text": "My name is Ada."}, *rows]), *chat(4, start=2)])
    assert "My name is Ada." in tf.context("c", max_tokens=500).summary
    assert len(judged) < 3000


def test_a_read_of_any_conversation_lets_old_results_go(monkeypatch):
    results = RecentResults()
    assert [computes(results, "a"), computes(results, "a")] == [True, False]
    monkeypatch.setattr(reuse, "SECONDS", 0)
    results.forget("b")
    assert computes(results, "a")
