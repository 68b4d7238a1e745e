"""Whether a query needs the past at all, and how much a turn must be worth to come back."""

from collections.abc import Collection

from turnfold.recall.query import Query

LEAST_WORTH = 0.0003
_LEAST_PER_TOKEN = 0.000005

# A match's strength and coverage, added. One word in common by chance gives about the first.
_CHANCE, _CLEAR = 0.8, 2.2
_STEEPNESS = 5
_IMPERSONAL = 0.3  # for a query that speaks of neither the user nor the past
_DOUBTFUL = 0.02  # lets only the best few turns through
# A long message brings its own context, and some earlier turn always resembles it.
_LONG_WORDS, _LONGEST_WORDS = 16, 64


def relevance(
    query: Query, known: Collection[int], *, strength: float, coverage: float, meaning: float
) -> float:
    """From 0 to 1. `known` are the query's terms that the conversation has.

    A `strength` of 1 is a word that only one turn has; `coverage` is a share of the query.
    """
    if strength + coverage <= _CHANCE and not (meaning or (strength and query.may_point_back)):
        return 0
    words = max(0, (strength + coverage - _CHANCE) / (_CLEAR - _CHANCE))
    sureness = min(1, max(words, meaning)) ** _STEEPNESS * (1 if query.may_point_back else _IMPERSONAL)
    if query.asks_about_the_past and _length(query, known) <= 2 * _LONG_WORDS:
        return 1
    return min(max(sureness, _DOUBTFUL), _for_length(query, known))


def brevity(query: Query, known: Collection[int]) -> float:
    """How much a clear match counts in a message of this length."""
    return max(_for_length(query, known), _DOUBTFUL / 4)


def least_worth(tokens: float) -> float:
    return max(LEAST_WORTH, tokens * _LEAST_PER_TOKEN)


def _for_length(query: Query, known: Collection[int]) -> float:
    return (_LONG_WORDS / max(_LONG_WORDS, min(_length(query, known), _LONGEST_WORDS))) ** _STEEPNESS


def _length(query: Query, known: Collection[int]) -> float:
    """A Chinese word is about three terms."""
    return sum(1 if len(query.words.get(term, "")) > 2 else 1 / 3 for term in known)
