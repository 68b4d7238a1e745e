"""Compares the ledger with the tables. It imports nothing from Turnfold."""

import json
from collections import Counter, defaultdict
from itertools import accumulate
from typing import NamedTuple

from tests.faults.ledger import DIGEST, MARKER, NO_TURNS, Edited, extend_digest, key_of, spelled

THRESHOLD = 20
READ_TURNS = 1000  # a context may leave turns out only when more than this are unfolded
PREFIX = "[Earlier conversation summary]: "
_CHILD_TABLES = """
SELECT table_name, column_name FROM information_schema.columns
WHERE table_schema = 'turnfold' AND column_name = 'conversation_id'
"""


class Summary(NamedTuple):
    number: int
    parent: int | None
    first_seq: int
    through: int
    text: str
    facts: str


class Stored(NamedTuple):
    turns: dict  # by conversation: (seq, message) in order
    summaries: dict  # by conversation, in order
    facts: dict  # by conversation: their texts
    heads: dict  # by conversation: the summary that readers get
    ever_stored: list  # (conversation, text)
    users: dict  # by conversation
    tables: dict  # by conversation: those that have a row of it


def read_tables(ask):
    def by_conversation(columns, table, order, build):
        found = defaultdict(list)
        for id, *row in ask(f"SELECT conversation_id, {columns} FROM turnfold.{table} ORDER BY 1, {order}"):
            found[id].append(build(*row))
        return found

    tables = defaultdict(list)
    for table, column in [("conversations", "id"), *ask(_CHILD_TABLES)]:
        for (id,) in ask(f"SELECT DISTINCT {column} FROM turnfold.{table}"):
            tables[id].append(table)
    columns = "number, parent, first_seq, through, text, facts_text || facts::text"
    return Stored(
        by_conversation("seq, message", "turns", "seq", lambda seq, message: (seq, spelled(message))),
        by_conversation(columns, "summaries", "number", Summary),
        by_conversation("text", "facts", "seq", str),
        dict(ask("SELECT id, summary FROM turnfold.conversations")),
        ask("SELECT * FROM public.ever_stored"),
        dict(ask("SELECT id, user_id FROM turnfold.conversations")),
        tables,
    )


class Truth:
    """A conversation's turns, and what a summary of the first so many must say."""

    def __init__(self, turns):
        self.turns = turns
        self.digests = list(
            accumulate(
                enumerate(turns, 1), lambda so_far, turn: extend_digest(so_far, *turn), initial=NO_TURNS
            )
        )
        self.places = {found[0]: seq for seq, turn in enumerate(turns, 1) if (found := MARKER.search(turn))}

    def flaw_in_summary(self, text, through):
        if not (said := DIGEST.match(text)):
            return "is no reply of the model's"
        shown = int(said[2])
        if shown >= len(self.digests) or said[1] != self.digests[shown]:
            return f"was not made from turns 1 to {shown}, each once and in order"
        # A piece may end between a call and its result. The call was then shown, and is not yet covered.
        if not through <= shown <= through + 1:
            return f"covers {through} turns, and the model was shown {shown}"
        return self.flaw_in_quotes(text, shown)

    def flaw_in_quotes(self, text, through):
        for found in MARKER.finditer(text):
            if not 0 < self.places.get(found[0], 0) <= through:
                return f"quotes {found[0]}, which was erased or is not covered"

    def flaw_in_context(self, reading):
        messages = list(reading.messages)
        if reading.summary is None:
            if reading.through:
                return "covers turns without a summary"
        elif flaw := self.flaw_in_summary(reading.summary, reading.through):
            return f"has a summary that {flaw}"
        elif messages[:1] != [spelled({"role": "system", "content": PREFIX + reading.summary})]:
            return "does not begin with its summary"
        else:
            del messages[0]
        if reading.last_seq > len(self.turns):
            return "ends at a turn that does not exist"
        if reading.left_out and reading.last_seq - reading.through <= READ_TURNS:
            return "leaves turns out"
        seqs = [
            seq for seq in range(reading.through + 1, reading.last_seq + 1) if seq not in reading.left_out
        ]
        # The newest user turn stays, also when a rewind has gone back to where the summary covers it.
        backwards = range(reading.last_seq, 0, -1)
        newest_user = next((seq for seq in backwards if json.loads(self.turns[seq - 1])["role"] == "user"), 0)
        if 0 < newest_user <= reading.through:
            seqs.insert(0, newest_user)
        if messages != [self.turns[seq - 1] for seq in seqs]:
            return f"does not hold turns {reading.through + 1} to {reading.last_seq} as they were written"
        if messages and json.loads(messages[0])["role"] == "tool":
            return "parts a result from its call"


def check(ledger, stored):
    """Gives the problems, each beginning with what it is about."""
    problems, truths = [], {}
    for id, conversation in ledger.conversations.items():
        rows = stored.turns.get(id, [])
        truth = truths[id] = Truth(tuple(message for _, message in rows))
        if [seq for seq, _ in rows] != list(range(1, len(rows) + 1)):
            problems.append(f"turns: {id} has a gap")
        problems += [f"turns: {id} {flaw}" for flaw in _turn_flaws(conversation, truth.turns)]
        problems += [f"summary: {id} {flaw}" for flaw in _summary_flaws(id, stored, truth)]
        if isinstance(conversation, Edited) and conversation.is_erased and id in stored.tables:
            problems.append(f"erasure: {id} still has rows in {', '.join(stored.tables[id])}")
        user = conversation.user and key_of(conversation.tenant, conversation.user)
        if stored.users.get(id, user) != user:
            problems.append(f"user: {id} belongs to {stored.users[id]!r}, not to {user!r}")
        summaries = stored.summaries.get(id)
        if (unfolded := len(rows) - (summaries[-1].through if summaries else 0)) > THRESHOLD:
            problems.append(f"unfolded: {id} ends with {unfolded} turns that no fold took")
    problems += [
        f"stray: no client wrote {id!r}" for id in stored.tables.keys() - ledger.conversations.keys()
    ]
    for reading in ledger.readings:
        if flaw := _reading_flaw(reading, ledger.conversations[reading.id], truths[reading.id]):
            problems.append(f"context: one of {reading.id} {flaw}")
    for (id, text), times in Counter(stored.ever_stored).items():
        if text not in ledger.good_replies:
            problems.append(f"bad reply: {id} stored {text!r:.80}")
        elif int(DIGEST.match(text)[3]) in ledger.overtaken:
            problems.append(f"overtaken: {id} stored the reply of a fold that had lost its lease")
        elif times > 1:
            problems.append(f"summary: {id} stored one reply {times} times")
    return [problem.replace("\x1f", "/") for problem in problems]


def _turn_flaws(conversation, turns):
    if isinstance(conversation, Edited):
        if turns != conversation.versions[-1]:
            yield "differs from what its writer left"
        return
    rest = dict(enumerate(turns, 1))
    for last_seq, batch in conversation.acknowledged:
        if tuple(rest.pop(seq, None) for seq in range(last_seq - len(batch) + 1, last_seq + 1)) != batch:
            yield f"lacks the batch that was acknowledged as ending at turn {last_seq}"
    # An append in doubt is there whole and once, or not at all.
    for batch in conversation.in_doubt:
        if batch[0] in turns:
            seqs = range(first := turns.index(batch[0]) + 1, first + len(batch))
            if tuple(rest.pop(seq, None) for seq in seqs) != batch:
                yield f"holds part of a batch at turn {first}"
    if rest:
        yield f"holds turn {min(rest)} twice, or without any append"


def _summary_flaws(id, stored, truth):
    parent, through = None, 0
    for summary in stored.summaries.get(id, []):
        if (summary.parent, summary.first_seq) != (parent, through + 1):
            yield f"number {summary.number} does not follow the one before"
        if flaw := truth.flaw_in_summary(f"{summary.text} {summary.facts}", summary.through):
            yield f"number {summary.number} {flaw}"
        parent, through = summary.number, summary.through
    if stored.heads.get(id) != parent:
        yield "gives readers another summary than its newest"
    if flaw := truth.flaw_in_quotes(" ".join(stored.facts.get(id, [])), through + 1):
        yield f"has a fact that {flaw}"


def _reading_flaw(reading, conversation, truth):
    if not isinstance(conversation, Edited):
        if reading.last_seq < reading.floor:
            return "lacks a turn that was acknowledged before the read"
        return truth.flaw_in_context(reading)
    # It must be a version that stood at some moment of the read.
    versions = conversation.versions[reading.floor : reading.versions]
    flaws = [Truth(turns).flaw_in_context(reading) for turns in versions if len(turns) == reading.last_seq]
    if None not in flaws:
        return flaws[0] if flaws else "ends at a turn where the conversation did not end during the read"
