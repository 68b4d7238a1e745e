"""Writes the words of the recall index. `finding` reads them."""

from collections.abc import Iterable, Sequence
from uuid import UUID

from turnfold.messages.turn import Turn, zone_at
from turnfold.recall.postings import encode
from turnfold.storage.statement import Program, Rows, Statement
from turnfold.storage.turns import OFFSET_COLUMN, parse_messages

BATCH_TURNS = 500
BATCH_TOKENS = 200_000  # a batch ends with the turn that passes this
BLOCK_TURNS = 8192  # that one row of postings spans
BLOCK_BYTES = 32 * 2**20  # of terms; a block of huge turns is replaced in parts

_WRITE = "SELECT turnfold.index_write(%s, %s, %s, %s, %s)"
_REPLACE = "SELECT turnfold.index_replace(%s, %s, %s, %s, %s, %s)"
SELECT_TURNS = f"SELECT *, {OFFSET_COLUMN} FROM"
_NEXT = f"{SELECT_TURNS} turnfold.index_turns_next(%(id)s, %(after)s, %(through)s, %(tokens)s) f"


def index_turns(conversation_id: str, lease: UUID, through: int, turns: Sequence[Turn] = ()) -> Program[None]:
    """Brings the index up to turn `through`, and stops silently if the lease is lost.

    `turns` are contiguous originals that the caller already holds.
    """
    held = [turn for turn in turns if turn.seq <= through]
    # Nearly always the index ends where these start. If not, the write is refused and says where it ends.
    batch = held[:BATCH_TURNS]
    while True:
        first = batch[0].seq if batch else 0
        [(indexed,)] = yield Statement(_WRITE, (conversation_id, lease, first, *encode(batch)))
        if indexed is None or indexed >= through:
            return
        if held and held[0].seq <= indexed + 1 <= held[-1].seq:
            batch = held[indexed + 1 - held[0].seq :][:BATCH_TURNS]
            continue
        last = min(through, indexed + BATCH_TURNS)
        batch = yield from next_turns(conversation_id, indexed, last)
        if not batch or batch[0].seq != indexed + 1:
            return


def reindex_block(conversation_id: str, lease: UUID, first: int, folded_through: int) -> Program[None]:
    """Replaces the index from turn `first` to the end of its block, in one step: recall sees no gap."""
    [(indexed,)] = yield Statement("SELECT turnfold.indexed_through(%s)", (conversation_id,))
    wanted = max(indexed, folded_through)
    end = min(wanted, first // BLOCK_TURNS * BLOCK_TURNS + BLOCK_TURNS - 1)
    records, entries, last = bytearray(), bytearray(), first - 1
    while last < end and len(entries) < BLOCK_BYTES:
        read = yield from next_turns(conversation_id, last, min(end, last + BATCH_TURNS))
        batch = [turn for seq, turn in enumerate(read, last + 1) if turn.seq == seq]
        if not batch:
            wanted = last  # the turns end here
            break
        encoded = encode(batch)
        records += encoded.records
        entries += encoded.entries
        last = batch[-1].seq
    replaced = (conversation_id, lease, first, bytes(records), bytes(entries), last >= wanted)
    yield Statement(_REPLACE, replaced, patient=True)


def array(values: Iterable[int]) -> str:
    """Several times faster than having the driver adapt a list."""
    return "{" + ",".join(map(str, values)) + "}"


def next_turns(conversation_id: str, after: int, through: int) -> Program[list[Turn]]:
    params = {"id": conversation_id, "after": after, "through": through, "tokens": BATCH_TOKENS}
    return to_turns((yield Statement(_NEXT, params, binary=True)))


def to_turns(rows: Rows) -> list[Turn]:
    messages = parse_messages([row[1] for row in rows])
    return [
        Turn(seq, message, at.astimezone(zone_at(offset)), tokens, pinned)
        for (seq, _, at, tokens, pinned, offset), message in zip(rows, messages, strict=True)
    ]
