"""The sweep's part in folding conversations that have gone quiet."""

from turnfold.storage.statement import Program, Statement

_PAGE = 200  # their rows stay locked until the statement ends, and an append may be waiting for one


def mark_due() -> Program[bool]:
    """Makes due a page of those that have been quiet for long enough. Returns whether there may be more."""
    rows = yield Statement("SELECT turnfold.mark_quiet(%s)", (_PAGE,))
    return bool(rows[0][0] == _PAGE)
