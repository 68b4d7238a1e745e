import json

import pytest


def _chat(word, count):
    return [
        {"role": ("user", "assistant")[number % 2], "content": f"Message {number} is about {word}."}
        for number in range(count)
    ]


@pytest.fixture
def chat():
    """chat(word, count=22) gives enough turns for a fold. Each holds the word."""
    return lambda word, count=22: _chat(word, count)


@pytest.fixture
def backlog(sql):
    """backlog(prefix, conversations, turns) appends through SQL, so that no message announces the work."""

    def append(prefix, conversations, turns=22):
        query = "SELECT count(turnfold.append(%s || n, %s::json)) FROM generate_series(1, %s) n"
        sql(query, (f"{prefix}-", json.dumps(_chat(prefix, turns)), conversations))

    return append


@pytest.fixture
def count(sql):
    """count(condition) gives the number of conversations that meet it."""
    return lambda condition: sql(f"SELECT count(*) FROM turnfold.conversations WHERE {condition}")[0][0]
