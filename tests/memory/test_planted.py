"""Statements planted in real conversations, and kept by the local judge alone. -s prints the share."""

import json
import random
from pathlib import Path

import pytest

from tests.memory.talk import facts_of
from turnfold.memory.layout import render_facts
from turnfold.messages.turn import Turn

PLANTED = (Path(__file__).parent / "planted.txt").read_text(encoding="utf-8").splitlines()


def shown_after(messages, planted, seed):
    messages = [dict(message) for message in messages]
    early = [message for message in messages[:44] if message["role"] == "user"]
    hosts = random.Random(seed).sample(early, len(planted))
    for number, (message, text) in enumerate(zip(hosts, planted, strict=True)):
        said = message["content"]
        message["content"] = (text, f"{said} {text}", f"{text} {said}")[number % 3]
    turns = [Turn(seq, message) for seq, message in enumerate(messages, 1)]
    facts = ()
    for start in range(0, len(turns), 11):
        facts = facts_of(*turns[start : start + 11], facts=facts)
    return render_facts([fact for fact in facts if fact.replaced_by is None], 400)


@pytest.mark.parametrize(("folds", "least"), [(5, 0.9), (20, 0.85)])
def test_planted_statements_outlast_real_small_talk(shared_data, folds, least):
    lines = (shared_data / "recall" / "locomo.jsonl").read_text(encoding="utf-8").splitlines()
    kept = []
    for seed, line in enumerate(lines):
        messages = [turn["message"] for turn in json.loads(line)["turns"][: folds * 11]]
        order = random.Random(seed).sample(PLANTED, len(PLANTED))
        for start in range(0, len(order), 8):
            shown = shown_after(messages, order[start : start + 8], start)
            kept += [text in shown for text in order[start : start + 8]]
    print(f"{folds} folds: {sum(kept)} of {len(kept)} kept")
    assert sum(kept) / len(kept) >= least
