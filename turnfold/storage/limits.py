"""The limits and the endpoint that the operator gave a tenant."""

from dataclasses import astuple, dataclass

from turnfold.errors import InvalidSettings
from turnfold.policy.endpoints import check_endpoint_name
from turnfold.storage.statement import Program, Statement

_COLUMNS = "slots, calls_per_minute, tokens_per_day, endpoint"
_STORE = f"""
INSERT INTO turnfold.tenant_limits (tenant, {_COLUMNS}) VALUES (%s, %s, %s, %s, %s)
ON CONFLICT (tenant) DO UPDATE SET slots = excluded.slots, calls_per_minute = excluded.calls_per_minute,
    tokens_per_day = excluded.tokens_per_day, endpoint = excluded.endpoint
"""
_LARGEST = {"slots": 2**31 - 1, "calls_per_minute": 2**31 - 1, "tokens_per_day": 2**63 - 1}


@dataclass(frozen=True, kw_only=True, slots=True)
class Limits:
    """None is no limit, and the default endpoint."""

    slots: int | None = None
    calls_per_minute: int | None = None
    tokens_per_day: int | None = None
    endpoint: str | None = None

    def __post_init__(self) -> None:
        for name, largest in _LARGEST.items():
            value = getattr(self, name)
            if value is not None and not (type(value) is int and 0 <= value <= largest):
                raise InvalidSettings(
                    f"{name} is {value!r}; expected a whole number from 0 to {largest:,}, or none."
                )
        if self.endpoint is not None:
            check_endpoint_name(self.endpoint, InvalidSettings)


def store(tenant: str, limits: Limits) -> Program[None]:
    if limits == Limits():
        yield from remove(tenant)
    else:
        yield Statement(_STORE, (tenant, *astuple(limits)))


def remove(tenant: str) -> Program[None]:
    yield Statement("DELETE FROM turnfold.tenant_limits WHERE tenant = %s", (tenant,))


def read(tenant: str) -> Program[Limits]:
    rows = yield Statement(f"SELECT {_COLUMNS} FROM turnfold.tenant_limits WHERE tenant = %s", (tenant,))
    return _limits(*rows[0]) if rows else Limits()


def read_all() -> Program[dict[str, Limits]]:
    rows = yield Statement(f"SELECT tenant, {_COLUMNS} FROM turnfold.tenant_limits ORDER BY tenant")
    return {tenant: _limits(*values) for tenant, *values in rows}


def _limits(slots: int | None, calls: int | None, tokens: int | None, endpoint: str | None) -> Limits:
    return Limits(slots=slots, calls_per_minute=calls, tokens_per_day=tokens, endpoint=endpoint)
