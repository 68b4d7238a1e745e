"""Ranking for search, which reads the turns' own text and returns only those that match."""

from collections import Counter
from collections.abc import Mapping, Sequence

from turnfold.messages.text import plain_text
from turnfold.messages.turn import Turn
from turnfold.recall.postings import MAX_CHARACTERS, Postings
from turnfold.recall.query import Query
from turnfold.recall.shortlist import rarity
from turnfold.recall.terms import fragments, terms
from turnfold.text.words import normalize

# Low, so that holding all the words counts for more than repeating one, or than being short.
_K1, _B = 0.6, 0.4
_PHRASE = 1.5


def best_matches(
    query: Query, turns: Sequence[Turn], postings: Mapping[int, Postings], indexed: int
) -> list[Turn]:
    """Best first. `postings` describe the turns up to `indexed`; later ones are counted here."""
    words = set(query.words.values())
    whole = words - fragments(query.text)
    holding = Counter({word: postings[term].turns for term, word in query.words.items() if term in postings})
    found = []
    for turn in turns:
        text = normalize(plain_text(turn.message)[:MAX_CHARACTERS])
        every = terms(text)
        counts = Counter(filter(words.__contains__, every))
        if turn.seq > indexed:
            holding.update(counts.keys())
        if not whole.isdisjoint(counts):
            found.append((turn, counts, len(every), query.text.strip() in text))
    total = indexed + sum(turn.seq > indexed for turn in turns)
    average = sum(length for _, _, length, _ in found) / max(1, len(found))
    scores = {}
    for turn, counts, length, phrase in found:
        damping = _K1 * (1 - _B + _B * min(length / average, 4))
        score = sum(rarity(holding[word], total) * n / (n + damping) for word, n in sorted(counts.items()))
        scores[turn.seq] = score * (_PHRASE if phrase else 1)
    return sorted((turn for turn, *_ in found), key=lambda turn: (-scores[turn.seq], -turn.seq))
