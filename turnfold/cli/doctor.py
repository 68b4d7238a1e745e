"""`turnfold doctor`"""

import shutil
import textwrap

import click

from turnfold.cli.doctor_checks import examine
from turnfold.cli.operating import counted, echo_json, json_option
from turnfold.cli.terminal import database_url_option, inert, redis_url_option

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": "bright_black"}
_MARGIN = 16


@click.command("doctor")
@click.option("--skip-model", is_flag=True, help="Make no model call. Otherwise it makes a very short one.")
@json_option
@database_url_option
@redis_url_option
def command(skip_model: bool, as_json: bool, database_url: str | None, redis_url: str | None) -> None:
    """Check the settings, Postgres, Redis, the workers and the model, and exit with 1 if one fails."""
    findings = []
    width = max(shutil.get_terminal_size().columns - _MARGIN, 40)
    for finding in examine(database_url, redis_url, call_model=not skip_model):
        findings.append(finding)
        if not as_json:
            lines = textwrap.wrap(
                inert(finding.detail), width, break_long_words=False, break_on_hyphens=False
            )
            mark = click.style(f"{finding.result:<6}", fg=_COLOURS[finding.result], bold=True)
            click.echo(f"{mark}{finding.check:<10}" + f"\n{' ' * _MARGIN}".join(lines))
    failed = sum(finding.result == "fail" for finding in findings)
    if as_json:
        echo_json({"ok": not failed, "checks": [finding._asdict() for finding in findings]})
    else:
        click.echo(f"\n{counted(failed, 'check')} failed." if failed else "\nNo check failed.")
    if failed:
        raise SystemExit(1)
