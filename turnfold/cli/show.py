"""`turnfold show`"""

from dataclasses import asdict
from datetime import UTC, datetime

import click
from rich.table import Table
from rich.text import Text

from turnfold.cli.facts import client_for, fact_table
from turnfold.cli.operating import (
    connected,
    counted,
    duration,
    echo_json,
    heading,
    json_option,
    table,
    unknown_conversation,
)
from turnfold.cli.terminal import console, database_url_option, inert, tenant_option
from turnfold.context import Context
from turnfold.formats import role_of
from turnfold.messages.text import plain_text
from turnfold.operations.corrections import facts_within
from turnfold.policy.view import SUMMARY_PREFIX
from turnfold.storage import inspection
from turnfold.storage.status import Record
from turnfold.tenants import DEFAULT, Tenant

_FACTS, _SUMMARIES, _MESSAGES = 30, 10, 60
_CHARACTERS, _LINES = 400, 6
_ROLES = {"user": "cyan", "assistant": "green", "tool": "magenta", "summary": "yellow", "recalled": "yellow"}
_STATES = {
    "idle": ("none is due", ""),
    "due": ("one is due", "yellow"),
    "running": ("one is running", "green"),
    "backing_off": ("waiting to try again", "yellow"),
    "parked": ("parked; `turnfold retry` tries again now", "red"),
}


@click.command("show")
@click.argument("id")
@click.option("--max-tokens", type=click.IntRange(0), metavar="N", help="Read with this budget.")
@click.option("--query", metavar="TEXT", help="Also recall the earlier turns that bear on this.")
@click.option("--recall-tokens", type=click.IntRange(0), metavar="N", help="Recall at most this much.")
@click.option("--full", is_flag=True, help="Every fact and summary, and whole messages.")
@tenant_option
@json_option
@database_url_option
def command(
    id: str,
    max_tokens: int | None,
    query: str | None,
    recall_tokens: int | None,
    full: bool,
    tenant: Tenant | None,
    as_json: bool,
    database_url: str | None,
) -> None:
    """Show what the model would see now, the facts with their turns, and the chain of summaries."""
    with connected(database_url, [id]) as (_, database):
        limit = None if full or as_json else _SUMMARIES
        details = database.run(inspection.details((tenant or DEFAULT).key(id), limit))
    if details is None:
        raise unknown_conversation(id)
    with client_for(tenant, database_url) as client:
        context = client.context(id, max_tokens=max_tokens, query=query, recall_tokens=recall_tokens)
        facts = client.run(facts_within(client.operations, id, max_tokens))

    if as_json:
        report = context.report
        plain = {name: getattr(report, name) for name in report.__slots__}
        plain["left_out"] = [[each[0], each[-1]] for each in report.left_out.ranges]
        plain["gave_way"] = report.gave_way and asdict(report.gave_way)
        fields = {name: getattr(context, name) for name in context.__slots__}
        details |= {"fact_count": len(facts), "facts": [asdict(fact) for fact in facts]}
        echo_json({"conversation": id, **details, "context": {**fields, "report": plain}})
        return

    out = console()
    out.print(Text(inert(id), "bold"), _overview(details, context), sep="\n")
    size = f"{counted(len(context.messages), 'message')}, {counted(context.tokens, 'token')}"
    out.print(heading("Context", size))
    out.print(_messages(context, full))
    newest, summaries = facts if full else facts[-_FACTS:], details["summaries"]
    for title, shown, count, rows in (
        ("Facts", len(newest), len(facts), fact_table(newest)),
        ("Summaries", len(summaries), details["summary_count"], _summaries(summaries)),
    ):
        note = (
            f"the newest {shown} of {count:,}; --full shows all" if shown < count else "" if count else "none"
        )
        out.print(heading(title, note))
        if shown:
            out.print(rows)


def _ago(moment: str) -> str:
    return f"{duration((datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds())} ago"


def _overview(details: Record, context: Context) -> Table:
    rows = table("", "", header=False)

    def add(label: str, text: str, style: str = "") -> None:
        rows.add_row(Text(label, "dim"), Text(inert(text), style))

    covered = f"1 to {context.summarized_through:,}" if context.summarized_through else "none"
    for name in ("user", "title"):
        if details[name] is not None:
            add(name, details[name])
    add("policy", details["policy"])
    add("turns", f"{details['last_seq']:,}, the last {_ago(details['updated_at'])}; {covered} summarized")
    state, style = _STATES[details["state"]]
    add("fold", f"{state}{', for a rebuild' if details['rebuilding'] else ''}", style)
    if details["error"]:
        add("error", f"{details['error_kind']}: {details['error']}", "red")
    tokens = f"{details['prompt_tokens']:,} tokens in, {details['completion_tokens']:,} out"
    add("spent", f"{counted(details['calls'], 'call')}, {tokens}")
    if context.report.steps:
        add("this read", f"ran {', '.join(context.report.steps)} to fit the budget", "yellow")
    if gave := context.report.gave_way:
        lost = f"{gave.summary_tokens:,} tokens of the summary, {gave.facts_tokens:,} of the facts"
        add("gave way", f"{counted(len(gave.turns), 'turn')}, {lost}", "yellow")
    if context.report.matched_by:
        add("recalled", f"{counted(len(context.report.recalled), 'turn')}, by {context.report.matched_by}")
    if context.report.encoder_note:
        add("encoder", context.report.encoder_note, "yellow")
    if context.report.left_out:
        add("left out", f"turns {context.report.left_out!r}", "yellow")
    return rows


def _messages(context: Context, full: bool) -> Table:
    rows, report = table(">turn", "role", "text"), context.report
    hidden = range(0) if full else range(_MESSAGES // 2, len(context.messages) - _MESSAGES // 2)
    for index, (seq, message) in enumerate(zip(report.seqs, context.messages, strict=True)):
        if index in hidden and seq is not None:
            if index == hidden[0]:
                rows.add_row(
                    "", "", f"… {counted(len(hidden), 'more message')}; --full shows them", style="dim"
                )
            continue
        role, text = role_of(message), plain_text(message)
        if seq is None:
            role = "summary" if text.startswith(SUMMARY_PREFIX) else "recalled"
        kept = text if full or seq is None else "\n".join(text[:_CHARACTERS].split("\n")[:_LINES])
        body = Text(inert(kept, lines=True)) if text else Text("(no text)", "dim")
        if len(kept) < len(text):
            body.append(f" … {len(text) - len(kept):,} more characters", "dim")
        for how in ("cleared", "shortened"):
            if seq in getattr(report, how):
                body.append(f" ({how})", "yellow")
        rows.add_row("" if seq is None else str(seq), Text(role, _ROLES.get(role, "blue")), body)
    return rows


def _summaries(summaries: list[Record]) -> Table:
    rows = table(">#", ">parent", ">turns", "step", "model", ">tokens", ">took", "stored")
    for each in summaries:
        state = "" if each["state"] == "superseded" else f", {each['state']}"
        rows.add_row(
            str(each["number"]),
            str(each["parent"] or ""),
            f"{each['first_seq']}-{each['last_seq']}",
            inert(each["step"]),
            inert(each["model"] or ""),
            f"{each['tokens']:,}",
            f"{each['seconds']:.2f} s",
            f"{_ago(each['created_at'])}{state}",
            style=None if state else "dim",
        )
    return rows
