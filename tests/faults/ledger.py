"""What the clients were told during a run. The checker believes this, and not the product."""

import hashlib
import itertools
import json
import re
import sys
from dataclasses import dataclass, field
from typing import NamedTuple

MARKER = re.compile(r"\bk(\d+)x\d+\b")  # each turn has its own, which names its conversation
DIGEST = re.compile(r"Digest (\w+) stands for (\d+) turns, in reply (\d+)\.")
NO_TURNS = "none"
TENANTS = ("default", "acme")


def extend_digest(digest, seq, text):
    marker = MARKER.search(text)
    return hashlib.sha256(f"{digest} {seq} {marker and marker[0]}".encode()).hexdigest()[:12]


def spelled(message):
    """As text, so that key order counts."""
    return sys.intern(json.dumps(message))


def key_of(tenant, name):
    return name if tenant == "default" else f"\x1f{tenant}\x1f{name}"


@dataclass
class Conversation:
    name: str
    number: int
    tenant: str
    user: str | None

    @property
    def id(self):
        """As the tables have it."""
        return key_of(self.tenant, self.name)


@dataclass
class Shared(Conversation):
    """A conversation that many writers append to."""

    acknowledged: list = field(default_factory=list)  # the last turn's number, and the batch
    in_doubt: list = field(default_factory=list)  # batches without a key, whose append raised
    floor: int = 0  # a turn that is known to be stored


@dataclass
class Edited(Conversation):
    """A conversation with one writer, who also rewinds, redacts, forks and erases."""

    is_erased: bool = False
    versions: list = field(default_factory=lambda: [()])  # the last may be on its way
    floor: int = 0  # a version that is known to be stored


class Reading(NamedTuple):
    id: str
    floor: int  # the conversation's, before the read
    versions: int  # how many it had after the read
    last_seq: int
    through: int
    summary: str | None
    messages: tuple
    left_out: frozenset


class Ledger:
    def __init__(self):
        self.conversations = {}
        self.readings = []
        self.good_replies = set()  # the summaries that may be stored
        self.overtaken = set()  # the numbers of replies that came after their lease was lost
        self.problems = []  # those that showed during the run
        self._numbers = itertools.count(1)

    def open(self, kind, prefix, tenant="default", user=None):
        number = next(self._numbers)
        return self._add(kind(f"{prefix}-{number}", number, tenant, user))

    def twin(self, conversation, tenant):
        """Another conversation with the same name and the same user's name."""
        return self._add(
            type(conversation)(conversation.name, next(self._numbers), tenant, conversation.user)
        )

    def _add(self, conversation):
        self.conversations[conversation.id] = conversation
        return conversation

    def marker(self, conversation):
        return f"k{conversation.number}x{next(self._numbers)}"
