"""What `turnfold demo` and `turnfold eval` ask of the database in which they play conversations."""

from datetime import timedelta
from typing import Any

from sqlalchemy import Interval, bindparam, exists, func, or_, select

from turnfold.models import conversations, pool, summaries, workers
from turnfold.storage import status
from turnfold.storage.queries import ID, Record, one, rows, scalar, scalars
from turnfold.storage.statement import Program

c, s, p = conversations.c, summaries.c, pool.c

_PROGRESS = select(
    c.due_at.is_not(None).label("due"),
    *c["parked", "failed_at", "last_summary", "calls", "prompt_tokens", "completion_tokens"],
    func.coalesce(c.error_kind, p.error_kind).label("error_kind"),
    func.coalesce(c.error, p.error).label("error"),
    or_(c.error_kind == "setup", p.error_kind == "setup", p.paused_until > func.now()).label(
        "model_unusable"
    ),
).where(c.id == ID)
_FOLDS = (
    select(*s["number", "first_seq", "last_seq", "through", "tokens", "step", "seconds"])
    .add_columns(s.calls, s.prompt_tokens, s.completion_tokens)
    .where(s.conversation_id == ID, s.number > bindparam("after"))
    .order_by(s.number)
)
_GO_QUIET = (
    conversations.update()
    .where(c.id == ID, c.quiet_at.is_not(None), c.due_at.is_(None))
    .values(
        updated_at=c.updated_at - bindparam("pause", type_=Interval),
        listed_at=None,
        due_at=func.now(),
        sweep_at=func.now(),
    )
    .returning(c.id)
)


def go_quiet(conversation_id: str, seconds: float) -> Program[bool]:
    """Does what the sweep would after such a pause. Returns whether a worker has to look."""
    return bool((yield from rows(_GO_QUIET, conversation=conversation_id, pause=timedelta(seconds=seconds))))


def progress(conversation_id: str) -> Program[Any]:
    """Whether a fold is due, what holds it up, and what the folds have cost."""
    return one(_PROGRESS, conversation=conversation_id)


def folds_after(conversation_id: str, number: int) -> Program[list[Any]]:
    return rows(_FOLDS, conversation=conversation_id, after=number)


def carried_facts(conversation_id: str) -> Program[list[Record]]:
    found = yield from scalars(select(s.facts).where(status.CURRENT_SUMMARY, c.id == conversation_id))
    return [fact for facts in found for fact in facts]


def is_in_use(own_policy: str) -> Program[bool]:
    """Whether a worker is running, or a conversation follows another policy."""
    query = select(exists().where(c.policy != own_policy) | exists().where(status.ALIVE))
    return bool((yield from status.revision()) and (yield from scalar(query)))


def following(policy: str) -> Program[list[str]]:
    return scalars(select(c.id).where(c.policy == policy))


def forget_workers(prefix: str) -> Program[None]:
    yield from rows(workers.delete().where(func.starts_with(workers.c.name, prefix)))
