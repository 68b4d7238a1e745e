"""Fits the ranking's weights to labelled questions, and scores each set with weights fitted on the others.

    python -m benchmarks.recall_weights locomo.jsonl:1750:2 beam.jsonl:9000:0.3 [--encoder local]

Each argument is a file in the shape that `turnfold eval` reads, the tokens that recall may fill, and how much
the file counts. Needs numpy and scipy, and no database.
"""

import argparse
import gzip
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from turnfold.encoders.configured import load
from turnfold.encoders.vectors import Vectorizer
from turnfold.messages.turn import Turn
from turnfold.recall.meaning import ends, turn_text
from turnfold.recall.outline import Outline
from turnfold.recall.packing import choose
from turnfold.recall.postings import decode, encode
from turnfold.recall.query import parse
from turnfold.recall.ranking import candidates
from turnfold.recall.signals import Signals
from turnfold.recall.weights import WEIGHTS, size_priors, trait_priors, weights_for

RECENT = 2  # turns that the context holds anyway
SHRINKAGE = 0.002


class Source(NamedTuple):
    path: Path
    room: int
    share: float

    @classmethod
    def parse(cls, argument: str) -> "Source":
        path, room, share = argument.rsplit(":", 2)
        return cls(Path(path), int(room), float(share))


class Question(NamedTuple):
    source: Source
    ranking: Signals
    evidence: list[int]
    matrix: np.ndarray  # a row for each turn, a column for each weight


def read(source: Source, encoder: Vectorizer | None, vector_of: Callable[[str], bytes]) -> Iterator[Question]:
    with (gzip.open if source.path.suffix == ".gz" else open)(source.path, "rt", encoding="utf-8") as lines:
        for conversation in map(json.loads, lines):
            turns = [
                Turn(seq, turn["message"], datetime.fromisoformat(turn["at"]))
                for seq, turn in enumerate(conversation["turns"][:-RECENT], 1)
            ]
            batch, size = encode(turns), len(turns)
            outline = Outline(range(size), batch.records)
            vectors = b"".join(map(vector_of, map(turn_text, turns))) if encoder else b""
            for question in conversation["questions"]:
                query = parse(question["question"], is_message=True)
                alike = encoder.query(ends(query.given)).compare([(0, vectors)], size) if encoder else None
                ranking = Signals(
                    query, decode(query.keys, b"", batch.entries), size, outline, source.room, alike
                )
                yield Question(source, ranking, question["evidence"], matrix_of(ranking))


def matrix_of(ranking: Signals) -> np.ndarray:
    names, signals = list(WEIGHTS), np.zeros((ranking.total, len(WEIGHTS)))
    for name, column, scale in ranking.columns():
        signals[:, names.index(name)] += np.frombuffer(column, np.uint8) / 255 * scale
    traits = trait_priors(ranking.query.asks_when, ranking.query.asks_assistant)
    for column, priors in ((ranking.sizes, size_priors()), (ranking.outline.traits, traits)):
        for name, values in priors:
            signals[:, names.index(name)] = np.array(values)[np.frombuffer(column, np.uint8)]
    return signals


def fit(questions: Sequence[Question]) -> dict[str, float]:
    """Maximizes the evidence's likelihood under a softmax over turns."""
    signals = np.vstack([question.matrix for question in questions])
    lengths = [len(question.matrix) for question in questions]
    starts = np.cumsum([0, *lengths[:-1]])
    sizes = Counter(question.source for question in questions)
    wanted = np.zeros(len(signals))
    for question, start, length in zip(questions, starts, lengths, strict=True):
        share = question.source.share / sizes[question.source] / len(question.evidence)
        wanted[[start + seq - 1 for seq in question.evidence if seq <= length]] = share
    wanted /= wanted.sum()
    mass, target = np.add.reduceat(wanted, starts), wanted @ signals

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp(signals @ weights)
        totals = np.add.reduceat(odds, starts)
        value = mass @ np.log(totals) - target @ weights + SHRINKAGE * weights @ weights / 2
        return value, (odds * np.repeat(mass / totals, lengths)) @ signals - target + SHRINKAGE * weights

    best = minimize(loss, np.zeros(len(WEIGHTS)), jac=True, method="L-BFGS-B", options={"ftol": 1e-6})
    return dict(zip(WEIGHTS, best.x.round(1).tolist(), strict=True))


def evidence_recall(question: Question, weights: Mapping[str, float]) -> float:
    chosen = {turn.seq for turn in choose(candidates(question.ranking, weights), question.source.room)}
    return mean(seq in chosen or seq > question.ranking.total for seq in question.evidence)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Source.parse, metavar="FILE:ROOM:SHARE")
    parser.add_argument("--encoder", help="as TURNFOLD_ENCODER; fits the second weight of each pair")
    arguments = parser.parse_args()
    encoder = load(arguments.encoder, download=True) if arguments.encoder else None
    vector_of = cache(lambda text: encoder.encode([text]))
    questions = [question for source in arguments.sources for question in read(source, encoder, vector_of)]
    rivals = {"shipped": weights_for(by_meaning=encoder is not None), "fitted": fit(questions)}
    print(json.dumps(rivals["fitted"]))
    for source in arguments.sources:
        own = [question for question in questions if question.source == source]
        if others := [question for question in questions if question.source != source]:
            rivals["held out"] = fit(others)
        scores = (f"{name} {mean(evidence_recall(q, w) for q in own):.3f}" for name, w in rivals.items())
        print(f"{source.path.name}: {', '.join(scores)}")


if __name__ == "__main__":
    main()
