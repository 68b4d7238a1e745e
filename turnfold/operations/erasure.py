"""Access to all that is held about a user, and erasure of a user or a tenant."""

from typing import Any

from turnfold.operations.core import Operations
from turnfold.storage.statement import Program


def export_user(operations: Operations, user: str) -> Program[dict[str, Any]]:
    raise NotImplementedError


def delete_user(operations: Operations, user: str) -> Program[int]:
    raise NotImplementedError


def delete_tenant(operations: Operations) -> Program[int]:
    raise NotImplementedError
