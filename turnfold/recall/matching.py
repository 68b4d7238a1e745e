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
_RANK_OFFSET = 3


def best_matches(
    query: Query,
    turns: Sequence[Turn],
    postings: Mapping[int, Postings],
    indexed: int,
    alike: Sequence[int] = (),
    elsewhere: int = 0,
) -> list[Turn]:
    """Best first. `postings` describe the turns up to `indexed`; later ones are counted here.

    `alike` are the numbers of the turns that match by meaning, best first. `postings` also count
    `elsewhere` turns of other conversations, whose numbers are negative.
    """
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
    total = elsewhere + indexed + sum(turn.seq > indexed for turn in turns)
    average = sum(length for _, _, length, _ in found) / max(1, len(found))
    scores = {}
    for turn, counts, length, phrase in found:
        damping = _K1 * (1 - _B + _B * min(length / average, 4))
        score = sum(rarity(holding[word], total) * n / (n + damping) for word, n in sorted(counts.items()))
        scores[turn.seq] = score * (_PHRASE if phrase else 1)
    if alike:
        # The two kinds of score share no scale, so their ranks are added. The query as written beats both.
        by_words = sorted(scores, key=lambda seq: (-scores[seq], -seq))
        scores = {turn.seq: float(phrase) for turn, _, _, phrase in found}
        for order, offset in ((by_words, _RANK_OFFSET), (alike, _RANK_OFFSET + 0.5)):
            for rank, seq in enumerate(order):
                scores[seq] = scores.get(seq, 0) + 1 / (offset + rank)
    matching = (turn for turn in turns if turn.seq in scores)
    return sorted(matching, key=lambda turn: (-scores[turn.seq], -turn.seq))
