import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnfold.text import normal_forms
from turnfold.text.normal_forms import normal_form
from turnfold.text.words import normalize


def longest_run_of_marks(text):
    marks = "".join(
        "m" if unicodedata.combining(each) else " " for each in unicodedata.normalize("NFKD", text)
    )
    return max(map(len, marks.split()), default=0)


@pytest.fixture
def sorted_at_once(monkeypatch):
    """The texts that Python's own normalization is given."""
    given = []

    class Recording:
        @staticmethod
        def normalize(form, text):
            given.append(text)
            return unicodedata.normalize(form, text)

    monkeypatch.setattr(normal_forms, "unicodedata", Recording)
    return given


@given(st.sampled_from(["NFC", "NFKD"]), st.lists(st.text(max_size=30), max_size=4).map(" ".join))
def test_text_with_short_runs_of_marks_gets_its_standard_form(form, text):
    assert normal_form(form, text) == unicodedata.normalize(form, text)


def test_no_character_that_decomposes_to_a_mark_can_make_a_long_run(sorted_at_once):
    every = map(chr, range(sys.maxunicode + 1))
    marks = [each for each in every if unicodedata.combining(unicodedata.normalize("NFKD", each)[0])]
    normal_form("NFKD", " ".join(mark * 100 for mark in marks))
    assert len(marks) > 900
    assert max(map(longest_run_of_marks, sorted_at_once)) <= 60


def test_runs_that_join_once_accents_are_removed_are_bounded_too(sorted_at_once):
    assert len(normalize("e" + "\u20d0\u034f\u20d2" * 1000)) == 2001
    assert max(map(longest_run_of_marks, sorted_at_once)) <= 30
