"""Deletes what no reader needs, a bounded number of rows at a time."""

from datetime import datetime
from typing import Any

from turnfold.storage.batches import Batch, within
from turnfold.storage.statement import Program, Statement

BATCH_ROWS = 2000

_IDLE = (
    f"SELECT id, last_seq FROM turnfold.conversations WHERE {within('id')} AND updated_at < %(idle_before)s"
)
_KEPT = f"""
SELECT id, edits, generation, draft_generation FROM turnfold.conversations
WHERE {within("id")} AND updated_at >= coalesce(%(idle_before)s, '-infinity'::timestamptz)
"""
_PAST = "generation NOT IN (c.generation, coalesce(c.draft_generation, c.generation))"
# Oldest first, so that what is left of a chain is always unbroken.
_SUMMARIES = f"""
SELECT c.id, c.edits, s.number FROM ({_KEPT}) c, LATERAL (
    SELECT number, generation, row_number() OVER (PARTITION BY generation ORDER BY number DESC) AS age
    FROM turnfold.summaries WHERE conversation_id = c.id
) s WHERE s.age > %(keep)s OR s.{_PAST} ORDER BY c.id, s.number
"""
_FACTS = f"""
SELECT c.id, c.edits, f.generation, f.seq, f.digest FROM ({_KEPT}) c
JOIN turnfold.facts f ON f.conversation_id = c.id AND f.{_PAST}
WHERE c.generation > 0 OR c.draft_generation > 1
"""
# A rewind moves a conversation back to an older summary. The lock keeps one out until this commits, and
# `edits`, which is read again once the row is locked, shows whether one came since the rows were chosen.
_DELETE = """
WITH chosen AS ({chosen} LIMIT %(rows)s), locked AS (
    SELECT id, edits FROM turnfold.conversations WHERE id IN (SELECT id FROM chosen) FOR SHARE SKIP LOCKED
), deleted AS (
    DELETE FROM turnfold.{table} t USING chosen JOIN locked USING (id, edits)
    WHERE t.conversation_id = chosen.id AND {key} RETURNING 1
)
SELECT (SELECT count(*) FROM chosen), (SELECT count(*) FROM deleted)
"""


def cutoff(days: int) -> Program[datetime]:
    rows = yield Statement("SELECT now() - make_interval(days => %s)", (days,))
    moment: datetime = rows[0][0]
    return moment


def idle_conversations(batch: Batch, idle_before: datetime, *, dry_run: bool) -> Program[tuple[int, int]]:
    """Returns the numbers of conversations and turns. One that is being written to is not idle."""
    sql = f"SELECT count(*), coalesce(sum(last_seq), 0) FROM ({_IDLE}) c"
    if not dry_run:
        sql = (
            f"WITH c AS ({_IDLE} FOR UPDATE SKIP LOCKED) SELECT count(*), coalesce(sum(last_seq), 0) FROM c "
            "WHERE turnfold.delete_conversation(id, %(idle_before)s)"
        )
    [(conversations, turns)] = yield Statement(
        sql, {**batch._asdict(), "idle_before": idle_before}, patient=True
    )
    return conversations, turns


def superseded(
    batch: Batch, keep: int, idle_before: datetime | None, *, dry_run: bool
) -> Program[tuple[int, int]]:
    """Returns the numbers of summaries and facts. The `keep` newest of each chain in use stay."""
    params = {**batch._asdict(), "keep": max(keep, 1), "idle_before": idle_before, "rows": BATCH_ROWS}
    summaries = yield from _delete("summaries", _SUMMARIES, "t.number = chosen.number", params, dry_run)
    key = "(t.generation, t.seq, t.digest) = (chosen.generation, chosen.seq, chosen.digest)"
    return summaries, (yield from _delete("facts", _FACTS, key, params, dry_run))


def _delete(table: str, chosen: str, key: str, params: dict[str, Any], dry_run: bool) -> Program[int]:
    if dry_run:
        rows = yield Statement(f"SELECT count(*) FROM ({chosen}) chosen", params, patient=True)
        return int(rows[0][0])
    total = 0
    while True:
        [(found, deleted)] = yield Statement(
            _DELETE.format(chosen=chosen, table=table, key=key), params, patient=True
        )
        total += int(deleted)
        # What is busy now is left for the next run.
        if found < BATCH_ROWS or not deleted:
            return total
