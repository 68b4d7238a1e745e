"""Divides a tight budget between recalled turns and what the context would hold without them.

Worth is the chance that the reply needs a thing. A recalled turn's comes from the ranking; the others' are
the estimates here. The most worth for each token gets room first.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

from turnfold.context import GaveWay
from turnfold.formats import FORMATS, role_of
from turnfold.memory.layout import HEADING, line_of
from turnfold.memory.statements import EXACT
from turnfold.messages.groups import Group
from turnfold.messages.text import plain_text
from turnfold.policy.compressing import LEAST_TEXT_TOKENS
from turnfold.policy.definition import Policy
from turnfold.policy.goals import SUMMARY_FRAME_TOKENS, Fit, Shares
from turnfold.policy.view import View
from turnfold.recall.packing import Candidate, Packing, choose
from turnfold.recall.quoting import OPENING
from turnfold.text.tokens import Counter, count_text

# For each token. Names, health and exact values matter to replies that no query points to.
_FIRM_FACTS, _OTHER_FACTS = 0.01, 0.00015
_SUMMARY_HALVES = (0.00006, 0.00001)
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
    """None if recall should have only what a read with no query leaves. It never gets more than `cap`."""
    groups, room = at_stake(view, policy, budget)
    present = {turn.seq for turn in view.turns}.difference(view.summary.changes)
    staying = present - {turn.seq for members in groups for turn in members}
    # Each of many equal matches is worth recalling, but together they are not worth more than one answer.
    scale = 1 / max(1, sum(each.worth for each in candidates))
    wanted = [each._replace(worth=each.worth * scale) for each in candidates if each.seq not in staying]
    if room < 0 or not (wanted or view.tokens > budget):
        return None

    standing = [*_summary_bids(view, policy, count), *_group_bids(groups, wanted)]
    rate = counting_rate(view, count)
    auction = _Auction(room, cap, rate, keep_from=groups[-1][-1].seq + 1 if groups else 0)
    # They keep their order, so each bids as much as any after it.
    highest = list(accumulate((each.worth / each.tokens / rate for each in reversed(wanted)), max))[::-1]
    recalls = (_Bid(worth, "recall", candidate=each) for worth, each in zip(highest, wanted, strict=True))
    for bid in heapq.merge(sorted(standing, key=_order), recalls, key=_order):
        auction.take(bid)

    chosen = auction.packing.chosen.values()
    if view.tokens <= budget:
        free = min(cap, budget - view.tokens) / rate
        beside = choose((each for each in wanted if each.seq not in present), free)
        gain = sum(each.worth for each in chosen) - sum(each.worth for each in beside) - auction.lost
        is_better = gain > _RESENDING * view.tokens
    else:
        needed = staying.union(each.seq for each in wanted)
        taken = (turn.seq for members in Fit(policy, budget).range(view).groups for turn in members)
        is_better = bool(chosen) or any(seq >= auction.keep_from and seq in needed for seq in taken)
    shares = Shares(_opening(view, policy, auction.keep_from), auction.given["text"])
    return Division(shares, auction.recall_tokens) if is_better else None


def counting_rate(view: View, count: Counter) -> float:
    """The reader's tokens for one of o200k, in which the index has its sizes."""
    if count is count_text:
        return 1
    sample = "\n".join(f"{turn.seq} {plain_text(turn.message)[:500]}" for turn in view.turns[-8:])
    sample = f"{OPENING}{sample}"
    return max(count(sample), 1) / count_text(sample)


def _opening(view: View, policy: Policy, keep_from: int) -> int:
    """With no summary in front, some requests have to begin with a user turn."""
    if policy.compresses or view.summary.text is not None or not FORMATS[view.summary.format].opens_with_user:
        return keep_from
    said = (turn.seq for turn in view.turns if turn.seq >= keep_from and role_of(turn.message) == "user")
    return next(said, keep_from)


class _Auction:
    def __init__(self, room: int, cap: int, rate: float, keep_from: int) -> None:
        self.room, self.cap, self.rate, self.keep_from = room, cap, rate, keep_from
        self.packing = Packing()
        self.given = {"facts": 0, "text": 0, "group": 0}
        self.lost = 0.0  # the worth of what got no room
        self._whole: set[int] = set()
        self._is_cut = False

    @property
    def recall_tokens(self) -> int:
        return math.ceil(self.packing.tokens * self.rate)

    def take(self, bid: _Bid) -> None:
        room = self.room - sum(self.given.values())
        if bid.candidate:
            if bid.candidate.seq not in self._whole:
                self.packing.offer(bid.candidate, min(room, self.cap) / self.rate)
            return
        left = room - self.recall_tokens
        tokens = self._take_group(bid.group, left) if bid.group else max(0, min(bid.tokens, left))
        self.given[bid.kind] += tokens
        self.lost += bid.worth * (bid.tokens - tokens)

    def _take_group(self, members: Group, left: int) -> int:
        """The turns that stay have no gap among them."""
        quoted = [self.packing.chosen[turn.seq] for turn in members if turn.seq in self.packing.chosen]
        self._is_cut = self._is_cut or _tokens(members) > left + self.rate * sum(
            each.tokens for each in quoted
        )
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
    # Failing all of it, its end: most often the last reply.
    for staying in (exchange, exchange[-1:]):
        if (tokens := sum(map(_tokens, staying))) <= room:
            return groups[: len(groups) - len(staying)], room - tokens
    return groups, room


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
    if summary.added_text:
        yield _Bid(_FIRM_FACTS, "facts", count(f"\n\n{summary.added_text}"))
    yield _Bid(_OTHER_FACTS, "facts", max(0, min(other, policy.facts_tokens - (facts - other + new))))
    # With no summary yet, the turns that give way get one.
    text = text or policy.summary_tokens * policy.compresses
    if policy.compresses and FORMATS[summary.format].opens_with_user:
        yield _Bid(_FIRM_FACTS, "text", LEAST_TEXT_TOKENS)  # or a reply that stays may have nothing before it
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
