import pytest

from turnfold.text.sentences import LONGEST, spans


def sentences(text):
    return [text[start:end] for start, end in spans(text)]


@pytest.mark.parametrize(
    "first", ["Ask Dr. Quist.", "It is due Sept. 5.", "It is due Apr. 5.", "We left in May."]
)
def test_a_full_stop_ends_a_sentence_unless_it_ends_an_abbreviation(first):
    assert sentences(f"{first} 12 are left.") == [first, "12 are left."]


def test_code_and_quotations_are_left_out():
    assert sentences("Look.\n```\nNot this.\n```\n> Nor this.\n- But this.") == ["Look.", "But this."]


def test_a_long_sentence_is_divided_between_clauses():
    text = ", ".join(f"then came number {number}" for number in range(40))
    parts = sentences(text)
    assert " ".join(parts) == text
    assert all(len(part) <= LONGEST and part.startswith("then") for part in parts)
