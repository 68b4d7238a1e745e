"""Holds a file's messages in a temporary file, so that any size can be checked and sorted in fixed memory.

SQLite serves as the external sort. It unlinks the file at once, so nothing outlives the process.
"""

import marshal
import sqlite3
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import zip_longest
from typing import Any

from turnfold.errors import InvalidFile
from turnfold.transfer.branches import NEWEST_BRANCH, OTHER_BRANCHES, Node, live_rows
from turnfold.transfer.order import ROLES, Mark, choose_order, role_rank
from turnfold.transfer.records import Conversation, Entry, ReadOptions, SourceTurn, Unreadable, broken, shown
from turnfold.transfer.times import Clock, to_datetime

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA temp_store = FILE;
CREATE TABLE conversations (
    number INTEGER PRIMARY KEY, id TEXT, source, line, is_table, policy, started, started_offset, leaf,
    tenant, details, sort DEFAULT 'rowid'
);
CREATE INDEX by_id ON conversations (id);
CREATE TABLE entries (
    conversation, line, at, utc_offset, position, row_id, role, key, turn_id, node, parent, body
);
CREATE INDEX by_conversation ON entries (conversation);
"""


class Spool:
    def __init__(self, options: ReadOptions, name: str) -> None:
        self.options = options
        self.source = ""
        self.formats: dict[str, None] = {}
        self.notes: Counter[str] = Counter()
        self.policies: dict[tuple[str | None, str], tuple[int, Any]] = {}  # by tenant and name
        self.turns = self.conversations = 0
        self._clock = Clock(options, self.notes)
        self._name = options.id or name
        self._unnamed = 0
        self._has_links = False
        self._sources: list[str] = []
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        self.table = lru_cache(maxsize=4096)(self._table)

    def close(self) -> None:
        self._db.close()

    def begin(self, line: int, *, is_table: bool = False) -> int:
        """Starts a conversation. Its id may stand after its messages, so `name` gives it later."""
        if self.source not in self._sources[-1:]:
            self._sources.append(self.source)
        sql = "INSERT INTO conversations (source, line, is_table) VALUES (?, ?, ?)"
        return self._db.execute(sql, (len(self._sources) - 1, line, is_table)).lastrowid or 0

    def name(
        self,
        number: int,
        id: str | None,
        line: int,
        *,
        alone: bool = False,
        policy: Any = None,
        time: Any = None,
        leaf: str | None = None,
        tenant: str | None = None,
        details: dict[str, Any] | None = None,
    ) -> None:
        """Without an id, a conversation is called after the file, and numbered unless it stands `alone`."""
        if id is None:
            self._unnamed += 1
            bare = self._unnamed == 1 and (alone or self.options.id)
            id = self._name if bare else f"{self._name}-{self._unnamed}"
        sql = "UPDATE conversations SET id = ?, policy = ?, started = ?, started_offset = ?, leaf = ?"
        started = self._clock.read(time, self.source, line)
        values = (id, policy, *started, leaf, tenant, _packed(details or {}, "metadata"), number)
        self._db.execute(f"{sql}, tenant = ?, details = ? WHERE number = ?", values)

    def discard(self, number: int) -> None:
        self._db.execute("DELETE FROM entries WHERE conversation = ?", (number,))
        self._db.execute("DELETE FROM conversations WHERE number = ?", (number,))

    def _table(self, id: str) -> int:
        """The conversation for rows that name it, wherever in the file they stand."""
        found = self._db.execute(
            "SELECT number FROM conversations WHERE id = ? AND is_table", (id,)
        ).fetchone()
        if found:
            return int(found[0])
        number = self.begin(0, is_table=True)
        self.name(number, id, 0)
        return number

    def add(self, number: int, line: int, entry: Entry, *, first: bool = False) -> None:
        self.turns += 1
        moment = self._clock.read(entry.time, self.source, line)
        if entry.message.get("content", True) in ("", None) and len(entry.message) == 2:
            self.notes["Messages without text were kept"] += 1
        key = ascii(entry.marks["key"]) if entry.marks and entry.marks.get("key") else None
        body = _packed((entry.message, entry.marks), "message")
        self._has_links |= entry.parent is not None
        self._db.execute(
            "INSERT INTO entries (rowid, conversation, line, at, utc_offset, position, row_id, role, key, "
            "turn_id, node, parent, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                self.turns * (-1 if first else 1),
                number,
                line,
                *moment,
                *entry[2:4],
                role_rank(entry.message),
                key,
                entry.marks.get("id") if entry.marks else None,
                entry.node,
                entry.parent,
                body,
            ),
        )

    def repeated_row_id(self, number: int) -> int | None:
        """The last line of a row id that several rows of one conversation share."""
        sql = """SELECT max(line) FROM entries WHERE conversation = ? AND row_id IS NOT NULL
                 GROUP BY row_id HAVING min(line) < max(line)"""
        return next((int(line) for (line,) in self._db.execute(sql, (number,))), None)

    def finish(self) -> None:
        """Settles what only the whole file can tell: the dates, the order and the repeats."""
        if self.options.id and not self._unnamed:
            raise InvalidFile(f"{self.source} names its conversations itself. Use --prefix instead of --id.")
        self._clock.settle()
        # A row asks twice, but its date must be counted once in the notes.
        settled = lru_cache(maxsize=1)(lambda rowid, text: self._clock.settled(text))
        self._db.create_function("settled", 3, lambda rowid, text, part: settled(rowid, text)[part])
        for table, at, offset in (
            ("entries", "at", "utc_offset"),
            ("conversations", "started", "started_offset"),
        ):
            self._db.execute(
                f"UPDATE {table} SET {at} = settled(rowid, {at}, 0), {offset} = settled(rowid, {at}, 1) "
                f"WHERE typeof({at}) = 'text'"
            )
        empty = """DELETE FROM conversations
                   WHERE policy IS NULL AND NOT EXISTS (SELECT 1 FROM entries WHERE conversation = +number)"""
        self._note("Conversations without messages were left out", self._db.execute(empty).rowcount)
        self._drop_repeated_conversations()
        self._drop_repeated_rows()
        if self._has_links:
            self._follow_links()
        for column, name in (("key", "key"), ("turn_id", "id")):
            repeats = f"""SELECT max(line) FROM entries WHERE {column} IS NOT NULL
                          GROUP BY conversation, {column} HAVING count(*) > 1"""
            for (line,) in self._db.execute(repeats):
                cause = f"two turns of one conversation have the same {name}. Remove one {name}."
                raise broken(self.source, line, cause)
        if self._sort("sort = 'rowid'", shuffled=False):
            # In a file that is out of order, a conversation may look ordered by chance.
            self._sort("is_table AND sort = 'rowid'", shuffled=True)
        undated = """SELECT count(*) FROM conversations WHERE started IS NULL AND policy IS NULL
                     AND NOT EXISTS (SELECT 1 FROM entries WHERE conversation = +number AND at IS NOT NULL)"""
        self._note(
            "Conversations without times take the time of the import", *self._db.execute(undated).fetchone()
        )
        (self.turns,) = self._db.execute("SELECT count(*) FROM entries").fetchone()
        (self.conversations,) = self._db.execute("SELECT count(*) FROM conversations").fetchone()

    def __iter__(self) -> Iterator[Conversation]:
        sql = """SELECT number, id, source, line, policy, started, started_offset, sort, tenant, details,
                        (SELECT count(*) FROM entries WHERE conversation = +number)
                 FROM conversations ORDER BY number"""
        for row in self._db.execute(sql):
            number, id, source, line, policy, started, offset, sort, tenant, details, size = row
            turns = self._turns(number, sort, started, offset)
            line = line or self._first_line(number)
            yield Conversation(
                self.options.prefix + id,
                turns,
                size,
                self._sources[source],
                line,
                policy,
                tenant,
                None if started is None else to_datetime(started, offset),
                marshal.loads(details),
            )

    def _turns(self, number: int, sort: str, at: int | None, offset: int) -> Iterator[SourceTurn]:
        """A turn without a time takes that of the turn before, else its conversation's, else the earliest."""
        if at is None:
            # SQLite takes a bare column from the row that has the minimum.
            at, offset = self._db.execute(
                "SELECT min(at), utc_offset FROM entries WHERE conversation = ?", (number,)
            ).fetchone()
        sql = f"SELECT line, at, utc_offset, body FROM entries WHERE conversation = ? ORDER BY {sort}"
        for seq, (line, own, own_offset, body) in enumerate(self._db.execute(sql, (number,)), 1):
            message, marks = marshal.loads(body)
            if own is not None:
                at, offset = own, own_offset
            moment = None if at is None else to_datetime(at, offset)
            yield SourceTurn(seq, message, moment, line, **(marks or {}))

    def _follow_links(self) -> None:
        """Keeps the live branch of each conversation whose rows name their parents, in the links' order."""
        self._db.execute("CREATE INDEX by_node ON entries (conversation, node, role)")
        sql = """SELECT 1 FROM entries e WHERE role = ? AND EXISTS (
                     SELECT 1 FROM entries
                     WHERE conversation = e.conversation AND node = e.parent AND role = ?)"""
        chained = self._db.execute(sql, (ROLES.index("user"), ROLES.index("assistant"))).fetchone()
        sql = """SELECT number, id, source, leaf FROM conversations
                 WHERE number IN (SELECT conversation FROM entries WHERE parent IS NOT NULL)"""
        for number, id, source, leaf in self._db.execute(sql):
            try:
                nodes = self._nodes(number)
                live = live_rows(nodes, leaf, chained=bool(chained))
            except Unreadable as cause:
                place = self._sources[source], self._first_line(number)
                raise broken(*place, f"in conversation {shown(id)}, {cause}") from None
            if live is None:
                continue
            kept = [rowid for node in live for rowid in nodes.pop(node).entries]
            others = [(rowid,) for node in nodes.values() for rowid in node.entries]
            self._db.executemany("UPDATE entries SET position = ? WHERE rowid = ?", enumerate(kept))
            self._db.executemany("DELETE FROM entries WHERE rowid = ?", others)
            self._db.execute("UPDATE conversations SET sort = 'position' WHERE number = ?", (number,))
            self._note(OTHER_BRANCHES, len(others))
            self._note(NEWEST_BRANCH, bool(others) and leaf is None)

    def _nodes(self, number: int) -> dict[str, Node]:
        nodes: dict[str, Node] = {}
        sql = """SELECT rowid, node, parent, role, at, position, row_id FROM entries
                 WHERE conversation = ? ORDER BY rowid"""
        for rowid, id, parent, role, *times in self._db.execute(sql, (number,)):
            age = (*(time if isinstance(time, int | float) else 0 for time in times), rowid)
            node = nodes.setdefault(id or f"\0{rowid}", Node(parent, ROLES[role], age, []))
            if node.entries and (node.parent != parent or node.role == ROLES[role]):
                raise Unreadable(f"two messages have the id {shown(id)}. Give each its own.")
            node.entries.append(rowid)
        return nodes

    def _sort(self, which: str, *, shuffled: bool) -> bool:
        """Chooses the order of these conversations, and tells whether any differs from the file's."""
        moved = 0
        for number, source, is_table in self._db.execute(
            f"SELECT number, source, is_table FROM conversations WHERE {which}"
        ):
            marks, name = partial(self._marks, number), self._sources[source]
            sort = choose_order(
                marks, name, self.options.order, self.notes, is_table=is_table, shuffled=shuffled
            )
            if sort != "rowid":
                moved += 1
                self._db.execute("UPDATE conversations SET sort = ? WHERE number = ?", (sort, number))
        self._note("Conversations were sorted, because their rows were out of order (see --order)", moved)
        return moved > 0

    def _marks(self, number: int, sort: str) -> Iterator[Mark]:
        sql = f"SELECT line, at, position, row_id, role FROM entries WHERE conversation = ? ORDER BY {sort}"
        return map(Mark._make, self._db.execute(sql, (number,)))

    def _first_line(self, number: int) -> int:
        return next((mark.line for mark in self._marks(number, "rowid")), 1)

    def _drop_repeated_conversations(self) -> None:
        sql = """SELECT number, id, source, line,
                        (SELECT min(number) FROM conversations
                         WHERE id = c.id AND tenant IS c.tenant) AS first
                 FROM conversations c WHERE first < number"""
        for number, id, source, line, first in self._db.execute(sql):
            pairs = zip_longest(self._turns(first, "rowid", None, 0), self._turns(number, "rowid", None, 0))
            if not all(a and b and a.message == b.message for a, b in pairs):
                raise broken(
                    self._sources[source],
                    line or self._first_line(number),
                    f"the id {shown(id)} also has other messages, from line {self._first_line(first)}. "
                    "Merge the two conversations, or give each its own id.",
                )
            self.discard(number)
            self._note("Exact repeats of a conversation were left out", 1)

    def _drop_repeated_rows(self) -> None:
        """Dumps that overlap repeat whole rows. Without a row id or a position, a repeat may be real."""
        keyed = """coalesce(row_id, position) IS NOT NULL
                   AND conversation IN (SELECT number FROM conversations WHERE is_table)"""
        self._db.create_function("digest", 1, lambda body: hash(repr(marshal.loads(body))))
        sql = f"""DELETE FROM entries WHERE {keyed} AND rowid NOT IN (
                      SELECT min(rowid) FROM entries WHERE {keyed}
                      GROUP BY conversation, row_id, position, at, node, parent, digest(body))"""
        self._note("Exact repeats of a row were left out", self._db.execute(sql).rowcount)

    def _note(self, note: str, count: int) -> None:
        if count > 0:
            self.notes[note] += count


def _packed(value: Any, what: str) -> bytes:
    try:
        return marshal.dumps(value)
    except ValueError:
        raise Unreadable(f"the {what} is nested too deeply.") from None
