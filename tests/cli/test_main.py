import subprocess
import sys

import click
import psycopg
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from turnfold.cli.main import COMMANDS, main
from turnfold.cli.terminal import console, inert

BASE_INSTALL = """
import sys
for name in "alembic celery flower kombu openai prometheus_client rattler rich".split():
    sys.modules[name] = None
from turnfold.cli.main import main
main()
"""


def on_a_base_install(*arguments):
    return subprocess.run([sys.executable, "-c", BASE_INSTALL, *arguments], capture_output=True, text=True)


def test_help_lists_every_command_without_any_extra():
    listed = on_a_base_install("--help").stdout.partition("Commands:")[2]
    assert [line.split()[0] for line in listed.strip().splitlines()] == list(COMMANDS)


@pytest.mark.parametrize(("name", "extra"), [("worker", "worker"), ("demo", "embedded"), ("serve", "server")])
def test_a_missing_package_names_the_extra_to_install(name, extra):
    done = on_a_base_install(name)
    assert done.returncode == 1
    assert done.stderr.endswith(f'pip install ".[{extra}]"\n')
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize("name", COMMANDS)
def test_every_listed_command_loads(name):
    assert isinstance(main.get_command(None, name), click.Command)
    assert CliRunner().invoke(main, [name, "--help"]).exit_code == 0


def test_migrate_can_be_run_twice(empty_database_url):
    for _ in range(2):
        result = CliRunner().invoke(main, ["migrate", "--database-url", empty_database_url])
        assert (result.exit_code, result.output) == (0, "The database is up to date.\n")
    with psycopg.connect(empty_database_url) as connection:
        assert connection.execute("SELECT count(*) FROM turnfold.turns").fetchone() == (0,)


def test_a_turnfold_error_is_one_line_that_names_the_way_out():
    result = CliRunner().invoke(main, ["migrate"])
    assert result.exit_code == 1
    assert "TURNFOLD_DATABASE_URL" in result.stderr
    assert result.stderr.count("\n") == 1


def test_escape_codes_and_bidi_controls_are_spelled_out():
    assert inert("a\x1b[2Jb\u202ec\x9b\ud800\r\n") == r"a\x1b[2Jb\u202ec\x9b\ud800\r\n"
    assert inert("one\n\ttwo\r", lines=True) == "one\n\ttwo\\r"
    assert inert("café 你好 👩‍💻") == "café 你好 👩‍💻"


@given(st.text(st.characters()))
def test_inert_text_is_one_encodable_line_without_controls(text):
    shown = inert(text)
    assert len(shown.splitlines()) <= 1
    assert min(shown.encode(), default=32) >= 32
    assert inert(shown) == shown


def test_the_console_reads_no_markup(capsys):
    console().print("[red]x[/bold] :smile:")
    assert capsys.readouterr().out == "[red]x[/bold] :smile:\n"
