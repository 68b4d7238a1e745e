import os
import subprocess
import sys

import pytest

from turnfold.recall import analyzer as module
from turnfold.recall.analyzer import analyzer
from turnfold.text.lists import entries

uncached = analyzer.__wrapped__


def add_a_word(monkeypatch, file):
    name, words = next(iter(entries(file).items()))
    monkeypatch.setitem(entries(file), name, f"{words} walrus")


def test_another_process_gives_the_same_name_and_indexes_with_no_list_that_the_name_leaves_out():
    script = """
from turnfold.text import lists
import sys
for name in [name for name in sys.modules if name.startswith(("turnfold.recall.", "turnfold.text."))]:
    if name != lists.__name__:
        del sys.modules[name]
read, entries = set(), lists.entries
lists.entries = lambda file: read.add(file) or entries(file)
from turnfold.messages.turn import Turn
from turnfold.recall.postings import encode
encode([Turn(1, {"role": "user", "content": "I walked the beagle."})])
used = sorted(read)
from turnfold.recall.analyzer import analyzer
print(analyzer(), *used)
"""
    env = {**os.environ, "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert printed.split() == [analyzer(), *module._LISTS]


@pytest.mark.parametrize("file", ["calendar", "english", "traits"])
def test_the_name_changes_with_a_list_that_the_index_uses(monkeypatch, file):
    before = uncached()
    add_a_word(monkeypatch, file)
    assert uncached() != before


def test_the_name_does_not_change_with_a_list_that_only_facts_use(monkeypatch):
    before = uncached()
    add_a_word(monkeypatch, "facts")
    assert uncached() == before


@pytest.mark.parametrize(("name", "value"), [("version", lambda _: "0.0.1"), ("RULES", module.RULES + 1)])
def test_the_name_changes_with_the_stemmers_version_and_with_the_rules(monkeypatch, name, value):
    before = uncached()
    monkeypatch.setattr(module, name, value)
    assert uncached() != before
