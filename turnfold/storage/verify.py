"""The invariants of what is stored.

One statement checks a batch, and so sees one snapshot: writers cause no false alarm, and wait for nothing.
Each check is a query for the rows that break it, and gives a conversation and a sentence.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import psycopg

from turnfold.settings import Settings
from turnfold.storage.batches import Batch, within
from turnfold.storage.connecting import connect_options, translate

_PATIENCE = 40  # times the usual deadline: one conversation may have millions of turns
_OWNED_TABLES = ("turns", "summaries", "facts", "index_outlines", "index_batches", "index_postings")

_SOURCES = f"""
WITH c AS (
    SELECT *, turnfold.indexed_through(id) AS indexed FROM turnfold.conversations WHERE {within("id")}
), t AS (
    SELECT conversation_id AS id, seq, role, pinned, redacted, tokens, running_tokens,
        lag(seq, 1, 0) OVER w AS previous, running_tokens - lag(running_tokens, 1, 0::bigint) OVER w AS added
    FROM turnfold.turns WHERE {within("conversation_id")}
    WINDOW w AS (PARTITION BY conversation_id ORDER BY seq)
), counted AS (
    SELECT id, max(seq) AS last_seq, max(seq) FILTER (WHERE role = 'user') AS last_user_seq,
        coalesce(min(seq) FILTER (WHERE role <> 'system') - 1, max(seq)) AS leading_turns
    FROM t GROUP BY id
), s AS (
    SELECT conversation_id AS id, number, generation, parent, first_seq, last_seq, through, start_after,
        reach, resume_seq, held, settled_seq, settled_tokens, text IS NOT NULL AS has_text,
        lag(number) OVER w AS previous, lead(number) OVER w IS NULL AS newest,
        lag(through, 1, 0) OVER w AS was_through, lag(start_after, 1, 0) OVER w AS was_start_after,
        lag(reach, 1, 0) OVER w AS was_reach
    FROM turnfold.summaries WHERE {within("conversation_id")}
    WINDOW w AS (PARTITION BY conversation_id, generation ORDER BY number)
), heads AS (
    SELECT * FROM s WHERE newest
), f AS (
    SELECT conversation_id AS id, generation, seq, summary, replaced_by, replaced_in
    FROM turnfold.facts WHERE {within("conversation_id")}
)
"""

_TURNS = (
    """SELECT id, concat('turn ', previous + 1, ' is missing; the next is ', seq) FROM t
    WHERE seq <> previous + 1""",
    """SELECT id, concat('the turns end at ', coalesce(n.last_seq, 0), ', but last_seq is ', c.last_seq)
    FROM c LEFT JOIN counted n USING (id) WHERE c.last_seq <> coalesce(n.last_seq, 0)""",
)
_COUNTERS = (
    *(
        f"""SELECT id, concat('{name} is ', c.{name}, ', but the turns give ', coalesce(n.{name}, 0))
        FROM c LEFT JOIN counted n USING (id) WHERE c.{name} <> coalesce(n.{name}, 0)"""
        for name in ("last_user_seq", "leading_turns")
    ),
    """SELECT id, concat('running_tokens is ', running_tokens, ', but the last turn gives ', expected)
    FROM c, turnfold.running_tokens(id, last_seq) expected WHERE running_tokens <> expected""",
    # A redacted turn still counts as it was first written.
    """SELECT id, concat('turn ', seq, ' adds ', added, ' to running_tokens, but has ', tokens, ' tokens')
    FROM t WHERE seq = previous + 1
        AND NOT CASE WHEN pinned THEN added = 0 WHEN redacted THEN added >= 0 ELSE added = tokens END""",
    """SELECT id, concat('summary ', number, ' is past last_summary, which is ', last_summary)
    FROM c JOIN heads USING (id) WHERE number > last_summary""",
    # The marks are those of the summary, or later ones if the policy chose to leave some turns alone.
    """SELECT c.id, concat('the thresholds count from turn ', c.settled_seq, ' and token ', c.settled_tokens,
        ', which fits neither the summary nor the turns')
    FROM c LEFT JOIN s ON s.id = c.id AND s.number = c.summary
    WHERE c.settled_seq NOT BETWEEN coalesce(s.settled_seq, 0) AND c.last_seq OR c.settled_tokens <> CASE
        WHEN c.settled_seq = coalesce(s.settled_seq, 0) THEN coalesce(s.settled_tokens, 0)
        ELSE turnfold.running_tokens(c.id, c.settled_seq) END""",
)
_CHAIN = (
    *(
        f"""SELECT c.id, concat('{head} is ', coalesce(c.{head}::text, 'unset'),
            ', but the newest of its generation is ', coalesce(h.number::text, 'none'))
        FROM c LEFT JOIN heads h ON h.id = c.id AND h.generation = c.{generation}
        WHERE c.{head} IS DISTINCT FROM h.number"""
        for head, generation in (("summary", "generation"), ("draft_summary", "draft_generation"))
    ),
    """SELECT id, concat('summary ', number, ' is of generation ', h.generation, ', which has not begun')
    FROM c JOIN heads h USING (id) WHERE h.generation > greatest(c.generation, c.draft_generation)""",
    """SELECT id, 'draft_generation is not newer than generation' FROM c
    WHERE draft_generation <= generation""",
    """SELECT id, concat('summary ', number, ' follows ', previous,
        ', but its parent is ', coalesce(parent::text, 'unset'))
    FROM s WHERE previous IS NOT NULL AND parent IS DISTINCT FROM previous""",
    # The oldest that is left may have a pruned parent, but not one in another chain.
    """SELECT id, concat('summary ', number, ' has the parent ', parent, ', which is not of its chain')
    FROM s WHERE previous IS NULL AND (parent >= number OR EXISTS (
        SELECT FROM turnfold.summaries p WHERE p.conversation_id = s.id AND p.number = s.parent
    ))""",
)
_COVERAGE = (
    """SELECT id, concat('summary ', number, ' took turns ', first_seq, ' to ', last_seq,
        ' and covers up to ', through, ', but its parent covers up to ', was_through)
    FROM s WHERE parent IS NOT DISTINCT FROM previous AND (
        through < was_through OR start_after < was_start_after OR reach < was_reach
        OR first_seq NOT IN (was_through + 1, was_start_after + 1)
        OR (through > was_through AND (first_seq <> was_through + 1 OR last_seq < through))
    )""",
    """SELECT id, concat('summary ', number, ' has marks out of order: through ', through,
        ', start_after ', start_after, ', reach ', reach, ', resume_seq ' || resume_seq,
        ', last turn ', c.last_seq)
    FROM s JOIN c USING (id)
    WHERE through < 0 OR through > start_after OR start_after > reach OR reach > c.last_seq
        OR resume_seq <= through""",
    """SELECT id, concat('summary ', number, ' covers turns but has no text') FROM s
    WHERE through > 0 AND NOT has_text""",
    """SELECT id, concat('summary ', number, ' does not hold the pinned turn ', seq)
    FROM heads JOIN t USING (id) WHERE pinned AND seq <= start_after AND seq <> ALL (held)""",
)
_FACTS = (
    """SELECT id, concat('a fact of turn ', seq, ' refers to a turn past the last, which is ', last_seq)
    FROM f JOIN c USING (id) WHERE greatest(seq, replaced_by) > last_seq""",
    """SELECT id, concat('a fact of turn ', seq, ' comes from a summary that its chain does not have')
    FROM f JOIN c USING (id) WHERE f.generation > greatest(c.generation, draft_generation)
        OR greatest(f.summary, replaced_in) > CASE f.generation
            WHEN c.generation THEN coalesce(c.summary, 0)
            WHEN draft_generation THEN coalesce(draft_summary, 0) END""",
    """SELECT id, concat('a fact is left of the redacted turn ', seq) FROM f JOIN t USING (id, seq)
    WHERE redacted""",
)
_INDEX = (
    """SELECT id, concat('the index ends at turn ', indexed, ', past the last, which is ', last_seq)
    FROM c WHERE indexed > last_seq""",
    """SELECT c.id, concat('the index ends at turn ', indexed, ', but the turns up to ', start_after,
        ' are folded')
    FROM c JOIN s ON s.id = c.id AND s.number = c.summary WHERE indexed < start_after""",
    """SELECT id, concat('the index ends at turn ', indexed, ', but lacks some before it') FROM c
    WHERE indexed * 6::bigint <> (
        SELECT sum(length(records)) FROM turnfold.index_outlines WHERE conversation_id = id
    )""",
    *(
        f"""SELECT id, concat('{table} holds terms past the end of the index, turn ', indexed) FROM c
        WHERE (
            SELECT bool_or(substr({column}, length({column}) - 3) >= int4send((indexed + 1) * 4))
            FROM turnfold.{table} WHERE conversation_id = id
        )"""
        for table, column in (("index_batches", "entries"), ("index_postings", "postings"))
    ),
)
_SCHEDULE = (
    """SELECT id, 'a fold is wanted, running or parked, but the sweep would never find it' FROM c
    WHERE num_nonnulls(due_at, sweep_at) < 2
        AND (parked OR num_nonnulls(due_at, sweep_at, lease, requested_seq, draft_generation) > 0)""",
    """SELECT id, 'its lease has no end' FROM c WHERE lease IS NOT NULL AND lease_until IS NULL""",
    """SELECT id, 'its policy is not stored' FROM c
    WHERE policy NOT IN (SELECT name FROM turnfold.policies)""",
)
_ORPHANS = tuple(
    f"""SELECT conversation_id, '{table} has rows for it, but there is no such conversation'
    FROM turnfold.{table}
    WHERE {within("conversation_id")} AND conversation_id NOT IN (SELECT id FROM c)"""
    for table in _OWNED_TABLES
)
_CHECKS = {
    "turns": _TURNS,
    "counters": _COUNTERS,
    "chain": _CHAIN,
    "coverage": _COVERAGE,
    "facts": _FACTS,
    "index": _INDEX,
    "schedule": _SCHEDULE,
    "orphans": _ORPHANS,
}
# One line for each rule and conversation, however many rows break it.
_FAULTS = " UNION ALL ".join(
    f"SELECT id, '{check}', min(detail), count(*) FROM ({query}) q (id, detail) GROUP BY id"
    for check, queries in _CHECKS.items()
    for query in queries
)
_VERIFY = f"""{_SOURCES}
SELECT (SELECT count(*) FROM c), (SELECT count(*) FROM t), (SELECT count(*) FROM s),
    (SELECT json_agg(json_build_array(id, kind, detail, times) ORDER BY id, kind)
    FROM ({_FAULTS}) faults (id, kind, detail, times))
"""


class Fault(NamedTuple):
    conversation: str
    check: str
    detail: str
    rows: int


class Verified(NamedTuple):
    batch: Batch
    conversations: int
    turns: int
    summaries: int
    faults: list[Fault]


def verify(settings: Settings, batches: Iterable[Batch]) -> Iterator[Verified]:
    try:
        with psycopg.connect(
            **connect_options(settings), autocommit=True, prepare_threshold=None
        ) as connection:
            for batch in batches:
                yield verify_batch(connection, batch, settings.statement_seconds * _PATIENCE)
    except psycopg.Error as error:
        raise translate(error) from None


def verify_batch(connection: psycopg.Connection[Any], batch: Batch, seconds: float) -> Verified:
    with connection.transaction():
        # A database that was just restored has no statistics, and nested loops then take quadratic time.
        connection.execute(
            "SET LOCAL enable_nestloop = off; SET LOCAL jit = off; "
            f"SET LOCAL statement_timeout = {min(round(seconds * 1000), 2**31 - 1)}"
        )
        [(conversations, turns, summaries, faults)] = connection.execute(_VERIFY, batch._asdict()).fetchall()
    return Verified(batch, conversations, turns, summaries, [Fault(*fault) for fault in faults or ()])
