"""Keys for the HTTP API. Only a hash of each is stored."""

import hashlib
import re
import secrets
from datetime import datetime
from typing import NamedTuple

from turnfold.errors import InvalidMessage
from turnfold.storage.statement import Program, Statement
from turnfold.tenants import Tenant

MAX_LABEL_LENGTH = 200
_FORM = re.compile(r"(tf_[0-9a-f]{12})_[0-9a-f]{48}")
_COLUMNS = "id, tenant, label, read_only, operator, created_at, revoked_at"
_CREATE = """
INSERT INTO turnfold.api_keys (hash, id, tenant, label, read_only, operator) VALUES (%s, %s, %s, %s, %s, %s)
"""
_FIND = f"SELECT {_COLUMNS} FROM turnfold.api_keys WHERE hash = %s AND revoked_at IS NULL"
_LIST = f"""
SELECT {_COLUMNS} FROM turnfold.api_keys WHERE tenant = coalesce(%s, tenant) ORDER BY tenant, created_at, id
"""
_REVOKE = f"""
UPDATE turnfold.api_keys SET revoked_at = coalesce(revoked_at, now()) WHERE id = %s RETURNING {_COLUMNS}
"""


class ApiKey(NamedTuple):
    id: str  # how the key begins; no secret
    tenant: str
    label: str | None
    read_only: bool
    operator: bool
    created_at: datetime
    revoked_at: datetime | None


def id_in(secret: str) -> str | None:
    """None for a text that does not have the form of a key."""
    found = _FORM.fullmatch(secret)
    return found[1] if found else None


def hash_of(secret: str) -> bytes:
    """A key holds 192 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).digest()


def create(
    tenant: Tenant, *, label: str | None = None, read_only: bool = False, operator: bool = False
) -> Program[str]:
    """Returns the key, which cannot be read again."""
    if label is not None and not (label.isprintable() and len(label) <= MAX_LABEL_LENGTH):
        raise InvalidMessage(
            f"the label must be at most {MAX_LABEL_LENGTH} printable characters. No key was made."
        )
    id = f"tf_{secrets.token_hex(6)}"
    secret = f"{id}_{secrets.token_hex(24)}"
    yield Statement(_CREATE, (hash_of(secret), id, tenant.name, label, read_only, operator))
    return secret


def find(hash: bytes) -> Program[ApiKey | None]:
    """None for a key that is unknown or revoked."""
    rows = yield Statement(_FIND, (hash,))
    return ApiKey(*rows[0]) if rows else None


def read_all(tenant: Tenant | None = None) -> Program[list[ApiKey]]:
    return [ApiKey(*row) for row in (yield Statement(_LIST, (tenant and tenant.name,)))]


def revoke(id: str) -> Program[ApiKey | None]:
    rows = yield Statement(_REVOKE, (id,))
    return ApiKey(*rows[0]) if rows else None


def remove_all(tenant: Tenant) -> Program[None]:
    yield Statement("DELETE FROM turnfold.api_keys WHERE tenant = %s", (tenant.name,))
