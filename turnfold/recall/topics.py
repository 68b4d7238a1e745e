"""Words that belong together."""

from collections.abc import Iterable


def topic_terms(found: Iterable[str]) -> list[str]:
    return []


def asked_topics(found: Iterable[str]) -> dict[str, float]:
    return {}
