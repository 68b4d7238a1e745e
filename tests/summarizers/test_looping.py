"""The replies here are model-written."""

import json

import pytest

from turnfold.errors import ModelError
from turnfold.summarizers.replies import read_reply

START = "Ingrid is planning an offsite in Ljubljana. "
LOOPS = {
    "a sentence": START + "The user asked about the dates. " * 4,
    "ended halfway": START + "She wants a house with a garden, and " * 6 + "She wants a",
    "left at last": START + "The budget is tight. " * 12 + "That is all.",
    "one word": START + "very " * 30,
    "numbered": "\n".join(f"{n}. The user thanked the assistant." for n in range(1, 9)),
    "a paragraph": (START + "Eight people come. Two are vegan, and one cannot climb stairs. ") * 3,
    "Chinese": "英格丽德正在筹划活动。" + "用户询问了日期" * 6,
    "Thai": "ผู้ใช้ถามเกี่ยวกับวันที่" * 10,
    "in JSON": json.dumps({"summary": START + "The user agreed. " * 20, "facts": []}),
}


@pytest.mark.parametrize("reply", LOOPS.values(), ids=LOOPS)
def test_a_reply_that_loops_is_refused(reply):
    with pytest.raises(ModelError, match="over and over") as raised:
        read_reply(reply, "@123456", START)
    assert raised.value.kind == "bad_reply"


@pytest.mark.parametrize(
    "reply",
    [
        'Ingrid answered "no, no, no, no" to a hotel.',
        " ".join(f"Order {n} was shipped to Oslo on Monday." for n in range(20)),
        "The mask is " + "0 " * 40 + "for now.",
        "The form reads: Name " + "_ " * 30 + "and is blank.",
        "| a | b |\n" + "|---" * 40,
        "Ingrid asked for a house with a garden and eight beds. " * 2 + "Done.",
    ],
)
def test_parallel_sentences_and_data_are_no_loop(reply):
    assert read_reply(reply, "@123456", START)[0] == reply


def test_a_summary_may_quote_a_refrain_of_the_turns():
    refrain = "Row the boat ashore, hallelujah! " * 4
    assert read_reply(f"The chorus is: {refrain}", "@123456", f"Make this the chorus.\n{refrain}")
