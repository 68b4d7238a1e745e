"""`turnfold policy explain`"""

from dataclasses import asdict, replace

import click

from turnfold.assembly.assemble import Draft, assemble
from turnfold.cli.operating import (
    connected,
    counted,
    duration,
    echo_json,
    heading,
    json_option,
    keys_of,
    label,
    table,
    unknown_conversation,
)
from turnfold.cli.terminal import console, database_url_option, inert, tenant_option
from turnfold.errors import BudgetExceeded
from turnfold.messages.tokens import counter
from turnfold.plugins import load_plugins
from turnfold.policy import engine
from turnfold.policy.definition import stored_policy
from turnfold.policy.endpoints import DEFAULT_ENDPOINT
from turnfold.policy.fold import plan
from turnfold.policy.goals import Fit
from turnfold.settings import DEFAULT_MODEL, LOCAL_MODEL, Settings
from turnfold.storage import endpoints, folds, inspection, status
from turnfold.storage.backlog import read_backlog
from turnfold.storage.statement import Program
from turnfold.storage.status import Record
from turnfold.storage.views import read_view
from turnfold.tenants import DEFAULT, Tenant, split_key


@click.command("explain")
@click.argument("id")
@click.option(
    "--max-tokens", type=click.IntRange(0), metavar="N", help="Also explain a read with this budget."
)
@tenant_option
@json_option
@database_url_option
def explain(
    id: str, max_tokens: int | None, tenant: Tenant | None, as_json: bool, database_url: str | None
) -> None:
    """Show what a conversation's policy would do next, and why.

    A dry run: it calls no model, takes no lease and stores nothing.
    """
    with connected(database_url, [id]) as (settings, database):
        load_plugins(settings.plugins)
        [key] = keys_of([id], tenant)
        lease = database.run(inspection.peek(key))
        if lease is None:
            raise unknown_conversation(key)
        pool = database.run(_pool(lease, settings))
        explained = {
            "tenant": (tenant or DEFAULT).name,
            "conversation": id,
            "policy": stored_policy(lease.definition).name,
            "pool": pool,
            "fold": database.run(_next_fold(lease, pool, settings)),
            "read": database.run(_read(key, max_tokens, settings)),
        }
    if as_json:
        echo_json(explained)
    else:
        _print(explained)


def _pool(lease: folds.Lease, settings: Settings) -> Program[Record]:
    """As the newest worker is set up, or else as one started here would be."""
    workers = yield from status.workers()
    model, limit = settings.model or DEFAULT_MODEL, settings.calls_per_minute
    if workers:
        model, limit = workers[-1]["model"], workers[-1]["calls_per_minute"]
    endpoint = yield from endpoints.name_for(lease.conversation_id)
    if endpoint != DEFAULT_ENDPOINT:
        declared = (yield from status.named_endpoints()).get(endpoint, {"model": "unknown"})
        model, limit = declared["model"], declared.get("calls_per_minute")
    tenant, _ = split_key(lease.conversation_id)
    calls_left, cause = yield from endpoints.calls_left(tenant, endpoint, limit, begun=False)
    return {
        "workers": len(workers),
        "model": model,
        "calls_per_minute": limit,
        "calls_left": calls_left,
        "limited_by": cause,
        "endpoint": endpoint,
        "paused_seconds": lease.provider_paused,
    }


def _next_fold(lease: folds.Lease, pool: Record, settings: Settings) -> Program[Record]:
    policy = stored_policy(lease.definition)
    quota = policy.max_calls_per_fold
    if pool["model"] == LOCAL_MODEL:
        policy = policy.with_local_summarizer()
    elif pool["paused_seconds"]:
        quota = 0
    elif pool["calls_left"] is not None:
        quota = min(quota, pool["calls_left"])
    fold: Record = {
        "due": lease.unfolded.is_due(policy),
        "requested": lease.unfolded.requested,
        "parked": lease.parked,
        "turns": lease.unfolded.turns,
        "threshold": policy.threshold,
        "tokens": lease.unfolded.tokens,
        "token_threshold": policy.token_threshold,
        "quiet_seconds": policy.quiet_seconds,
        "quiet_tokens": policy.quiet_tokens,
        "quiet_in_seconds": lease.unfolded.quiet_in(policy),
        "range": None,
        "decision": None,
    }
    if fold["quiet_in_seconds"] and not fold["due"]:
        # The next fold is the quiet one, which may cut deeper than `compact` would.
        lease = replace(lease, unfolded=lease.unfolded._replace(idle_seconds=policy.quiet_seconds))
    if planned := plan((yield from read_backlog(lease, policy, settings.model_window))):
        view, goal = planned
        decision = engine.explain(
            view, goal, engine.StepResources(quota=quota, step_seconds=settings.step_seconds)
        )
        first = goal.source[0][0].seq if goal.source else lease.summary.start_after + 1
        fold |= {"range": [first, goal.cut], "decision": asdict(decision)}
    return fold


def _read(id: str, max_tokens: int | None, settings: Settings) -> Program[Record | None]:
    found = yield from read_view(id, count := counter(settings))
    if found is None or (budget := found.policy.max_tokens if max_tokens is None else max_tokens) is None:
        return None
    policy = found.policy
    resources = engine.StepResources(count=count, step_seconds=settings.step_seconds)
    view = Draft(found.view, policy, budget, count).view
    read: Record = {"budget": budget, "tokens": view.tokens, "decision": None, "result": None, "error": None}
    if view.tokens > budget:
        read["decision"] = asdict(engine.explain(view, Fit(policy, budget), resources))
    try:
        # A read calls no model and stores nothing, so its real result can be given.
        context = assemble(found.view, policy, budget, resources)
    except BudgetExceeded as error:
        return read | {"error": str(error)}
    report = context.report
    turns = {name: len(getattr(report, name)) for name in ("cleared", "shortened", "left_out")}
    return read | {"result": {"tokens": context.tokens, "steps": list(report.steps), **turns}}


def _print(explained: Record) -> None:
    out = console()
    pool, fold, read = explained["pool"], explained["fold"], explained["read"]
    name = label(explained["tenant"], explained["conversation"])
    out.print(f"{name} follows the policy {inert(explained['policy'])}")

    waiting = "the quiet fold" if fold["quiet_in_seconds"] else "compact()"
    state = (
        "parked" if fold["parked"] else "due" if fold["due"] else f"not due; this is what {waiting} would do"
    )
    out.print(heading("Next fold", state))
    lines = [
        (
            "unfolded",
            f"{counted(fold['turns'], 'turn')} (threshold {fold['threshold']:,}), "
            f"{counted(fold['tokens'], 'token')} (threshold {fold['token_threshold']:,})",
        ),
        *([("quiet", _describe_quiet(fold))] if fold["quiet_seconds"] else []),
        (
            "range",
            "turns {:,} to {:,}".format(*fold["range"]) if fold["range"] else "none: every turn is kept",
        ),
        ("pool", _describe_pool(pool)),
    ]
    _print_decision(lines, fold["decision"])
    if read is None:
        return

    out.print(heading("Read", f"{read['tokens']:,} tokens into a budget of {read['budget']:,}"))
    outcome = f"BudgetExceeded: {read['error']}"
    if result := read["result"]:
        changes = [
            f"{counted(result[name], 'turn')} {name.replace('_', ' ')}"
            for name in ("cleared", "shortened", "left_out")
            if result[name]
        ]
        how = f"after {', '.join(result['steps'])}" if result["steps"] else "with no step needed"
        outcome = "; ".join([f"{result['tokens']:,} tokens {how}", *changes])
    _print_decision([("result", outcome)], read["decision"])


def _describe_quiet(fold: Record) -> str:
    rule = f"past {fold['quiet_tokens']:,} tokens, after {duration(fold['quiet_seconds'])} with no append"
    if (left := fold["quiet_in_seconds"]) is None:
        state = "too small" if fold["tokens"] <= fold["quiet_tokens"] else "none before the next append"
    else:
        state = f"due in {duration(left)}" if left else "due now"
    return f"{state} (folds {rule})"


def _describe_pool(pool: Record) -> str:
    calls = "no limit on calls"
    if pool["paused_seconds"]:
        calls = f"paused for {duration(pool['paused_seconds'])}"
    elif pool["limited_by"] not in (None, "endpoint"):
        calls = f"{counted(pool['calls_left'], 'call')} left under the tenant's {pool['limited_by']}"
    elif pool["calls_left"] is not None:
        calls = f"{pool['calls_left']:,} of {counted(pool['calls_per_minute'], 'call')} left this minute"
    workers = counted(pool["workers"], "worker") if pool["workers"] else "no worker; by the settings here"
    place = "" if pool["endpoint"] == DEFAULT_ENDPOINT else f" at the endpoint {pool['endpoint']}"
    return f"{workers}, model {pool['model']}{place}, {calls}"


def _print_decision(lines: list[tuple[str, str]], decision: Record | None) -> None:
    out, about = console(), table("", "", header=False)
    if decision:
        reserve = f", {decision['reserve']} of them reserved" if decision["reserve"] else ""
        lines += [
            (
                "selection",
                f"{decision['mode']}, with a quota of {counted(decision['quota'], 'call')}{reserve}",
            ),
            ("choice", ", then ".join(decision["chosen"]) or "nothing"),
            *([("why", decision["note"])] if decision["note"] else []),
        ]
    for name, text in lines:
        about.add_row(name, inert(text), style="bold" if name == "choice" else None)
    out.print(about)
    if not (decision and decision["candidates"]):
        return
    rows = table("step", "kind", ">calls", ">loss ratio", "meets target", "")
    for each in decision["candidates"]:
        chosen = each["id"] in decision["chosen"]
        rows.add_row(
            inert(each["id"]),
            each["kind"],
            str(each["max_calls"]),
            "" if each["loss_ratio"] is None else f"{each['loss_ratio']:.2f}",
            {None: "", True: "yes", False: "no"}[each["meets_target"]],
            "chosen" if chosen else f"excluded: {each['excluded']}" if each["excluded"] else "",
            style="green" if chosen else "yellow" if each["excluded"] else None,
        )
    out.print("", rows)
