import re
from dataclasses import fields
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.support import ROOT
from turnfold import InvalidSettings, Turnfold
from turnfold.settings import Settings, variable


def test_arguments_beat_the_environment_which_beats_the_file(monkeypatch):
    Path(".env").write_text("TURNFOLD_MODEL=file\nTURNFOLD_QUEUE=file\nTURNFOLD_CONCURRENCY=3\n")
    monkeypatch.setenv("TURNFOLD_MODEL", "environment")
    monkeypatch.setenv("TURNFOLD_QUEUE", "environment")
    monkeypatch.setenv("TURNFOLD_CONCURRENCY", "")
    settings = Settings.load(model="argument", calls_per_minute=0)
    assert (settings.model, settings.queue, settings.concurrency) == ("argument", "environment", 3)
    assert settings.calls_per_minute == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_dotenv_file_is_read_as_people_save_it(encoding):
    text = 'TURNFOLD_MODEL = "a b" # note\r\n\r\nnot ours at all\r\nexport TURNFOLD_LEASE_SECONDS=1.5\r\n'
    Path(".env").write_bytes(text.encode(encoding))
    assert (Settings.load().model, Settings.load().lease_seconds) == ("a b", 1.5)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("TURNFOLD_CONCURRENCY=many", "TURNFOLD_CONCURRENCY is 'many'"),
        ("TURNFOLD_CONCURRENCY=1.5", "a whole number"),
        ("TURNFOLD_LEASE_SECONDS=30s", "no unit"),
        ("TURNFOLD_SWEEP_SECONDS=0", "above 0"),
        ("TURNFOLD_DATABASE_URL=mysql://u:hunter2@h/db", "TURNFOLD_DATABASE_URL is not a URL like"),
        ("TURNFOLD_REDIS_URL=localhost:6379", "TURNFOLD_REDIS_URL is not a URL like"),
        ("\nTURNFOLD_MODEL: local", "line 2"),
        ('OPENAI_API_KEY="hunter2', "line 1"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_quoted(line, cause):
    Path(".env").write_text(line + "\n")
    with pytest.raises(InvalidSettings, match=cause) as raised:
        Settings.load()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("password", ["hunter2@x", "x@hunter2", "hunter2/x", "hunter2%zz"])
def test_an_unencoded_password_is_refused_and_not_quoted(password):
    with pytest.raises(InvalidSettings, match="Percent-encode") as raised:
        Turnfold(f"postgresql://app:{password}@127.0.0.1/app")
    assert "hunter2" not in str(raised.value)


def test_a_missing_or_misspelled_setting_says_what_to_do():
    with pytest.raises(InvalidSettings, match="TURNFOLD_DATABASE_URL is not set"):
        Turnfold()
    with pytest.raises(InvalidSettings, match="did you mean 'pool_size'"):
        Turnfold("postgres://127.0.0.1/app", poolsize=3)


def test_every_usual_spelling_of_the_database_url_works(database_url):
    rest = database_url.partition("://")[2]
    schemes = ("postgres", "postgresql", "postgresql+psycopg", "postgresql+asyncpg")
    for url in (*(f"{scheme}://{rest}" for scheme in schemes), sa.make_url(database_url)):
        with Turnfold(url) as tf:
            assert tf.history("c") == []


def test_the_default_model_needs_a_key_or_an_endpoint():
    assert Settings(openai_api_key="key").model_name == "gpt-6-luna"
    assert Settings(model="Local").model_name == "local"
    with pytest.raises(InvalidSettings, match="no model is configured"):
        _ = Settings(model="some-model").model_name


def test_the_docs_list_every_setting():
    documented = set(re.findall(r"^\| `([A-Z_]+)`", (ROOT / "docs/settings.md").read_text(), re.MULTILINE))
    assert documented == {variable(field.name) for field in fields(Settings)}
