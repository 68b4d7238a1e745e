"""Lets a question about a kind of thing ("which pets?") find a turn that names only the thing ("my beagle").

English only. A turn is indexed under the topics of its words, which text/data/topics.txt lists.
"""

from collections.abc import Iterable
from functools import cache

from turnfold.recall.terms import terms
from turnfold.text.lists import entries

_MEMBER_SHARE = 0.25  # a query that names one member asks about the others, but less than a label does


@cache
def _tables() -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The topics of each label, and of each word that is a label or a member."""
    labels: dict[str, list[str]] = {}
    words: dict[str, list[str]] = {}
    for names, members in entries("topics").items():
        topic = "~" + "/".join(names.split()[:2])
        for table, text in ((labels, names), (words, f"{names} {members}")):
            for term in dict.fromkeys(terms(text)):
                table.setdefault(term, []).append(topic)
    return labels, words


def topic_terms(found: Iterable[str]) -> list[str]:
    words = _tables()[1]
    return [topic for term in found if term in words for topic in words[term]]


def asked_topics(found: Iterable[str]) -> dict[str, float]:
    labels, words = _tables()
    asked: dict[str, float] = {}
    for term in found:
        for topic in words.get(term, ()):
            asked[topic] = 1 if topic in labels.get(term, ()) else asked.get(topic, _MEMBER_SHARE)
    return asked
