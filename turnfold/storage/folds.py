"""The statements of one fold, once `lanes` has claimed it: finish, or hand back."""

import json
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from turnfold.formats import FORMATS
from turnfold.messages.checks import to_json
from turnfold.policy.definition import Policy
from turnfold.policy.due import Unfolded
from turnfold.policy.fold import Folded
from turnfold.policy.view import Summary
from turnfold.steps.facts import facts_json
from turnfold.storage.statement import Program, Statement
from turnfold.storage.views import to_summary

_AS_NAMED = ["text", "facts_text", "tokens", "start_after", "held", "anchor", "trimmed_chars"]
_AS_NAMED += ["state_items", "format", "reader"]

_FINISH = (
    "SELECT turnfold.finish_fold(%s, %s, %s, %s, %s, %s::json, %s::json, %s::json, %s, %s, %s::integer[])"
)
_HAND_BACK = """
UPDATE turnfold.conversations SET
    lease = NULL, lease_until = NULL, worker = NULL,
    retry_at = now() + make_interval(secs => %(delay)s), sweep_at = now() + make_interval(secs => %(delay)s),
    attempts = attempts + %(failed)s::integer, strikes = strikes + %(strikes)s, parked = %(parked)s,
    failing_since = CASE WHEN %(failed)s THEN coalesce(failing_since, now()) ELSE failing_since END,
    failed_at = CASE WHEN %(failed)s THEN now() ELSE failed_at END,
    error_kind = coalesce(%(kind)s, error_kind), error = coalesce(%(error)s, error),
    calls = calls + %(calls)s, prompt_tokens = prompt_tokens + %(prompt_tokens)s,
    completion_tokens = completion_tokens + %(completion_tokens)s
WHERE id = %(id)s AND lease = %(lease)s RETURNING id
"""
# A row that is locked now is renewed next time; waiting for it would let all the others lapse.
_RENEW = """
UPDATE turnfold.conversations SET
    lease_until = now() + make_interval(secs => %(seconds)s),
    sweep_at = now() + make_interval(secs => %(seconds)s)
WHERE id = ANY (ARRAY(
    SELECT id FROM turnfold.conversations WHERE id = ANY (%(ids)s) AND lease = ANY (%(leases)s)
    FOR NO KEY UPDATE SKIP LOCKED
)) RETURNING id
"""
_SET_PIECE_WINDOW = "UPDATE turnfold.conversations SET piece_window = %s WHERE id = %s AND lease = %s"


@dataclass(frozen=True)
class Lease:
    """A claim on a conversation, with all that was true of it then."""

    conversation_id: str
    token: UUID
    edits: int
    parent: int | None
    summary: Summary
    definition: str
    last_seq: int
    newest_user: int
    unfolded: Unfolded
    reindex_from: int | None  # the index is outdated or under repair from this turn on
    folded_through: int  # as readers see it
    waited: float
    attempts: int
    strikes: int
    parked: bool
    error_kind: str | None  # of the last attempt
    piece_window: int | None
    provider_failures: int
    provider_pauses: int
    provider_paused: float
    others_succeeded: bool  # since this conversation began to fail
    follows_lapse: bool = False
    stalls: int = 0
    rebuilding: bool = False
    corrections: str | None = None  # as JSON
    has_user: bool = False
    only_indexing: bool = False  # it fell due for its user's memory, and not by an append

    def is_due(self, policy: Policy) -> bool:
        """A threshold that was lowered applies from the next append, and indexing is none."""
        if self.only_indexing:
            return self.unfolded.requested or self.unfolded.is_quiet(policy)
        return self.unfolded.is_due(policy)


@dataclass
class Spent:
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Retry(NamedTuple):
    """Why a fold is handed back, and for how long."""

    delay: float = 0
    kind: str | None = None
    error: str | None = None
    failed: bool = False
    strikes: int = 0
    parked: bool = False


def to_lease(conversation_id: str, state: dict[str, Any], now: float) -> Lease:
    """`state` is what the SQL function `lease_state` returns, and `now` the database's Unix time."""
    row, summary = state["conversation"], state["summary"]
    idle = now - datetime.fromisoformat(row["updated_at"]).timestamp() if row["quiet_at"] else None
    rebuilding = row["draft_generation"] is not None
    baseline = (summary or {}) if rebuilding else row
    return Lease(
        conversation_id=conversation_id,
        token=UUID(row["lease"]),
        edits=row["edits"],
        parent=summary and summary["number"],
        summary=to_summary(summary, json.dumps(summary["facts"])) if summary else Summary(),
        definition=state["policy"],
        last_seq=row["last_seq"],
        newest_user=row["last_user_seq"],
        unfolded=Unfolded(
            row["last_seq"] - baseline.get("settled_seq", 0),
            row["running_tokens"] - baseline.get("settled_tokens", 0),
            rebuilding or row["requested_seq"] is not None,
            idle,
        ),
        attempts=row["attempts"],
        strikes=row["strikes"],
        parked=row["parked"],
        follows_lapse=row["alone"] is not None,
        stalls=row["stalls"] or 0,
        rebuilding=rebuilding,
        corrections=json.dumps(row["corrections"]) if row["corrections"] else None,
        has_user=row["user_id"] is not None,
        only_indexing=bool(row["only_indexing"]),
        error_kind=row["error_kind"],
        piece_window=row["piece_window"],
        reindex_from=row["reindex_from"],
        folded_through=row["settled_seq"],
        waited=state["waited"],
        provider_failures=state["pool_failures"],
        provider_pauses=state["pool_pauses"],
        provider_paused=state["pool_paused"],
        others_succeeded=state["others_succeeded"],
    )


def finish(
    lease: Lease, folded: Folded | None, spent: Spent, record: dict[str, Any], skipped_through: int = 0
) -> Program[bool | None]:
    """Returns None if the fold was overtaken, or else whether another is due."""
    row = changes = facts = None
    count_after, more = skipped_through, False
    if folded is not None:
        row, count_after, more = (
            to_json({**_row(folded), **vars(spent), **record}),
            folded.count_after,
            folded.more,
        )
        facts = facts_json(folded.facts)
        if folded.summary.changes:
            changes = to_json(
                [[seq, c.how, c.saved, c.message] for seq, c in sorted(folded.summary.changes.items())]
            )
    seen = (lease.conversation_id, lease.token, lease.edits, lease.parent, lease.last_seq)
    usage = f"{{{spent.calls},{spent.prompt_tokens},{spent.completion_tokens}}}"
    rows = yield Statement(_FINISH, (*seen, row, changes, facts, count_after, more, usage))
    due: bool | None = rows[0][0]
    return due


def hand_back(lease: Lease, retry: Retry, spent: Spent) -> Program[bool]:
    params = {"id": lease.conversation_id, "lease": lease.token, **retry._asdict(), **vars(spent)}
    return bool((yield Statement(_HAND_BACK, params)))


def renew(leases: list[Lease], seconds: float) -> Program[int]:
    """Returns how many were renewed."""
    ids, tokens = [lease.conversation_id for lease in leases], [lease.token for lease in leases]
    return len((yield Statement(_RENEW, {"ids": ids, "leases": tokens, "seconds": seconds})))


def set_piece_window(lease: Lease, tokens: int | None) -> Program[None]:
    if tokens != lease.piece_window:
        yield Statement(_SET_PIECE_WINDOW, (tokens, lease.conversation_id, lease.token))


def _row(folded: Folded) -> dict[str, Any]:
    summary = folded.summary
    resume_seq, resume_offset = summary.resume or (None, None)
    return {
        **{name: getattr(summary, name) for name in _AS_NAMED},
        "through": summary.covered_through,
        "reach": summary.read_through,
        "anthropic": FORMATS[summary.format].opens_with_user,  # release 1 reads this in place of `format`
        "facts": json.loads(summary.facts_json),
        "notes": summary.notes_json,
        "resume_seq": resume_seq,
        "resume_offset": resume_offset,
        "first_seq": folded.first_seq,
        "last_seq": folded.last_seq,
        "settled_seq": folded.removed_turns,
        "settled_tokens": folded.removed_tokens,
        "step": folded.step,
        "decision": asdict(folded.decision),
        "prompt_version": folded.prompt_version,
    }
