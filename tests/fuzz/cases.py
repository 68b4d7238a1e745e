"""A case is a seed: it gives the same input at any size, and runs it through one family of parsers."""

import base64
import copy
import csv
import io
import json
import random
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.fuzz import samples
from tests.support.files import read_conversations
from turnfold import (
    BudgetExceeded,
    InvalidMessage,
    LimitExceeded,
    ModelError,
    Policy,
    TurnfoldError,
    compact_history,
    formats,
)
from turnfold.formats import format_of
from turnfold.memory.carry import Memory, remember
from turnfold.memory.extract import shorten
from turnfold.memory.withdrawal import without_withdrawn
from turnfold.messages.checks import new_turn, to_json
from turnfold.messages.text import passages
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.recall.matching import best_matches
from turnfold.recall.passages import passage
from turnfold.recall.postings import encode
from turnfold.recall.query import parse
from turnfold.settings import Settings
from turnfold.steps.facts import Claim, Withdrawal
from turnfold.summarizers.replies import read_reply
from turnfold.summarizers.transcript import read_piece
from turnfold.text.tokens import count_text, truncate_text

_SETTINGS = Settings()
_ODD = [None, True, 0, -1, 1.5, 10**30, "", " ", "user", "text", [], {}, [None], [[]], [{}], {"type": []}]
_TEXT_PER_ITEM = 40  # characters that a text gains while a list gains one item


class Case(NamedTuple):
    run: Callable[[], None]  # raises only where the product is wrong
    size: int  # of the input
    shown: str


def text_case(seed, size):
    text = _text(random.Random(seed), size)
    return Case(partial(_read_text, text), len(text), ascii(text[:120]))


def messages_case(seed, size):
    rng = random.Random(seed)
    names = list(samples.CONVERSATIONS)
    messages = samples.CONVERSATIONS[names[seed % len(names)]]
    if rng.random() < 0.2:
        messages = messages + samples.CONVERSATIONS[rng.choice(names)]
    messages, changes = _changed(rng, messages, size)
    return Case(partial(read_messages, messages), len(json.dumps(messages)), changes)


def file_case(seed, size):
    rng = random.Random(seed)
    kind = rng.choice(["json", "json", "jsonl", "csv", "csv"])
    value, changes = _changed(rng, samples.TABLE if kind == "csv" else rng.choice(samples.DOCUMENTS), size)
    if kind == "csv":
        rows = [row if isinstance(row, list) else [row] for row in value]
        csv.writer(file := io.StringIO(), delimiter=rng.choice(",;\t")).writerows(rows)
        text = file.getvalue()
    else:
        text = json.dumps(value, indent=1) if kind == "json" else "\n".join(map(json.dumps, value))
    if rng.random() < 0.3:
        at, noise = rng.choice([0, len(text), rng.randrange(60)]), _text(rng, size)
        text, changes = text[:at] + noise + text[at:], f"{changes}, {noise[:40]!a} at {at}"
    data = text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]), "replace")
    return Case(partial(_read_file, data, kind), len(data), f"{kind}: {changes}")


FAMILIES = {"text": text_case, "messages": messages_case, "files": file_case}


def _text(rng, size):
    before, unit, after = ("".join(rng.choices(samples.PIECES, k=rng.randint(n, 3))) for n in (0, 1, 0))
    repeats = size * _TEXT_PER_ITEM // len(unit) + 1
    return before + "".join(unit.replace("{n}", str(n)) for n in range(repeats)) + after


def _places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _places(value[key], (*path, key))


def _at(value, path):
    for key in path:
        value = value[key]
    return value


def _changed(rng, value, size):
    """Spoils up to two places, and grows up to three. Work that is the product of two sizes needs two."""
    holder, changes = [copy.deepcopy(value)], []
    for _ in range(rng.choice([0, 1, 1, 2])):
        if paths := [path for path in _places(holder) if len(path) > 2]:
            *parent, key = rng.choice(paths)
            _at(holder, parent)[key] = spoiled = _spoiled(rng, _at(holder, [*parent, key]), holder, paths)
            changes.append(f"{[*parent[1:], key]} = {spoiled!a:.60}")
    paths, grown = list(_places(holder))[1:], []
    lists = [path for path in paths if isinstance(_at(holder, path), list)]
    for path in [rng.choice(rng.choice([paths, lists])) for _ in range(rng.randint(1, 3))]:
        if all(path[: len(other)] != other[: len(path)] for other in grown):
            grown.append(path)
            _at(holder, path[:-1])[path[-1]] = larger = _grown(rng, _at(holder, path), size)
            changes.append(f"{list(path[1:])} grows to {larger!a:.80}")
    return holder[0], ", ".join(changes)


def _spoiled(rng, value, holder, paths):
    if value in samples.MEDIA:
        data = bytearray(base64.b64decode(value))
        data[rng.randrange(4, len(data))] = rng.choice([0, 1, 255])
        return base64.b64encode(data[: rng.randint(4, len(data))]).decode()
    if isinstance(value, dict) and value and rng.random() < 0.5:
        gone = rng.choice(list(value))
        return {key: item for key, item in value.items() if key != gone}
    return copy.deepcopy(rng.choice(_ODD) if rng.random() < 0.7 else _at(holder, rng.choice(paths)))


def _grown(rng, value, size):
    if isinstance(value, list) and value:
        start = rng.randrange(len(value))
        end, vary = rng.randint(start + 1, len(value)), rng.random() < 0.5
        run = json.dumps(value[start:end])
        runs = (run.replace('"a"', f'"a{n}"').replace("4418", str(n)) if vary else run for n in range(size))
        return [*value[:start], *(item for each in runs for item in json.loads(each)), *value[end:]]
    if isinstance(value, dict):
        many, text = rng.random() < 0.5, _text(rng, size)
        return value | ({f"key{n}": "Some text." for n in range(size)} if many else {text: "Some text."})
    return (value if isinstance(value, str) and rng.random() < 0.5 else "") + _text(rng, size)


def _read_text(text):
    assert count_text(truncate_text(text, 50)) <= 50
    assert count_text(shorten(text, 50, count_text)) <= 50
    turns = [Turn(seq, {"role": role, "content": text}) for seq, role in enumerate(["user", "assistant"], 1)]
    more = [Turn(3, {"role": "user", "content": text}), Turn(4, {"role": "tool", "content": text})]
    assert all(fact.text for fact in remember(Memory(), turns + more, [Claim(text)]).new)
    without_withdrawn(1, text, [Withdrawal(1, ("budget",))])
    encode(turns)
    best_matches(parse(text), turns, {}, 0)
    passage(text, parse(text, is_message=True), 400)
    read_piece(turns, 0, 500)
    with suppress(ModelError):
        read_reply(text, "@123456", text)


def read_messages(given):
    messages = []
    for message in given:
        with suppress(InvalidMessage, LimitExceeded):
            messages.append(json.loads(new_turn(message, _SETTINGS).json))
    for message in messages:
        format, links = format_of(message), formats.links(message)
        assert count_message(message) > 0
        assert all(isinstance(passage.text, str) for passage in passages(message))
        assert all(isinstance(id, str) for _, id in links)
        to_json(format.with_results(message, lambda _: "Cleared."))
        count_message(json.loads(to_json(format.redacted(message))))
    turns = [Turn(seq, message) for seq, message in enumerate(messages, 1)]
    encode(turns)
    read_piece(turns, 0, 500)
    for layout in ("default", "strict"):
        for threshold, budget in ((3, None), (10**6, 250)):
            policy = Policy(threshold=threshold, keep=1, token_threshold=10**9, layout=layout)
            with suppress(BudgetExceeded):
                compact_history(messages, policy=policy, max_tokens=budget, model="local")


def _read_file(data, kind):
    with tempfile.TemporaryDirectory() as folder, suppress(TurnfoldError):
        (path := Path(folder) / f"chats.{kind}").write_bytes(data)
        for conversation in read_conversations(path):
            list(conversation.turns)
