"""Reads the labels that people write: those beside a conversation's turns, and facts to plant."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from turnfold.errors import InvalidFile
from turnfold.evaluation.samples import PlantedFact, Question, Value
from turnfold.evaluation.wording import mentions, words
from turnfold.text.spelling import suggest
from turnfold.transfer.fields import conversation_id, plain
from turnfold.transfer.files import Source, read_sources
from turnfold.transfer.jsonstream import JsonStream
from turnfold.transfer.records import Unreadable, broken, shown

_JSON_START = re.compile(r"\{|\[\s*[\[{\]]")
_TURN_LISTS = ("turns", "messages")
_WRAPPERS = ("conversations", "data", "items", "rows", "records")
_FACT_KEYS = ("text", "question", "answer", "kind")
_FACT_EXAMPLE = '{"text": "I am allergic to figs.", "question": "What is my allergy?", "answer": "figs"}'
_MAX_DEPTH = 8
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(slots=True)
class Labels:
    """The labels of one conversation. Questions and values come with their lines."""

    source: str
    line: int
    id: str | None = None
    turns: int | None = None
    questions: list[tuple[int, Question]] = field(default_factory=list)
    values: list[tuple[int, Value]] = field(default_factory=list)
    filler: dict[int, bool] = field(default_factory=dict)  # by turn


def read_labels(path: Path, encoding: str | None) -> list[Labels]:
    """For a JSON file whose conversations have been read already, and so is well formed."""
    found: list[Labels] = []

    def read(source: Source) -> None:
        stream = JsonStream(source)
        while stream.peek():
            if stream.starts(_JSON_START):
                found.extend(_walk(stream, source.name, 0))
            else:
                stream.skip_line()

    read_sources(path, encoding, lambda done, total: None, read)
    return found


def read_facts(path: Path, encoding: str | None = None) -> list[PlantedFact]:
    """JSON Lines, an array, or an object that holds an array."""
    facts: dict[str, PlantedFact] = {}

    def read(source: Source) -> None:
        stream = JsonStream(source)
        while char := stream.peek():
            if char in "#/`":
                stream.skip_line()
                continue
            if char not in "{[":
                raise broken(source.name, stream.line, f"expected a fact in JSON, such as {_FACT_EXAMPLE}.")
            for line, row in _fact_rows(stream):
                with _at(source.name, line):
                    fact = _fact(row)
                    if facts.setdefault(fact.text, fact) != fact:
                        raise Unreadable("an earlier fact has the same text. Remove one of them.")

    read_sources(path, encoding, lambda done, total: None, read)
    if not facts:
        raise InvalidFile(f"{path} holds no facts. Write one a line, such as {_FACT_EXAMPLE}.")
    return list(facts.values())


def _walk(stream: JsonStream, source: str, depth: int) -> Iterator[Labels]:
    char, line = stream.peek(), stream.line
    if char not in ("[", "{") or depth > _MAX_DEPTH:
        stream.value()
        return
    if char == "[":
        for _ in stream.items():
            yield from _walk(stream, source, depth + 1)
        return
    labels, rest = Labels(source, line), {}
    for key in stream.keys():  # noqa: SIM118
        name, listed = plain(key), stream.peek() == "["
        if name == "questions" and listed:
            for number, _ in enumerate(stream.items(), 1):
                with _at(source, at := stream.line, f"question {number}: "):
                    labels.questions.append((at, _question(stream.value())))
        elif name == "questions":
            at = stream.line
            if stream.value() not in (None, ""):
                raise broken(source, at, '"questions" must be a list. Put [ and ] around its questions.')
        elif name in _TURN_LISTS and listed:
            _read_turns(stream, labels)
        elif name == "values" and listed:
            _read_values(stream, labels)
        elif name in _WRAPPERS and listed:
            yield from _walk(stream, source, depth + 1)
        else:
            rest[name] = stream.value()
    if labels.questions or labels.values or labels.filler:
        id = next((rest[key] for key in ("conversationid", "id", "uuid") if rest.get(key) is not None), None)
        labels.id = None if id is None else conversation_id(id)
        yield labels


def _read_turns(stream: JsonStream, labels: Labels) -> None:
    labels.turns = 0
    for _ in stream.items():
        line, turn = stream.line, stream.value()
        labels.turns += turn is not None
        for key, mark in turn.items() if isinstance(turn, dict) else ():
            if plain(key) == "filler" and mark not in (None, ""):
                with _at(labels.source, line, f"turn {labels.turns}: "):
                    labels.filler[labels.turns] = _truth(mark, "filler")


def _read_values(stream: JsonStream, labels: Labels) -> None:
    rows = [(stream.line, stream.value()) for _ in stream.items()]
    # An application's own export may use so common a name for something else.
    keys = {plain(key) for _, row in rows if isinstance(row, dict) for key in row}
    if len(keys & {"turn", "slot", "current"}) >= 2:
        for number, (line, row) in enumerate(rows, 1):
            with _at(labels.source, line, f"value {number}: "):
                labels.values.append((line, _value(row)))


def _value(value: Any) -> Value:
    row = _row(value, "a value")
    for key in ("turn", "slot", "value", "current"):
        if row.get(key) is None:
            raise Unreadable(f'"{key}" is missing. A value needs "turn", "slot", "value" and "current".')
    if isinstance(row["value"], int | float) and not isinstance(row["value"], bool):
        row["value"] = str(row["value"])
    if not words(text := _text(row, "value")):
        raise Unreadable(f'"value" is {shown(text)}; expected words or a number.')
    return Value(
        _turn_number(row["turn"], "turn"), _text(row, "slot"), text, _truth(row["current"], "current")
    )


def _truth(value: Any, key: str) -> bool:
    if (truth := _TRUTH.get(str(value).strip().lower())) is None:
        raise Unreadable(f'"{key}" is {shown(value)}; expected true or false.')
    return truth


def _fact_rows(stream: JsonStream) -> Iterator[tuple[int, Any]]:
    if stream.peek() == "[":
        for _ in stream.items():
            yield stream.line, stream.value()
        return
    line, row, wrapped = stream.line, {}, False
    for key in stream.keys():  # noqa: SIM118
        if plain(key) in ("facts", *_WRAPPERS) and stream.peek() == "[":
            wrapped = True
            yield from _fact_rows(stream)
        else:
            row[key] = stream.value()
    if not wrapped:
        yield line, row


@contextmanager
def _at(source: str, line: int, where: str = "") -> Iterator[None]:
    try:
        yield
    except Unreadable as cause:
        raise broken(source, line, f"{where}{cause}") from None


def _question(value: Any) -> Question:
    row = _row(value, "a question")
    text = _text(row, "question")
    evidence = row.get("evidence")
    listed = evidence if isinstance(evidence, list) else [] if evidence in (None, "") else [evidence]
    if not listed:
        raise Unreadable('it has no "evidence". List the turns that hold the answer, as in [3, 17].')
    return Question(text, _answers(row), _kind(row), tuple(sorted(set(map(_turn_number, listed)))))


def _fact(value: Any) -> PlantedFact:
    row = _row(value, "a fact")
    text, question, answers = _text(row, "text"), _text(row, "question"), _answers(row)
    if not answers:
        raise Unreadable('the fact has no "answer". Give the word or value of its text that must survive.')
    if not mentions(text, answers):
        raise Unreadable(f'"text" does not hold the answer {shown(answers[0])}. Use words from the text.')
    return PlantedFact(_kind(row), text, question, answers)


def _row(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Unreadable(f"expected {what}, which is a JSON object, but found {shown(value)}.")
    row = {plain(key): item for key, item in value.items()}
    if len(row) < len(value):
        raise Unreadable("two keys differ only in case or punctuation. Remove one of them.")
    for key in row.keys() - {*_FACT_KEYS, "evidence"}:
        # Other keys are the user's own, but a misspelt "answer" or "kind" would be lost in silence.
        for meant in {"answer", "kind"} - row.keys():
            if "did you mean" in (hint := suggest(key, [meant])):
                raise Unreadable(f"the key {shown(key)} is unknown{hint}?")
    return row


def _text(row: dict[str, Any], key: str) -> str:
    value = row.get(key)
    if not isinstance(value, str) or not value.strip():
        found = "missing" if key not in row else shown(value)
        raise Unreadable(f'"{key}" is {found}; expected text.')
    return value.strip()


def _answers(row: dict[str, Any]) -> tuple[str, ...]:
    value = row.get("answer")
    answers = []
    for each in value if isinstance(value, list) else [value]:
        if isinstance(each, bool | list | dict):
            raise Unreadable(f'"answer" holds {shown(each)}; expected text, a number, or a list of them.')
        text = str(int(each) if isinstance(each, float) and each.is_integer() else each).strip()
        if each is not None and words(text):
            answers.append(text)
    return tuple(answers)


def _kind(row: dict[str, Any]) -> str:
    kind = row.get("kind")
    if isinstance(kind, list | dict):
        raise Unreadable(f'"kind" is {shown(kind)}; expected a name.')
    return ("" if kind is None else " ".join(str(kind).split())) or "other"


def _turn_number(value: Any, key: str = "evidence") -> int:
    whole = re.fullmatch(r"\s*(\d{1,10})(\.0)?\s*", str(value))
    if not whole or int(whole[1]) < 1:
        raise Unreadable(f'"{key}" holds {shown(value)}; expected turn numbers, counted from 1.')
    return int(whole[1])
