"""What a conversation gives to its user's other conversations."""

from turnfold.storage.folds import Lease
from turnfold.storage.statement import Program


def refresh(lease: Lease) -> Program[None]:
    yield from ()
