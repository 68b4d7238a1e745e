from importlib.resources import files

import pytest

from turnfold.text.lists import entries

DATA = files("turnfold.text") / "data"


@pytest.mark.parametrize("file", sorted(path.name.removesuffix(".txt") for path in DATA.iterdir()))
def test_no_word_of_a_list_is_lost_to_a_repeated_name_or_a_missing_indent(file):
    lines = (DATA / f"{file}.txt").read_text(encoding="utf-8").splitlines()
    written = " ".join(line for line in lines if not line.startswith("#"))
    assert " ".join(f"{name}: {words}" for name, words in entries(file).items()).split() == written.split()
