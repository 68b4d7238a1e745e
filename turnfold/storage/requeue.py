"""Rebuilds and retries. They only mark conversations as due: the sweep admits them a few at a time."""

from collections.abc import Sequence

from turnfold.storage.batches import BATCH_CONVERSATIONS
from turnfold.storage.statement import Program, Statement

_REBUILD = "SELECT id, turnfold.rebuild(id) FROM ({rows}) c"
_RETRY = """
WITH c AS ({rows}), retried AS (
    UPDATE turnfold.conversations SET
        retry_at = NULL, strikes = 0, parked = false, sweep_at = coalesce(lease_until, clock_timestamp())
    WHERE id IN (SELECT id FROM c) AND failed_at IS NOT NULL RETURNING id
)
SELECT id, id IN (SELECT id FROM retried) FROM c
"""
_ROWS = """
SELECT id FROM turnfold.conversations WHERE id = ANY (%(ids)s) ORDER BY array_position(%(ids)s, id) FOR UPDATE
"""


def missing(ids: Sequence[str]) -> Program[list[str]]:
    rows = yield Statement("SELECT id FROM turnfold.conversations WHERE id = ANY (%s)", (list(ids),))
    found = {row[0] for row in rows}
    return [id for id in ids if id not in found]


def summarized() -> Program[list[str]]:
    """The most recently used come first: a conversation's own folds wait until its rebuild is done."""
    sql = (
        "SELECT array_agg(id ORDER BY updated_at DESC) FROM turnfold.conversations WHERE summary IS NOT NULL"
    )
    [(ids,)] = yield Statement(sql, patient=True)
    return ids or []


def failing() -> Program[list[str]]:
    rows = yield Statement(
        "SELECT id FROM turnfold.conversations WHERE sweep_at IS NOT NULL AND failed_at IS NOT NULL "
        "ORDER BY due_at",
        patient=True,
    )
    return [row[0] for row in rows]


def rebuild(ids: Sequence[str]) -> Program[set[str]]:
    """Returns those that had a summary."""
    return _change(_REBUILD, ids)


def retry(ids: Sequence[str]) -> Program[set[str]]:
    """Returns those that were parked or backing off."""
    return _change(_RETRY, ids)


def _change(sql: str, ids: Sequence[str]) -> Program[set[str]]:
    changed: set[str] = set()
    for start in range(0, len(ids), BATCH_CONVERSATIONS):
        batch = list(ids[start : start + BATCH_CONVERSATIONS])
        done: dict[str, bool] = dict(
            (yield Statement(sql.format(rows=f"{_ROWS} SKIP LOCKED"), {"ids": batch}))
        )
        # A busy row is waited for alone, so that appends to the others never queue behind that wait.
        for id in batch:
            if id not in done:
                done.update((yield Statement(sql.format(rows=_ROWS), {"ids": [id]})))
        changed.update(id for id, was_changed in done.items() if was_changed)
    return changed


def end_setup_pause() -> Program[None]:
    """A pause that the provider itself asked for stands."""
    yield Statement(
        "UPDATE turnfold.pool SET paused_until = NULL, probe_until = NULL WHERE error_kind = 'setup'"
    )


def folded_so_far(ids: list[str] | None) -> Program[tuple[int, int, int]]:
    """The conversations that have a summary, and the turns and tokens that their folds have taken."""
    [(conversations, turns, tokens)] = yield Statement(
        "SELECT count(*), sum(settled_seq), sum(settled_tokens) FROM turnfold.conversations "
        "WHERE summary IS NOT NULL AND (%(ids)s::text[] IS NULL OR id = ANY (%(ids)s))",
        {"ids": ids},
        patient=True,
    )
    return conversations, int(turns or 0), int(tokens or 0)
