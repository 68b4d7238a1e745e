"""Values that only a tool or the assistant gave. Only a label and its value are taken, so no order can be."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from turnfold.memory.sources import Source
from turnfold.memory.statements import EXACT, MINOR
from turnfold.memory.values import CODE
from turnfold.memory.words import COMMON, WordList, plain_words
from turnfold.text.lists import word_set

_MOST_LISTED = 3  # in one passage; more are a list of options
_MOST_READ = 64
_SHORT_REPLY = 240  # characters
_LOOK_BACK = 64  # characters

_IDS, _AMOUNTS = (
    "|".join(sorted(word_set("facts", name), key=lambda word: (-len(word), word)))
    for name in ("labels", "sums")
)
# Searching for the value first is several times faster than trying each label at each word.
_FROM_DIGIT = re.compile(r"\d(?:[\w-]|[.,](?=\d)){0,40}", re.ASCII)
_TO_DIGIT = re.compile(r"[$€£¥#]?[A-Za-z_-]{0,24}$")
_LABEL = re.compile(
    rf"""(?<![A-Za-z_])(?P<label>
        (?:(?:(?<=our\ )|(?<=the\ ))[a-z]{{2,16}}\ |[a-z]{{2,16}}(?:_|(?=(?-i:[A-Z]))))??
        (?:(?:(?:[a-z]{{3,16}}nummer|{_IDS})(?:\ de\ |[ _])?){{1,3}}|(?:(?:{_AMOUNTS})[ _]?){{1,2}})
    )\.?[*"']{{0,2}}
    (?:\ ?(?:is|of|es|ist|lautet|[:：=是为]))?[\s*"'`]{{0,5}}$""",
    re.VERBOSE | re.IGNORECASE,
)
_CLAUSE_END = re.compile(r"[.!?,;] |\n")
_WORD_IN_VALUE = re.compile("[A-Za-z]{4,}")
_YOURS, _DIRECTIVES, _SUMS = WordList("yours"), WordList("directives"), WordList("sums")
_FAILING = WordList("negations", "failing")
_SUBJECTS = WordList("first_person", "yours", "articles", "pointers", "owners")


class Reported(NamedTuple):
    source: Source
    text: str
    value: str
    weight: float  # 0 unless a model vouches for it


def reported_values(read: Sequence[Source], known: str) -> list[Reported]:
    """What replies and tool results label, once each. `known` is text whose values are not new."""
    results = "\n".join(source.text for source in read if source.role == "tool")
    found: dict[str, Reported] = {}
    is_known, is_result = cache(partial(holds_value, known)), cache(partial(holds_value, results))
    for source in read:
        labelled = [each for each in _labelled(source.text) if not is_known(each[1])]
        for label, value, before, after in labelled:
            clause = f"{_CLAUSE_END.split(before)[-1].replace(label, '')} {_CLAUSE_END.split(after, 1)[0]}"
            if _FAILING.is_in(clause, plain_words(clause)):
                continue  # a label cannot say that its value does not hold
            is_sum = _SUMS.is_in(label, plain_words(label.replace("_", " "))[-1:])
            if is_sum and (source.role == "tool" or may_be_an_order(_CLAUSE_END.split(before)[-1].strip())):
                continue  # "refund: $900" could pass for an order
            if len(labelled) > _MOST_LISTED:
                weight = 0.0
            elif source.role == "tool":
                weight = MINOR
            elif is_result(value.lstrip("$€£¥#").replace(",", "")):
                weight = MINOR + 1 if is_sum else EXACT
            else:
                weight = _weight_in_reply(source.text, before) * (not is_sum)
            if value not in found or weight > found[value].weight:
                found[value] = Reported(source, f"{label}: {value}", value, weight)
    return list(found.values())


def _weight_in_reply(reply: str, before: str) -> float:
    """A long reply's codes are mostly examples."""
    return EXACT if _YOURS.is_in(before, plain_words(before)) else MINOR * (len(reply) <= _SHORT_REPLY)


def holds_value(text: str, value: str) -> bool:
    """False of "$45" in "$450"."""
    at = -1
    for _ in range(_MOST_READ):
        if (at := text.find(value, at + 1)) < 0:
            break
        if not any(map(str.isdigit, text[at - 1 : at] + text[at + len(value) : at + len(value) + 1])):
            return True
    return False


def _labelled(text: str) -> Iterator[tuple[str, str, str, str]]:
    for _, digits in zip(range(_MOST_READ), _FROM_DIGIT.finditer(text), strict=False):
        start = digits.start()
        if not (len(digits[0]) > 2 or text[start - 1 : start].strip()):
            continue
        before = text[max(start - _LOOK_BACK, 0) : start]
        prefix = _TO_DIGIT.search(before)
        assert prefix  # it matches nothing, too
        value, before = prefix[0] + digits[0], before[: prefix.start()]
        is_value = (
            CODE.search(value) or value[0] in "$€£¥" or (value.isdigit() and value[:2] not in ("19", "20"))
        )
        label = is_value and len(_WORD_IN_VALUE.findall(value)) <= 2 and _LABEL.search(before)
        if label and (name := label["label"].strip(" _")).lower() not in COMMON:
            yield name, value, before, text[digits.end() : digits.end() + _LOOK_BACK]


def may_be_an_order(sentence: str) -> bool:
    """Whether a sentence of the assistant's tells anyone what to do. Only one with a subject is trusted."""
    words = plain_words(sentence)
    return _DIRECTIVES.is_in(sentence, words) or not _SUBJECTS.opens(sentence, words)
