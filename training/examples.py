"""Reads the labelled sentences, each with the features that the judge would see in its turn."""

import gzip
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from turnfold.memory.features import sentence_features, turn_features
from turnfold.memory.judge import FLAGS, KINDS, WORTHS
from turnfold.memory.words import plain_words
from turnfold.messages.text import passages
from turnfold.text.sentences import spans

HERE = Path(__file__).parent


class Example(NamedTuple):
    source: str  # the file of its label
    text: str
    setting: list[str]  # what its turn shows
    kind: str
    worth: int
    flags: tuple[str, ...]
    is_framed: bool = False  # an earlier sentence of its turn is a frame

    @property
    def features(self) -> set[str]:
        return sentence_features(self.text, plain_words(self.text)).union(self.setting)


def written() -> Iterator[Example]:
    for path in sorted((HERE / "written").glob("*.txt")):
        for turn in path.read_text(encoding="utf-8").strip().split("\n\n"):
            labelled = [line.split(" | ", 1) for line in turn.splitlines() if line]
            settings = turn_features([text for _, text in labelled])
            is_framed = False
            for (label, text), setting in zip(labelled, settings, strict=False):
                example = _example(path.stem, label, text, setting)
                yield example._replace(is_framed=is_framed)
                is_framed |= "frame" in example.flags


def public(files: list[Path]) -> Iterator[Example]:
    """The labelled sentences that stand in these files of conversations."""
    labels = {
        digest: (path.stem, label)
        for path in sorted((HERE / "public").glob("*.txt"))
        for label, digest in (line.split(" | ") for line in path.read_text().splitlines())
    }
    for text in _user_turns(files):
        sentences = list(dict.fromkeys(text[start:end] for start, end in spans(text)))
        for sentence, setting in zip(sentences, turn_features(sentences), strict=False):
            if found := labels.pop(hashlib.sha256(sentence.encode()).hexdigest()[:10], None):
                yield _example(*found, sentence, setting)
    if labels:
        missing = sorted({source for source, _ in labels.values()})
        raise SystemExit(
            f"{len(labels)} labelled sentences of {', '.join(missing)} are in none of the files."
        )


def _user_turns(files: list[Path]) -> Iterator[str]:
    for path in files:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
            for record in map(json.loads, lines):
                for message in record.get("messages") or [turn["message"] for turn in record["turns"]]:
                    yield from (text for speaker, text in passages(message) if speaker == "user")


def _example(source: str, label: str, text: str, setting: list[str]) -> Example:
    kind, worth, *flags = label.split()
    if kind not in KINDS or int(worth) not in WORTHS or not set(flags) <= set(FLAGS):
        raise SystemExit(f"{source} has the unknown label {label!r}.")
    return Example(source, text, setting, kind, int(worth), tuple(flags))
