"""Erases the conversations of a user or a tenant, a bounded batch in each statement."""

from collections.abc import Callable
from functools import partial

from turnfold.storage import api_keys, limits
from turnfold.storage.statement import Program, Statement
from turnfold.tenants import Tenant

BATCH_CONVERSATIONS = 100
BATCH_TURNS = 10_000  # a batch ends with the conversation that passes this

_OF_USER = "SELECT id FROM turnfold.conversations WHERE user_id = %s LIMIT %s::integer"
_FROM = "SELECT id FROM turnfold.conversations WHERE id >= %s {} ORDER BY id LIMIT %s::integer"
_UNHELD = "SELECT * FROM turnfold.erase_unheld(%s::text[], %s::text, %s::integer)"
_HELD = "SELECT turnfold.erase_conversation(turnfold.lock_briefly(%s), %s::text)"
_POLICIES = "DELETE FROM turnfold.policies WHERE turnfold.tenant_of(name) = %s RETURNING 1"
_QUOTAS = """
WITH waits AS (DELETE FROM turnfold.quota_waits WHERE tenant = %(tenant)s)
DELETE FROM turnfold.call_counts WHERE tenant = %(tenant)s
"""

OnErased = Callable[[str], None]


def erase_user(user: str, on_erased: OnErased) -> Program[int]:
    """A fork holds its source, so one that is being made shows in the list once the source is gone."""
    erased = 0
    while rows := (yield Statement(_OF_USER, (user, BATCH_CONVERSATIONS))):
        erased += yield from _erase([key for (key,) in rows], user, on_erased)
    return erased


def erase_tenant(tenant: Tenant, on_erased: OnErased) -> Program[int]:
    """The policies and limits go last: a conversation needs its policy, and must keep its endpoint."""
    erase_all = partial(_erase_conversations_of, tenant, on_erased)
    erased = yield from erase_all()
    if not tenant.is_default:  # its policies are the shared ones
        yield Statement(_POLICIES, (tenant.name,))
    yield from api_keys.remove_all(tenant)  # not sooner, so that a key can resume the erasure
    erased += yield from erase_all()  # any that began under a policy just before it went
    yield from limits.remove(tenant.name)
    yield Statement(_QUOTAS, {"tenant": tenant.name})
    return erased


def _erase_conversations_of(tenant: Tenant, on_erased: OnErased) -> Program[int]:
    """Goes round until it finds none, since a fork may get a key that it has passed."""
    erased, found = 0, True
    while found:
        found = False
        for first, end in tenant.key_ranges():
            while keys := (yield from _keys_from(first, end)):
                erased += yield from _erase(keys, None, on_erased)
                first, found = keys[-1] + "\x01", True  # the very next key, since none holds NUL
    return erased


def _keys_from(first: str, end: str | None) -> Program[list[str]]:
    ends = () if end is None else (end,)
    sql = _FROM.format("AND id < %s" * len(ends))
    return [key for (key,) in (yield Statement(sql, (first, *ends, BATCH_CONVERSATIONS)))]


def _erase(keys: list[str], user: str | None, on_erased: OnErased) -> Program[int]:
    erased = 0
    while keys:
        gone = {key for (key,) in (yield Statement(_UNHELD, (keys, user, BATCH_TURNS), patient=True))}
        if not gone:
            key, *keys = keys
            [(was_there,)] = yield Statement(_HELD, (key, user), patient=True)
            gone = {key} if was_there else set()
        for key in gone:
            on_erased(key)
        erased += len(gone)
        keys = [key for key in keys if key not in gone]
    return erased
