"""What a tenant's folds may use, and what they have cost."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import groupby

from turnfold.errors import InvalidMessage
from turnfold.operations.core import Operations
from turnfold.storage import limits as stored_limits
from turnfold.storage import usage as stored_usage
from turnfold.storage.limits import Limits as Limits
from turnfold.storage.statement import Program
from turnfold.tenants import Tenant


@dataclass(frozen=True, slots=True)
class Usage:
    day: date
    model: str
    calls: int
    prompt_tokens: int
    completion_tokens: int


def usage(operations: Operations, since: date | None) -> Program[list[Usage]]:
    entries = yield from stored_usage.read(operations.tenant.name, _first_day(since))
    found = []
    for (day, model), same in groupby(entries, lambda entry: (entry.day, entry.model)):
        assert day is not None
        counts = [(entry.calls, entry.prompt_tokens, entry.completion_tokens) for entry in same]
        found.append(Usage(day, model, *map(sum, zip(*counts, strict=True))))
    return found


def limits(operations: Operations) -> Program[Limits]:
    return stored_limits.read(operations.tenant.name)


def set_limits(operations: Operations, tenant: str, limits: object) -> Program[None]:
    if operations.is_confined:
        raise InvalidMessage("this client is confined to a tenant; call set_limits on the one that made it.")
    if not isinstance(limits, Limits):
        raise InvalidMessage(f"limits is of type {type(limits).__name__}; pass a Limits.")
    return stored_limits.store(Tenant(tenant).name, limits)


def _first_day(since: object) -> date | None:
    if isinstance(since, datetime):
        return (since.astimezone(UTC) if since.tzinfo else since).date()
    if since is None or isinstance(since, date):
        return since
    raise InvalidMessage(f"since is of type {type(since).__name__}; pass a datetime.date.")
