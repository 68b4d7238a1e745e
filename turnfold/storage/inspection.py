"""One conversation's state, for operators. Nothing here takes a lease or writes."""

from uuid import uuid4

from sqlalchemy import case, func, select

from turnfold import models
from turnfold.storage import folds
from turnfold.storage.queries import ID, Record, as_record, as_records, count_of, one, rows
from turnfold.storage.statement import Program
from turnfold.storage.status import LEASED
from turnfold.tenants import name_in

c, s = models.conversations.c, models.summaries.c

_STATE = select(
    *c["user_id", "title", "policy", "last_seq"],
    c.running_tokens.label("history_tokens"),
    c.updated_at,
    case(
        (LEASED, "running"),
        (c.parked, "parked"),
        (c.retry_at > func.now(), "backing_off"),
        (c.due_at.is_not(None), "due"),
        else_="idle",
    ).label("state"),
    c.draft_generation.is_not(None).label("rebuilding"),
    *c["worker", "attempts", "error_kind", "error", "calls", "prompt_tokens", "completion_tokens"],
).where(c.id == ID)
_SUMMARIES = select(
    *s["number", "parent", "generation"],
    case(
        (s.number == c.summary, "current"), (s.generation == c.draft_generation, "draft"), else_="superseded"
    ).label("state"),
    *s["first_seq", "last_seq", "through", "step", "model", "prompt_version", "tokens", "calls"],
    *s["prompt_tokens", "completion_tokens", "seconds", "worker", "created_at", "text", "decision"],
).where(c.id == ID, s.conversation_id == ID)
_PEEK = select(
    func.turnfold.lease_state(models.conversations.table_valued()).label("state"),
    func.date_part("epoch", func.clock_timestamp()).label("now"),
).where(c.id == ID)


def details(conversation_id: str, summaries: int | None) -> Program[Record | None]:
    """The state, with the newest so many summaries, oldest first. A limit of None gives all."""
    newest = select(s.number).where(s.conversation_id == ID).order_by(s.number.desc()).limit(summaries)
    listed = (s.number == c.summary) | s.number.in_(newest.correlate(None))
    query = select(
        as_record(_STATE).label("state"),
        count_of(models.summaries, s.conversation_id == ID).label("summary_count"),
        as_records(_SUMMARIES.where(listed).order_by(s.number)).label("summaries"),
    )
    found = (yield from one(query, patient=True, conversation=conversation_id))._asdict()
    if not (state := found.pop("state")):
        return None
    user = state.pop("user_id")
    return {"user": user and name_in(user), **state, **found}


def peek(conversation_id: str) -> Program[folds.Lease | None]:
    """The lease that a worker would get now. Its token is held by nobody, so it can store nothing."""
    for state, now in (yield from rows(_PEEK, conversation=conversation_id)):
        state["conversation"]["lease"] = str(uuid4())
        return folds.to_lease(conversation_id, state, now)
    return None
