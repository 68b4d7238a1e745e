"""Fits the ranking's weights to labelled questions, and scores each conversation held out from the fit.

    python -m benchmarks.recall_weights locomo.jsonl:1750 beam.jsonl:10000

Each argument is a file in the shape that `turnfold eval` reads, and the tokens that recall may fill.
Needs numpy and scipy, and no database.
"""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from turnfold.messages.turn import Turn
from turnfold.recall.outline import Outline
from turnfold.recall.packing import candidates, choose
from turnfold.recall.postings import decode, encode
from turnfold.recall.query import parse
from turnfold.recall.ranking import Ranking
from turnfold.recall.weights import WEIGHTS, size_priors, trait_priors

RECENT = 12  # turns that the context holds anyway
SHRINKAGE = 0.002


class Question(NamedTuple):
    source: str
    conversation: str
    room: int
    ranking: Ranking
    evidence: list[int]
    signals: np.ndarray  # a row for each turn, a column for each weight


def read(path: Path, room: int) -> Iterator[Question]:
    names = list(WEIGHTS)
    for line in path.read_text(encoding="utf-8").splitlines():
        conversation = json.loads(line)
        turns = [
            Turn(seq, turn["message"], datetime.fromisoformat(turn["at"]))
            for seq, turn in enumerate(conversation["turns"][:-RECENT], 1)
        ]
        batch = encode(turns)
        outline = Outline(range(len(turns)), batch.records)
        for question in conversation["questions"]:
            query = parse(question["question"])
            ranking = Ranking(query, decode(query.keys, b"", batch.entries), len(turns), outline)
            signals = np.zeros((len(turns), len(names)))
            for name, column, scale in ranking.signals():
                signals[:, names.index(name)] += np.frombuffer(column, np.uint8) / 255 * scale
            traits = trait_priors(query.asks_when, query.asks_assistant)
            for column, priors in ((outline.sizes, size_priors()), (outline.traits, traits)):
                for name, values in priors:
                    signals[:, names.index(name)] = np.array(values)[np.frombuffer(column, np.uint8)]
            yield Question(path.stem, conversation["id"], room, ranking, question["evidence"], signals)


def fit(questions: Sequence[Question]) -> dict[str, float]:
    """Maximizes the evidence's likelihood under a softmax over turns. A small file's questions weigh more."""
    signals = np.vstack([question.signals for question in questions])
    lengths = [len(question.signals) for question in questions]
    starts = np.cumsum([0, *lengths[:-1]])
    sources = [question.source for question in questions]
    wanted = np.zeros(len(signals))
    for question, start, length in zip(questions, starts, lengths, strict=True):
        share = sources.count(question.source) ** -0.5 / len(question.evidence)
        wanted[[start + seq - 1 for seq in question.evidence if seq <= length]] = share
    wanted /= wanted.sum()
    mass, target = np.add.reduceat(wanted, starts), wanted @ signals

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp(signals @ weights)
        totals = np.add.reduceat(odds, starts)
        value = mass @ np.log(totals) - target @ weights + SHRINKAGE * weights @ weights / 2
        return value, (odds * np.repeat(mass / totals, lengths)) @ signals - target + SHRINKAGE * weights

    best = minimize(loss, np.zeros(len(WEIGHTS)), jac=True, method="L-BFGS-B", options={"ftol": 1e-6})
    return dict(zip(WEIGHTS, best.x.round(2).tolist(), strict=True))


def evidence_recall(question: Question, weights: Mapping[str, float]) -> float:
    ranking = question.ranking
    chosen = {
        turn.seq
        for turn in choose(
            candidates(ranking.outline, ranking.places(question.room, weights), ()), question.room
        )
    }
    return mean(seq in chosen or seq > ranking.total for seq in question.evidence)


def main(arguments: Sequence[str]) -> None:
    files = [argument.rpartition(":") for argument in arguments]
    questions = [question for path, _, room in files for question in read(Path(path), int(room))]
    fitted = fit(questions)
    without = {
        name: fit([question for question in questions if question.conversation != name])
        for name in {question.conversation for question in questions}
    }
    print(json.dumps(fitted))
    for source in dict.fromkeys(question.source for question in questions):
        own = [question for question in questions if question.source == source]
        print(
            f"{source}: shipped {mean(evidence_recall(q, WEIGHTS) for q in own):.3f},"
            f" fitted {mean(evidence_recall(q, fitted) for q in own):.3f},"
            f" held out {mean(evidence_recall(q, without[q.conversation]) for q in own):.3f}"
        )


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
