"""Fits the local judge's weights, or measures them on each kind of conversation with that kind left out."""

import argparse
import gzip
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from training.examples import Example, public, written
from turnfold.memory import judge

_STRENGTH = 4  # the inverse of the penalty on large weights
_COPIES, _KEPT = 6, 0.7  # of each sentence, and the share of its features that a copy keeps
_LASTING_EMPHASIS = 1.5  # losing a fact costs more than showing one too many
_REAL_NOISE_EMPHASIS = 3  # real tasks and pasted text are more varied than any that a model writes
_FRAMED_EMPHASIS = 0.1  # after "Translate this:", nothing in "My name is Luc" itself shows it to be foreign
_FLAG_EMPHASIS = 3  # flags are rare
_OTHER_LANGUAGE_EMPHASIS = 3  # they have few sentences
_SLOPPY = 0.12  # the share of lasting sentences that lose their capitals and full stop
_KINDS_OF_CONVERSATION = {
    "small talk": ("catching_up", "companion", "friends", "musings"),
    "advice": ("advice", "longmemeval_personal", "plain"),
    "one-off tasks": ("longmemeval_tasks", "orders", "tasks"),
    "work and services": ("service", "tau_bench", "work"),
}
_ENGLISH = {source for sources in _KINDS_OF_CONVERSATION.values() for source in sources}
_SMALLEST = 4  # steps; a feature whose weights all stay below this is left out


def _varied(examples: list[Example]) -> Iterator[Example]:
    """Keeps the judge from learning the habits of each file, such as its punctuation and length of turn."""
    rng = random.Random(0)
    settings = [example.setting for example in examples]
    for example in examples:
        if example.kind not in ("request", "foreign") or example.flags:
            example = example._replace(setting=rng.choice(settings))
        if example.worth >= 2 and rng.random() < _SLOPPY:
            example = example._replace(text=example.text.lower().rstrip(".。") or example.text)
        yield example


def _emphasis(example: Example) -> float:
    if example.kind == "foreign" and example.is_framed and "<impersonal>" not in example.features:
        return _FRAMED_EMPHASIS
    if example.source == "longmemeval_tasks":
        return _REAL_NOISE_EMPHASIS if example.worth < 2 else 1
    language = 1 if example.source in _ENGLISH else _OTHER_LANGUAGE_EMPHASIS
    return language * (_LASTING_EMPHASIS if example.worth >= 3 else 1)


def _thinned(rows: sparse.csr_matrix) -> sparse.csr_matrix:
    """With copies that lack some features, so that no verdict rests on a single word."""
    rng = np.random.default_rng(0)
    copies = [rows.copy() for _ in range(_COPIES)]
    for copy in copies:
        copy.data *= (rng.random(len(copy.data)) < _KEPT) / _KEPT
        copy.eliminate_zeros()
    rows = sparse.vstack([rows, *copies], format="csr")
    rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return rows


def fit(examples: list[Example]) -> list[str]:
    """The lines of a file of weights."""
    examples = list(_varied(examples))
    found = [example.features for example in examples]
    seen = Counter(feature for features in found for feature in features)
    emphases = [_emphasis(example) for example in examples]
    vectorizer = DictVectorizer()
    # A pair of words that stands in one sentence alone tells nothing about others.
    rows = vectorizer.fit_transform(
        dict.fromkeys((f for f in features if seen[f] > 1 or " " not in f), judge.damping(len(features)))
        for features in found
    )
    rows = _thinned(rows)

    def learn(labels: list[int], emphasis: dict[int, int] | None = None) -> np.ndarray:
        model = LogisticRegression(C=_STRENGTH, class_weight=emphasis, max_iter=500).fit(
            rows, labels * (_COPIES + 1), emphases * (_COPIES + 1)
        )
        return np.column_stack([model.coef_, model.intercept_])

    weights = np.vstack(
        [
            learn([judge.KINDS.index(example.kind) for example in examples]),
            learn([example.worth for example in examples]),
            *(learn([int(flag in e.flags) for e in examples], {1: _FLAG_EMPHASIS}) for flag in judge.FLAGS),
        ]
    )
    steps = np.clip(np.round(weights.T / judge.STEP), -judge.ZERO, judge.ZERO - 1)
    return [
        f"{feature}\t{bytes((row + judge.ZERO).astype(np.uint8)).hex()}"
        for feature, row in zip([*vectorizer.feature_names_, judge.BIAS], steps, strict=True)
        if np.abs(row).max() >= _SMALLEST
    ]


def measure(examples: list[Example]) -> None:
    """A language cannot be learned from the others, so of those only the last fifth is left out."""
    print(f"{'left out':24}{'sentences':>10}{'kind right':>12}{'AUC, worth 3+':>15}")
    sources = {source: [e for e in examples if e.source == source] for source in {e.source for e in examples}}
    ends = {
        source: found[len(found) * 4 // 5 :] for source, found in sources.items() if source not in _ENGLISH
    }
    kinds = [{source: sources[source] for source in names} for names in _KINDS_OF_CONVERSATION.values()]
    for held in [*kinds, dict(sorted(ends.items()))]:
        left_out = {id(example) for found in held.values() for example in found}
        weights = judge.parse_weights(fit([example for example in examples if id(example) not in left_out]))
        for source, found in held.items():
            verdicts = [judge.verdict(example.features, weights) for example in found]
            right = np.mean([v.kind == e.kind for v, e in zip(verdicts, found, strict=True)])
            lasting = [example.worth >= 3 for example in found]
            auc = roc_auc_score(lasting, [v.worth for v in verdicts]) if any(lasting) else float("nan")
            print(f"{source:24}{len(found):>10}{right:>12.2f}{auc:>15.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training.fit", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="the public conversations that README.md names")
    parser.add_argument("--measure", action="store_true", help="print held-out figures, and write nothing")
    arguments = parser.parse_args()
    examples = [*written(), *public(arguments.files)]
    if arguments.measure:
        measure(examples)
        return
    lines = fit(examples)
    path = Path(judge.__file__).with_name(judge.WEIGHTS_FILE)
    path.write_bytes(gzip.compress("\n".join(lines).encode(), mtime=0))
    print(f"{len(lines):,} features from {len(examples):,} sentences, in {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
