"""What the local judge sees of a sentence. Its weights depend on this: after a change, fit them again."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise

from turnfold.memory.values import AMOUNT, CODE, is_exact
from turnfold.memory.words import COMMON, UNSPACED_RUN, WordList, plain_words

_QUOTED = re.compile(
    r"""["“„«][^"“”„«» ]{0,40} [^"“”„«» ]{1,40} [^"“”„«»]{1,300}["”“»]|[“「][^”」]{6,300}[”」]"""
)
_BEFORE_CAPITAL = re.compile(r"(\w{1,12}),? [A-ZÀ-ÞА-Я][^\W\d]")
_DIGITS = re.compile(r"\d")
_OWN = WordList("first_person", "owners")
_LONG_WORD = 7  # from here on, a word's ends stand in for it where it is unknown


def turn_features(sentences: Sequence[str]) -> list[list[str]]:
    """For each sentence of a turn, what its surroundings show."""
    if len(sentences) <= 1:
        return [["<alone>"]]
    questions = sum(sentence[-1] in "?？" for sentence in sentences)
    shared = f"<among {min(len(sentences).bit_length(), 4)}>"
    opener = f"<turn opens {''.join(plain_words(sentences[0][:24])[:1])}>"
    found = []
    for index, sentence in enumerate(sentences):
        features = [shared, opener if index else "<first>"]
        if questions > (sentence[-1] in "?？"):
            features.append("<beside a question>")
        found.append(features)
    return found


def sentence_features(text: str, words: list[str]) -> set[str]:
    features: set[str] = set()
    if ('"' in text or not text.isascii()) and (bare := _QUOTED.sub(" _quote_ ", text)) != text:
        # Someone else's words say nothing about the speaker.
        text, words = bare, plain_words(bare)
    # A colon stands before pasted text as often as before the user's own list.
    parts = [_word_features(word) for word in words if word != ":"]
    tokens = [part[0] for part in parts]
    features.update(chain.from_iterable(parts), map(" ".join, pairwise(["^", *tokens, "$"])))
    features.update(f"{word.lower()} <capital>" for word in _BEFORE_CAPITAL.findall(text))
    features.add(f"^ {' '.join(tokens[:2])}")
    features.add(f"<{len(words).bit_length()} bits of words>")
    features.add(f"<{min(len(set(words) - COMMON), 6)} terms>")
    if not _OWN.is_in(text, words):
        features.add("<impersonal>")
    if text.endswith(tuple("?!:？！：")):  # many leave out a full stop
        features.add(f"<ends {text[-1]}>")
    if is_exact(text):
        features.add("<code>" if CODE.search(text) else "<amount>" if AMOUNT.search(text) else "<exact>")
    return features


@lru_cache(maxsize=16384)
def _word_features(word: str) -> tuple[str, ...]:
    if _DIGITS.search(word):
        return (f"<{min(len(word), 5)} digits>" if word.isdigit() else "<digits and letters>",)
    if UNSPACED_RUN.match(word):
        return (word, *word)
    if len(word) >= _LONG_WORD:
        return word[:24], f"{word[:5]}-", f"-{word[-4:]}"
    return (word,)
