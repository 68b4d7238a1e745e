"""Which turns keep their thinking.

Claude refuses a thinking block if anything before it differs from the request that produced it. Blocks may
be removed from the start, so the newest one decides: if its request still opens this one, all that were
sent then may be sent again. SQL's `turnfold.context` follows the same rules, and tests hold the two equal.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from turnfold.assembly.requests import Request
from turnfold.formats import Message, format_of, has_signed_thinking, is_empty_reply, links, role_of
from turnfold.messages.groups import ends_with_result
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy
from turnfold.policy.view import View

_MUST_MATCH = ("redactions", "summary", "summary_role", "layout")


class EarlierRecall(NamedTuple):
    seqs: Sequence[int]
    parts: Mapping[int, tuple[int, int]]
    today: int

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> "EarlierRecall":
        parts = {seq: (start, end) for seq, start, end in request.get("recalled_parts", ())}
        return cls(list(request["recalled"]), parts, request.get("recalled_on", 0))


class Kept(NamedTuple):
    newest: int  # the last turn that has thinking
    first: int  # earlier turns lose theirs
    recalled: EarlierRecall | None = None  # what stood before it, if its tool exchange is still going on

    def survives(self, request: Request, newest_user: int) -> bool:
        """Recalled turns go just before the newest user turn."""
        if self.newest < newest_user:
            return True
        return EarlierRecall.of(request._asdict()) == self.recalled if self.recalled else not request.recalled


def kept(view: View, policy: Policy, request: Request) -> Kept | None:
    """None leaves all thinking as it is, whatever the read goes on to do."""
    newest = next((turn.seq for turn in reversed(view.turns) if has_signed_thinking(turn.message)), 0)
    if not newest or policy.keep_thinking:
        return None
    last = view.turns[-1].message
    in_exchange = newest > view.newest_user and (ends_with_result(last) or bool(links(last)))
    made_from = view.requests.get(newest)
    if made_from is None and not (policy.drop_old_thinking or view.requests):
        return None
    later = (turn for turn in view.turns if turn.seq > (made_from["last_seq"] if made_from else newest))
    if policy.layout == "strict" and any(role_of(turn.message) == "system" for turn in later):
        return Kept(newest, newest + 1)  # that layout moves it to the front
    if made_from is not None:
        can_recall = not made_from["recalled"] or (
            in_exchange and made_from["recalled_at"] == view.newest_user
        )
        if can_recall and _opens(made_from, request, newest):
            return Kept(
                newest, made_from["thinking_from"], EarlierRecall.of(made_from) if in_exchange else None
            )
        return Kept(newest, newest + 1)
    if not view.changed_through:
        return Kept(newest, 0)
    return Kept(newest, max(view.newest_user, view.changed_through) + 1 if in_exchange else newest + 1)


def without_thinking(turns: Sequence[Turn]) -> dict[int, Message | None]:
    """The messages that change, by turn; None where nothing else was there."""
    changed: dict[int, Message | None] = {}
    for turn in turns:
        if has_signed_thinking(turn.message):
            message = format_of(turn.message).without_signed(turn.message)
            changed[turn.seq] = None if is_empty_reply(message) else message
    return changed


def _opens(made_from: dict[str, Any], request: Request, reply: int) -> bool:
    if made_from["seqs"] is None or request.seqs is None or made_from["seq"] != reply:
        return False
    before = [*made_from["seqs"], *range(made_from["last_seq"] + 1, reply + 1)]
    same = all(made_from[name] == getattr(request, name) for name in _MUST_MATCH)
    return same and list(request.seqs[: len(before)]) == before
