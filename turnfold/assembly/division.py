"""Divides a tight budget between recalled turns and what the context would hold without them.

Worth is the chance that the reply needs a thing. A recalled turn's comes from the ranking; the others' are
the estimates here. The most worth for each token gets room first.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

from turnfold.context import GaveWay
from turnfold.formats import role_of
from turnfold.memory.layout import HEADING, line_of
from turnfold.memory.statements import EXACT
from turnfold.messages.groups import Group
from turnfold.policy.definition import Policy
from turnfold.policy.goals import SUMMARY_FRAME_TOKENS, Fit, Shares
from turnfold.policy.view import View
from turnfold.recall.packing import Candidate, Packing, choose
from turnfold.text.tokens import Counter

# For each token. Names, health and exact values matter to replies that no query points to.
_FIRM_FACTS, _OTHER_FACTS = 0.01, 0.00015
_SUMMARY_HALVES = (0.00006, 0.00002)
# Of the group before the newest exchange, and how much of that each older one keeps.
_RECENT, _FADING = 0.04, 0.6
_NEW_FACTS_TOKENS = 80  # for what the turns that give way may state
# A context that fits is changed only for this much gain for each token, as no cache has the new one.
_RESENDING = 0.000004


class Division(NamedTuple):
    shares: Shares
    recall_tokens: int


class _Bid(NamedTuple):
    worth: float  # for each token
    kind: Literal["facts", "text", "group", "recall"]
    tokens: int = 0
    group: Group = ()
    candidate: Candidate | None = None


def _exchange_start(view: View) -> int:
    """The newest user turn's number; or while it has no reply, that of the last reply or its prompt."""
    earlier = [turn for turn in view.turns if turn.seq < view.newest_user]
    roles = [role_of(turn.message) for turn in view.turns[len(earlier) :]]
    if "assistant" in roles:
        return view.newest_user
    replies = [at for at, turn in enumerate(earlier) if role_of(turn.message) == "assistant"]
    if not replies:
        return earlier[-1].seq if earlier and not earlier[-1].pinned else view.newest_user or view.last_seq
    at = replies[-1]
    return earlier[at - (at > 0 and role_of(earlier[at - 1].message) == "user")].seq


def what_gave_way(before: View, after: View, count: Counter) -> GaveWay:
    kept = {turn.seq: turn.tokens for turn in after.turns}
    old, new = before.summary, after.summary
    return GaveWay(
        [turn.seq for turn in before.turns if kept.get(turn.seq, 0) < turn.tokens],
        max(0, count(old.text or "") - count(new.text or "")),
        max(0, count(old.facts_text) - count(new.facts_text)),
    )


def divide(
    view: View, policy: Policy, budget: int, cap: int, candidates: Sequence[Candidate], count: Counter
) -> Division | None:
    """None if recall should have only what the context leaves. It never gets more than `cap`."""
    groups, room = at_stake(view, policy, budget)
    staying = {turn.seq for turn in view.turns}.difference(view.summary.changes)
    staying -= {turn.seq for members in groups for turn in members}
    # Each of many equal matches is worth recalling, but together they are not worth more than one answer.
    scale = 1 / max(1, sum(each.worth for each in candidates))
    wanted = [each._replace(worth=each.worth * scale) for each in candidates if each.seq not in staying]
    if not wanted or room <= 0:
        return None

    standing = [*_summary_bids(view, policy, count), *_group_bids(groups, wanted)]
    auction = _Auction(room, cap, keep_from=groups[-1][-1].seq + 1 if groups else 0)
    # They keep their order, so each bids as much as any after it.
    highest = list(accumulate((each.worth / each.tokens for each in reversed(wanted)), max))[::-1]
    recalls = (_Bid(worth, "recall", candidate=each) for worth, each in zip(highest, wanted, strict=True))
    for bid in heapq.merge(sorted(standing, key=_order), recalls, key=_order):
        auction.take(bid)
    if not auction.packing.chosen:
        return None
    if view.tokens <= budget:
        present = {turn.seq for turn in view.turns}.difference(view.summary.changes)
        beside = choose((each for each in wanted if each.seq not in present), min(cap, budget - view.tokens))
        gain = sum(each.worth for each in auction.packing.chosen.values()) - sum(
            each.worth for each in beside
        )
        if gain - auction.lost <= _RESENDING * view.tokens:
            return None
    return Division(Shares(auction.keep_from, auction.given["text"]), auction.packing.tokens)


class _Auction:
    def __init__(self, room: int, cap: int, keep_from: int) -> None:
        self.room, self.cap, self.keep_from = room, cap, keep_from
        self.packing = Packing()
        self.given = {"facts": 0, "text": 0, "group": 0}
        self.lost = 0.0  # the worth of what got no room
        self._whole: set[int] = set()
        self._is_cut = False

    def take(self, bid: _Bid) -> None:
        room = self.room - sum(self.given.values())
        if bid.candidate:
            if bid.candidate.seq not in self._whole:
                self.packing.offer(bid.candidate, min(room, self.cap))
            return
        left = room - self.packing.tokens
        tokens = self._take_group(bid.group, left) if bid.group else max(0, min(bid.tokens, left))
        self.given[bid.kind] += tokens
        self.lost += bid.worth * (bid.tokens - tokens)

    def _take_group(self, members: Group, left: int) -> int:
        """The turns that stay have no gap among them."""
        quoted = [self.packing.chosen[turn.seq] for turn in members if turn.seq in self.packing.chosen]
        self._is_cut = self._is_cut or _tokens(members) > left + sum(each.tokens for each in quoted)
        if self._is_cut:
            return 0
        for turn in members:
            self.packing.remove(turn.seq)
            self._whole.add(turn.seq)
        self.keep_from = members[0].seq
        return _tokens(members)


def at_stake(view: View, policy: Policy, budget: int) -> tuple[list[Group], int]:
    """The groups that may give way, and the room that the others leave."""
    groups, current, fixed = Fit(policy, budget).parts(view)
    room = budget - sum(turn.tokens for turn in (*fixed, *current))
    start = _exchange_start(view)
    exchange = [members for members in groups if members[-1].seq >= start]
    if (tokens := sum(map(_tokens, exchange))) > room:
        return groups, room
    return groups[: len(groups) - len(exchange)], room - tokens


def _summary_bids(view: View, policy: Policy, count: Counter) -> Iterator[_Bid]:
    summary = view.summary
    text = count(summary.text or "")
    facts = count(summary.facts_text or HEADING) if policy.facts_tokens else 0
    shown = set(summary.facts_text.split("\n"))
    light = [line for fact in summary.facts if fact.weight < EXACT and (line := line_of(fact)) in shown]
    other = min(count("\n".join(light)), facts)
    new = min(_NEW_FACTS_TOKENS, policy.facts_tokens) if policy.compresses else 0
    if summary.text is not None or policy.compresses:
        yield _Bid(_FIRM_FACTS, "facts", SUMMARY_FRAME_TOKENS + min(facts - other + new, policy.facts_tokens))
    yield _Bid(_OTHER_FACTS, "facts", max(0, min(other, policy.facts_tokens - (facts - other + new))))
    # With no summary yet, the turns that give way get one.
    text = text or policy.summary_tokens * policy.compresses
    for worth in _SUMMARY_HALVES:
        yield _Bid(worth, "text", -(-text // 2))


def _group_bids(groups: Sequence[Group], candidates: Sequence[Candidate]) -> Iterator[_Bid]:
    """Newest first, and none above a newer one."""
    worths, most = {each.seq: each.worth for each in candidates}, 1.0
    for age, members in enumerate(reversed(groups)):
        worth = _RECENT * _FADING**age + sum(worths.get(turn.seq, 0) for turn in members)
        most = min(most, worth / _tokens(members))
        yield _Bid(most, "group", _tokens(members), members)


def _order(bid: _Bid) -> float:
    return -bid.worth


def _tokens(members: Group) -> int:
    return sum(turn.tokens for turn in members)
