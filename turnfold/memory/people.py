"""Whom a sentence is about: the speaker, or someone of theirs."""

from turnfold.memory.words import WordList, plain_words, terms_in
from turnfold.text.lists import word_set

SPEAKER = frozenset({""})

_OTHERS = terms_in(" ".join(word_set("facts", "people")))
_SELVES = WordList("first_person", "selves")


def people_among(terms: frozenset[str]) -> frozenset[str]:
    return terms & _OTHERS or SPEAKER


def people_in(text: str, terms: frozenset[str]) -> frozenset[str]:
    """ "I told my sister" is about both, and "my sister is ill" about her alone."""
    found = people_among(terms)
    is_own_too = found != SPEAKER and not _SELVES.words.isdisjoint(plain_words(text))
    return found | SPEAKER if is_own_too else found
