"""Access to all that is held about a user, and erasure of a user or a tenant."""

from typing import Any

from turnfold.errors import InvalidMessage
from turnfold.operations.core import Operations
from turnfold.storage import erasure, exported
from turnfold.storage.statement import Program


def export_user(operations: Operations, user: str) -> Program[dict[str, Any]]:
    return exported.read_user(operations.key(user, "user"))


def delete_user(operations: Operations, user: str) -> Program[int]:
    return erasure.erase_user(operations.key(user, "user"), operations.drop_cached)


def delete_tenant(operations: Operations) -> Program[int]:
    if not operations.is_confined:
        raise InvalidMessage(
            "this client is not confined to a tenant; call tenant(name).delete_tenant(), with "
            '"default" for the conversations that have no other tenant. Nothing was deleted.'
        )
    return erasure.erase_tenant(operations.tenant, operations.drop_cached)
