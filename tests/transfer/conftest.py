import json

import pytest
from click.testing import CliRunner

from tests.support.files import read_conversations
from turnfold.cli.main import main
from turnfold.transfer.read import open_file
from turnfold.transfer.records import ReadOptions


@pytest.fixture
def turnfold(database_url):
    def turnfold(*args, url=database_url, status=0, input=None):
        result = CliRunner().invoke(
            main, [*map(str, args), "--database-url", url], input, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    return turnfold


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes as they are, a .jsonl file as one value a line, and anything else as JSON."""

    def save(content, name="chats.json"):
        if not isinstance(content, str | bytes):
            is_lines = name.endswith(".jsonl")
            content = (
                "".join(json.dumps(v) + "\n" for v in content) if is_lines else json.dumps(content, indent=1)
            )
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read_turns(save):
    def read_turns(content, name="chats.json", **options):
        return {c.id: list(c.turns) for c in read_conversations(save(content, name), **options)}

    return read_turns


@pytest.fixture
def read(read_turns):
    def read(content, name="chats.json", **options):
        return {id: [t.message for t in turns] for id, turns in read_turns(content, name, **options).items()}

    return read


@pytest.fixture
def notes(save):
    def notes(content, name="chats.json", **options):
        with open_file(save(content, name), ReadOptions(**options)) as spool:
            return dict(spool.notes)

    return notes
