"""The quick form. It counts calls instead of seconds, so only `make fuzz` sees a slow regular expression."""

import sys
from functools import partial

import pytest

from tests.fuzz.cases import FAMILIES, Case, read_messages
from tests.support.chats import assistant, call, chat, result, system, user, words


def calls(case):
    case.run()  # fills the caches
    total = 0

    def count(*_):
        nonlocal total
        total += 1

    sys.setprofile(count)
    try:
        case.run()
    finally:
        sys.setprofile(None)
    return total


def assert_linear(small, large):
    assert calls(large) / calls(small) < 2 * large.size / small.size, large.shown


@pytest.mark.parametrize("family", FAMILIES)
def test_hostile_input_is_read_or_refused_but_crashes_nothing(family):
    for seed in range(70):
        case = FAMILIES[family](seed, 2)
        try:
            case.run()
        except Exception as error:
            error.add_note(f"Seed {seed}: {case.shown}")
            raise


@pytest.mark.parametrize("family", FAMILIES)
def test_work_on_hostile_input_grows_no_faster_than_its_size(family):
    for seed in range(7):
        assert_linear(FAMILIES[family](seed, 5), FAMILIES[family](seed, 50))


def blocks(count):
    return [{"type": "text", "text": f"Item {n}."} for n in range(count)]


SHAPES = {
    "many blocks in one turn": lambda n: [user(blocks(n)), *chat(4, start=2)],
    "short blocks after a long reply": lambda n: [assistant(blocks(n)), user(blocks(n)), *chat(4, start=2)],
    "parallel calls": lambda n: [user("Go."), call(*map(str, range(n))), *(result(str(i)) for i in range(n))],
    "system messages": lambda n: [*[system(words(3))] * n, *chat(5)],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_work_on_a_wide_conversation_grows_no_faster_than_its_size(shape):
    assert_linear(*(Case(partial(read_messages, SHAPES[shape](n)), n, shape) for n in (15, 150)))
