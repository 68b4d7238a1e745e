"""Conversations as the page shows them: plain text in place of messages, whatever their format."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from turnfold.context import Report
from turnfold.formats import role_of
from turnfold.messages.text import plain_text, speaker_name
from turnfold.messages.turn import Turn
from turnfold.operations import Operations, Program, listing
from turnfold.operations.listing import Conversation
from turnfold.policy.listing import Listed
from turnfold.policy.view import SUMMARY_PREFIX
from turnfold.server.inspector.replay import Reading, facts_of, replay, unknown_conversation
from turnfold.storage import inspection, past
from turnfold.tenants import name_in

_MESSAGE_CHARACTERS = 50_000
_MOST_FOLDS = 100  # on one page: a huge turn is folded in many pieces
_MOST_BRANCHES = 20
_PAGE = 50  # conversations
_OPENING_CHARACTERS = 120


@dataclass(frozen=True, slots=True)
class Entry:
    conversation: Conversation
    opening: str | None  # the user's first words, since the proxy's conversations have only a random id


@dataclass(frozen=True, slots=True)
class Entries:
    entries: list[Entry]
    next_before: str | None


@dataclass(frozen=True, slots=True)
class Branch:
    id: str
    last_seq: int
    updated_at: datetime


@dataclass(frozen=True, slots=True)
class Overview:
    conversation: Conversation
    policy: str
    state: Literal["idle", "due", "running", "backing_off", "parked"]
    error: str | None
    folds: int
    summarized_through: int
    branches: list[Branch]  # last written first


@dataclass(frozen=True, slots=True)
class TimelineTurn:
    seq: int
    role: str
    speaker: str
    text: str
    characters: int  # of the whole text
    tokens: int
    created_at: datetime | None
    pinned: bool
    redacted: bool
    metadata: dict[str, Any]


@dataclass(frozen=True, slots=True)
class TimelineFold:
    number: int
    first_seq: int
    last_seq: int
    step: str
    model: str | None
    tokens: int
    seconds: float
    created_at: datetime
    text: str | None
    facts_text: str
    seen_seq: int  # the conversation's last turn when it was stored
    is_current: bool


@dataclass(frozen=True, slots=True)
class Timeline:
    turns: list[TimelineTurn]
    folds: list[TimelineFold]


@dataclass(frozen=True, slots=True)
class SentMessage:
    seq: int | None
    kind: Literal["turn", "summary", "recalled"]
    role: str
    text: str
    characters: int


@dataclass(frozen=True, slots=True)
class ReplayedContext:
    messages: list[SentMessage]
    tokens: int
    tokens_without_budget: int
    max_tokens: int | None
    summarized_through: int
    summary_is_later: bool
    after_redaction: bool  # an earlier context, made again since a turn was redacted
    report: Report


@dataclass(frozen=True, slots=True)
class ReplayedFact:
    text: str
    seq: int
    kind: str
    speaker: str
    date: str | None
    in_context: bool
    reason: str | None
    replaced_by: int | None
    in_recent_turn: bool
    recalled: bool  # its turn is


def entries(operations: Operations, user: str | None, before: str | None) -> Program[Entries]:
    found = yield from listing.conversations(operations, user, _PAGE, before)
    keys = [operations.tenant.key(each.id) for each in found]
    openings = yield from past.openings(keys)

    def opening(key: str) -> str | None:
        text = " ".join(plain_text(openings[key]).split()) if key in openings else ""
        return text[:_OPENING_CHARACTERS] + "…" * (len(text) > _OPENING_CHARACTERS) or None

    listed = [Entry(each, opening(key)) for each, key in zip(found, keys, strict=True)]
    return Entries(listed, found[-1].cursor if len(found) == _PAGE else None)


def overview(operations: Operations, id: str) -> Program[Overview]:
    found = yield from listing.conversation(operations, id)
    details = yield from inspection.details(operations.key(id), 0)
    if found is None or details is None:
        raise unknown_conversation()
    covered = max((each["through"] for each in details["summaries"]), default=0)
    kin = yield from past.branches(operations.key(id), _MOST_BRANCHES)
    branches = [Branch(name_in(key), last_seq, updated_at) for key, last_seq, updated_at in kin]
    # A provider's words may name the pool's endpoint or account, so a tenant gets only their kind.
    state, folds = details["state"], details["summary_count"]
    return Overview(found, details["policy"], state, details["error_kind"], folds, covered, branches)


def timeline(operations: Operations, id: str, after: int, limit: int, characters: int) -> Program[Timeline]:
    key, turns = operations.key(id), (yield from operations.history(id, after, limit))
    if not turns:
        return Timeline([], [])
    redacted = yield from past.redacted_between(key, turns[0].seq, turns[-1].seq)
    folds = yield from past.folds_between(key, turns[0].seq, turns[-1].seq, _MOST_FOLDS)
    return Timeline(
        [_turn(turn, turn.seq in redacted, characters) for turn in turns],
        [TimelineFold(**fold._asdict()) for fold in folds],
    )


def context(operations: Operations, id: str, reading: Reading) -> Program[ReplayedContext]:
    made = yield from replay(operations, id, reading)
    found, messages = made.context, []
    for seq, message in zip(found.report.seqs, found.messages, strict=True):
        text = plain_text(message)
        kind: Any = "turn" if seq else "summary" if text.startswith(SUMMARY_PREFIX.strip()) else "recalled"
        messages.append(SentMessage(seq, kind, role_of(message), text[:_MESSAGE_CHARACTERS], len(text)))
    return ReplayedContext(
        messages,
        found.tokens,
        made.unfitted.tokens,
        made.draft.budget,
        found.summarized_through,
        made.summary_is_later,
        made.has_redacted,
        found.report,
    )


def facts(operations: Operations, id: str, reading: Reading) -> Program[list[ReplayedFact]]:
    made = yield from replay(operations, id, reading)
    recent, recalled = made.draft.whole_seqs, made.context.report.recalled

    def shown(entry: Listed) -> ReplayedFact:
        fact, is_said = entry.fact, entry.fact.kind != "added"
        about = (fact.text, fact.seq, fact.kind, fact.speaker, fact.date, entry.reason is None, entry.reason)
        is_recent, is_recalled = is_said and fact.seq in recent, is_said and fact.seq in recalled
        return ReplayedFact(*about, fact.replaced_by, is_recent, is_recalled)

    return list(map(shown, (yield from facts_of(made))))


def _turn(turn: Turn, redacted: bool, characters: int) -> TimelineTurn:
    text, role, speaker = plain_text(turn.message), role_of(turn.message), speaker_name(turn.message)
    return TimelineTurn(
        *(turn.seq, role, speaker, text[:characters], len(text), turn.tokens, turn.created_at),
        *(turn.pinned, redacted, turn.metadata),
    )
