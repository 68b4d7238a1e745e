"""What `turnfold doctor` checks of each endpoint."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec

from turnfold.cli.doctor_finding import Finding
from turnfold.cli.operating import duration
from turnfold.errors import InvalidSettings, ModelError
from turnfold.settings import Settings
from turnfold.storage.status import Record
from turnfold.summarizers.declared import PREFIX, Declared, declared_endpoints

_CALL_SECONDS = 30
_CALL_TRIES = 6  # an endpoint may refuse one parameter after another


def check_models(settings: Settings, activity: Record | None, call: bool) -> Iterator[Finding]:
    try:
        default, *named = declared_endpoints(settings)
    except InvalidSettings as error:
        yield Finding("endpoint", "fail", str(error))
        return
    finding = _check(default, call)
    # A web backend needs neither a key nor the SDK.
    absent = not (settings.openai_api_key or settings.openai_base_url) or find_spec("openai") is None
    if finding.result == "fail" and absent and activity and activity["workers"]:
        models = ", ".join(sorted({worker["model"] for worker in activity["workers"]}))
        finding = Finding("model", "skip", f"none is set up here; the workers use {models}")
    yield finding
    for each in named:
        finding = _check(each, call)
        yield Finding("endpoint", finding.result, f"{each.name}: {finding.detail}")
    for theirs in activity["endpoints"] if activity else []:
        if all(each.name != theirs["name"] for each in named):
            detail = f"{theirs['name']}: not set up here; the workers use {theirs['model']}"
            yield Finding("endpoint", "skip", detail)


def check_endpoint_names(asked: list[tuple[str, str, str | None]], activity: Record) -> Iterator[Finding]:
    """Every live worker must know every endpoint that a tenant or a policy names."""
    having = {each["name"]: each["workers"] for each in activity["endpoints"]}
    workers, reported = len(activity["workers"]), set()
    for name, tenant, policy in asked:
        if name not in reported and (lacking := workers - having.get(name, 0)):
            reported.add(name)
            who = f"tenant {tenant!r}" if policy is None else f"policy {policy!r} of tenant {tenant!r}"
            fix = f"Correct the name, or give them {PREFIX}{name.upper()}_MODEL, _URL and _KEY."
            yield Finding(
                "endpoint",
                "fail" if policy is None else "warn",  # a tenant's slip is no fault of the pool
                f"{who} names {name}, which is unknown to {lacking} of {workers} workers. {fix}",
            )


def _check(declared: Declared, call: bool) -> Finding:
    seconds = min(declared.settings.call_seconds, _CALL_SECONDS)
    try:
        endpoint = replace(declared, settings=replace(declared.settings, call_seconds=seconds)).connect()
    except InvalidSettings as error:
        return Finding("model", "fail", str(error))
    if endpoint is None:
        return Finding("model", "ok", "the local summarizer, which calls no model")
    with closing(endpoint):
        if not call:
            return Finding("model", "skip", f"{endpoint.name} was not called")
        for _ in range(_CALL_TRIES):
            started = time.monotonic()
            try:
                endpoint.complete([{"role": "user", "content": "Reply with the word OK."}], max_tokens=64)
                return Finding(
                    "model", "ok", f"{endpoint.name} answered in {duration(time.monotonic() - started)}"
                )
            except ModelError as error:
                failure = error
                if error.kind not in ("adapted", "cut_off"):
                    break
        # A model that runs into the cap has at least answered.
        answered = failure.kind in ("cut_off", "rate_limited")
        return Finding("model", "warn" if answered else "fail", declared.reword(str(failure)))
