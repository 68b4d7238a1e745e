"""Finds a conversation by the digests of a history, and stores turns together with theirs.

Digests are 16 bytes, and are kept as uuids, which have no header.
"""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from turnfold.formats import Message
from turnfold.messages.checks import NewTurn
from turnfold.policy.definition import Policy, stored_policy
from turnfold.storage.statement import Program, Rows, Statement
from turnfold.storage.turns import columns_of

_TURN_ID = "turnfold.turn_id(t.id, t.conversation_id, t.seq, t.created_at)"

# `found` gives the conversation, and the turn that must be its last. The digests begin with that turn's.
# A function takes the collation of its arguments, and under that of an id it would find no index on policies.
_STORE = """
WITH found (id, seq) AS MATERIALIZED ({found}), stored AS MATERIALIZED (
    SELECT found.id, found.seq, w.last_seq, w.wake FROM found, turnfold.write_turns(
        found.id COLLATE "default", %s::json, %s::text[], %s::integer[], %s::boolean[], NULL, NULL, %s,
        after_seq => found.seq, erased => %s::boolean[], request => %s::json, briefly => true,
        user_key => %s, ids => %s::uuid[]
    ) w
), noted AS (
    INSERT INTO turnfold.turn_digests AS d (conversation_id, seq, is_last, written_at, message, history, pair)
    SELECT id, seq + n - 1, seq + n - 1 = last_seq, now(), message, history, pair
    FROM stored, unnest(%s::uuid[], %s::uuid[], %s::uuid[]) WITH ORDINALITY g (message, history, pair, n)
    WHERE history IS NOT NULL
    ON CONFLICT (conversation_id, seq) DO UPDATE SET
        is_last = excluded.is_last,
        history = CASE WHEN excluded.is_last THEN excluded.history ELSE d.history END
)
SELECT id, last_seq, wake, (
    SELECT turnfold.policy_text(p) FROM turnfold.policies p WHERE p.name = turnfold.policy_key(
        stored.id COLLATE "default",
        coalesce(%s, (SELECT c.policy FROM turnfold.conversations c WHERE c.id = stored.id), 'default')
    )
) FROM stored
"""
_STORE_AFTER_TURN = _STORE.format(
    found=f"""
    SELECT id, seq FROM (SELECT %s::text COLLATE "C", %s::integer) wanted (id, seq) WHERE seq = 0 OR EXISTS (
        SELECT FROM turnfold.turns t
        WHERE t.conversation_id = wanted.id AND t.seq = wanted.seq AND {_TURN_ID} = %s::uuid
    )"""
)
_STORE_AFTER_HISTORY = _STORE.format(
    found="""
    SELECT conversation_id, seq FROM turnfold.turn_digests WHERE history = %s::uuid AND is_last
        AND NOT EXISTS (SELECT FROM turnfold.turn_digests WHERE history = %s::uuid AND is_last)
    ORDER BY written_at DESC LIMIT 1"""
)
# OFFSET and LIMIT keep each lookup on its index, whatever the planner expects of the others.
_LONGEST = f"""
WITH longest AS (
    SELECT given.* FROM unnest(%s::uuid[]) WITH ORDINALITY given (history, n),
        LATERAL (SELECT FROM turnfold.turn_digests d WHERE d.history = given.history LIMIT 1) known
    ORDER BY n LIMIT 1
)
SELECT longest.n, d.conversation_id, d.seq, t.id, c.last_seq, c.redactions FROM longest,
    LATERAL (
        SELECT * FROM turnfold.turn_digests d WHERE d.history = longest.history
        ORDER BY is_last DESC, written_at DESC LIMIT %s
    ) d,
    LATERAL (
        SELECT last_seq, coalesce(redactions, 0) AS redactions FROM turnfold.conversations
        WHERE id = d.conversation_id LIMIT 1
    ) c,
    LATERAL (
        SELECT {_TURN_ID}::text AS id FROM turnfold.turns t
        WHERE t.conversation_id = d.conversation_id AND t.seq = d.seq LIMIT 1
    ) t
"""
_RUNS = f"""
SELECT c.id, c.last_seq, c.redactions, c.user_id, t.seq, t.id, t.role, t.redacted, t.digest, t.message
FROM ({{starts}}) s (id, seq), LATERAL (
    SELECT id, last_seq, coalesce(redactions, 0) AS redactions, user_id FROM turnfold.conversations
    WHERE id = s.id LIMIT 1
) c LEFT JOIN LATERAL (
    SELECT t.seq, {_TURN_ID}::text AS id, t.role, t.redacted, uuid_send(d.message) AS digest,
        CASE WHEN d.message IS NULL THEN t.message::text END AS message
    FROM turnfold.turns t LEFT JOIN LATERAL (
        SELECT message FROM turnfold.turn_digests
        WHERE conversation_id = t.conversation_id AND seq = t.seq LIMIT 1
    ) d ON true
    WHERE t.conversation_id = c.id AND t.seq >= s.seq ORDER BY t.seq LIMIT %(turns)s
) t ON true
"""
_RUNS_FROM_PAIR = _RUNS.format(
    starts="""
    SELECT conversation_id, seq - 1 FROM turnfold.turn_digests WHERE pair = %(pair)s::uuid
    ORDER BY written_at DESC LIMIT %(most)s"""
)
_RUNS_AT_ENDS = _RUNS.format(
    starts="""
    SELECT id, seq FROM turnfold.conversations, unnest(ARRAY[1, last_seq - %(turns)s + 1]) seq
    WHERE id = %(id)s AND seq >= 1 GROUP BY id, seq"""
)
_COPY = f"""
INSERT INTO turnfold.turn_digests (conversation_id, seq, is_last, written_at, message, history, pair)
SELECT copy.conversation_id, d.seq, false, now(), d.message, d.history, d.pair
FROM turnfold.turn_digests d
JOIN turnfold.turns t ON t.conversation_id = d.conversation_id AND t.seq = d.seq
JOIN turnfold.turns copy ON copy.conversation_id = %(branch)s AND copy.seq = d.seq AND copy.id = {_TURN_ID}
WHERE d.conversation_id = %(source)s
FOR KEY SHARE OF copy ON CONFLICT DO NOTHING
"""
_DETACH = """
UPDATE turnfold.conversations SET title = NULL, metadata = NULL, corrections = (
    SELECT json_agg(item ORDER BY n) FROM json_array_elements(corrections) WITH ORDINALITY i (item, n)
    WHERE %(keeps_facts)s OR item ->> 'kind' <> 'added'
) WHERE id = %(branch)s AND num_nonnulls(title, metadata, corrections) > 0
"""
_REDACTED = """
SELECT uuid_send(d.message) FROM turnfold.turns t
JOIN turnfold.turn_digests d ON d.conversation_id = t.conversation_id AND d.seq = t.seq
WHERE t.conversation_id = %s AND t.seq > %s AND t.redacted
"""


class Digests(NamedTuple):
    message: bytes
    history: bytes
    pair: bytes | None


class Position(NamedTuple):
    """Just after a turn. Its id tells it from one that has taken its number since."""

    conversation: str
    seq: int = 0
    turn_id: str | None = None


class Batch(NamedTuple):
    turns: Sequence[NewTurn]  # each with an id
    digests: Sequence[Digests | None]  # first those of the turn before, if the history has it
    redacted: Sequence[bool] = ()
    policy: str | None = None
    user: str | None = None
    request: str | None = None


class Stored(NamedTuple):
    conversation: str
    last_seq: int
    became_due: bool
    policy: Policy


class Match(NamedTuple):
    """A stored turn that is the last of the first `length` messages of a history."""

    length: int
    position: Position
    last_seq: int
    redactions: int


class StoredTurn(NamedTuple):
    seq: int
    id: str
    role: str
    redacted: bool
    digest: bytes | None
    message: Message | None  # only of a turn that has no digest


class Run(NamedTuple):
    """Turns of one conversation that follow each other."""

    conversation: str
    last_seq: int
    redactions: int
    user: str | None
    turns: list[StoredTurn]


def store_after(position: Position, batch: Batch) -> Program[Stored | None]:
    """None if that turn is gone. Raises ConversationChanged if it is not the last."""
    return _store(_STORE_AFTER_TURN, position, batch)


def store_after_history(known: bytes, whole: bytes, batch: Batch) -> Program[Stored | None]:
    """In the newest conversation that ends with `known`. None if there is none, or one ends with `whole`."""
    return _store(_STORE_AFTER_HISTORY, (known.hex(), whole.hex()), batch)


def longest_matches(histories: Sequence[bytes], most: int) -> Program[list[Match]]:
    """`histories` are the digests of a history's first message, its first two, and so on."""
    rows = yield Statement(_LONGEST, (_uuids(reversed(histories)), most))
    return [
        Match(len(histories) - n + 1, Position(key, seq, id), last_seq, redactions)
        for n, key, seq, id, last_seq, redactions in rows
    ]


def runs_from_pair(pair: bytes, turns: int, most: int) -> Program[list[Run]]:
    return _runs((yield Statement(_RUNS_FROM_PAIR, {"pair": pair.hex(), "turns": turns, "most": most})))


def runs_at_ends(conversation: str, turns: int) -> Program[list[Run]]:
    """The first turns of a conversation, and its last."""
    return _runs((yield Statement(_RUNS_AT_ENDS, {"id": conversation, "turns": turns})))


def copy(source: str, branch: str) -> Program[None]:
    yield Statement(_COPY, {"source": source, "branch": branch}, patient=True)


def detach(branch: str, *, keeps_facts: bool) -> Program[None]:
    """Clears a new fork's title and metadata, and perhaps its added facts. What was forgotten stays so."""
    yield Statement(_DETACH, {"branch": branch, "keeps_facts": keeps_facts})


def of_redacted(conversation: str, after: int) -> Program[set[bytes]]:
    rows = yield Statement(_REDACTED, (conversation, after))
    return {digest for (digest,) in rows}


def _store(sql: str, found: tuple[object, ...], batch: Batch) -> Program[Stored | None]:
    (messages, roles, counts, pins, _), (_, _, ids) = columns_of(batch.turns)
    redacted = list(batch.redacted) if any(batch.redacted) else None
    digests = zip(*[each or (None, None, None) for each in batch.digests], strict=True)
    turns = (messages, roles, counts, pins, batch.policy, redacted, batch.request, batch.user, ids)
    params = (*found, *turns, *map(_uuids, digests), batch.policy)
    rows = yield Statement(sql, params, patient=len(batch.turns) > 1000, hot=True)
    return Stored(rows[0][0], rows[0][1], rows[0][2], stored_policy(rows[0][3])) if rows else None


def _uuids(digests: Iterable[bytes | None]) -> str:
    return f"{{{','.join([digest.hex() if digest else 'NULL' for digest in digests])}}}"


def _runs(rows: Rows) -> list[Run]:
    runs: list[Run] = []
    previous = None
    for key, last_seq, redactions, user, seq, id, role, redacted, digest, message in rows:
        if seq is None or previous != (key, seq - 1):
            runs.append(Run(key, last_seq, redactions, user, []))
        if seq is not None:
            runs[-1].turns.append(
                StoredTurn(seq, id, role, redacted, digest, message and json.loads(message))
            )
        previous = key, seq
    return runs
