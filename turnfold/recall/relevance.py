"""Whether a query needs the past at all, and how much a turn must be worth to come back."""

from turnfold.recall.query import Query

LEAST_WORTH = 0.001
LEAST_PART_WORTH = 0.01

# A match's strength and coverage, added. One word in common by chance gives about the first.
_CHANCE, _CLEAR = 0.8, 2.0
_DOUBTFUL = 0.06  # lets only the best few turns through


def relevance(query: Query, *, strength: float, coverage: float, meaning: float) -> float:
    """From 0 to 1. A `strength` of 1 is a word that only one turn has; `coverage` is a share of the query."""
    words = max(0, min(1, (strength + coverage - _CHANCE) / (_CLEAR - _CHANCE)))
    if not (words or meaning or (strength and query.may_point_back)):
        return 0
    return max(words**2, meaning**2, _DOUBTFUL)
