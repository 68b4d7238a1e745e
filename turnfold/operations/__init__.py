"""What the clients do, as programs. The sync and async clients differ only in how they run them."""

from turnfold.operations.core import Operations, deadline_after, pauses
from turnfold.storage.statement import Program, T

__all__ = ["Operations", "Program", "T", "deadline_after", "pauses"]
