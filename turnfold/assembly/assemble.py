"""A read, step by step: leave out what no provider takes, fit the budget, add recalled turns, lay it out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from turnfold.assembly import strict, thinking
from turnfold.assembly.division import Division, at_stake, divide, what_gave_way
from turnfold.assembly.requests import Request
from turnfold.context import Context, Report, TurnNumbers
from turnfold.errors import BudgetExceeded
from turnfold.formats import FORMATS, Message, as_written, is_plain, role_of
from turnfold.formats.cache_marks import count_marks, without_marks
from turnfold.messages.groups import sendable
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy
from turnfold.policy.engine import Reduction, StepResources, reduce
from turnfold.policy.goals import Fit
from turnfold.policy.view import OWN, Summary, View, state_of, with_format, with_state_pinned
from turnfold.recall.packing import Candidate, Recalled
from turnfold.text.tokens import Counter

MOST_CACHE_MARKS = 4


def assemble(view: View, policy: Policy, budget: int | None, resources: StepResources) -> Context:
    draft = Draft(view, policy, budget, resources.count)
    draft.fit(resources)
    return draft.finish()


@dataclass(slots=True)
class Draft:
    """A context in the making. Among its turns, those of Turnfold's own have the number OWN."""

    view: View
    policy: Policy
    budget: int | None
    count: Counter
    stored: Summary = field(init=False)
    turns: list[Turn] = field(init=False)  # in the request's order
    request: Request = field(init=False)
    steps: Sequence[str] = ()
    _plain: bool = True
    _kept: thinking.Kept | None = None
    _undivided: View | None = None  # as it was before it gave way to recall
    _added_at: int | None = None
    _shortened: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        view = self.view
        self.stored = view.summary
        self._plain = all(map(is_plain, [turn.message for turn in view.turns]))
        if not self._plain:
            view = replace(view, turns=sendable(view.turns, has_gaps=len(view.turns) < view.last_seq))
        if not self._plain or view.summary.format != "chat":
            view = replace(view, summary=with_format(view.summary, view.turns, view.newest_user, self.count))
        self._show(view)
        role = None if view.summary.text is None else self._summary_role()
        seqs = tuple([turn.seq for turn in self.turns])
        self.request = Request(
            view.redactions, view.summary.number, role, self.policy.layout, view.last_seq, seqs
        )
        if not self._plain and (kept := thinking.kept(view, self.policy, self.request)):
            self._kept = kept
            self._drop_thinking(kept.first)

    @property
    def tokens(self) -> int:
        turns = self.turns if self.policy.layout != "strict" else self._strict().turns
        return sum([turn.tokens for turn in turns])

    @property
    def is_over_budget(self) -> bool:
        return self.budget is not None and self.tokens > self.budget

    @property
    def recalled_before(self) -> thinking.EarlierRecall | None:
        """In a tool exchange with thinking: what this read must recall again, and nothing else."""
        return self._kept.recalled if self._kept else None

    @property
    def may_give_way(self) -> bool:
        """Not at the price of thinking that would otherwise stay."""
        return self.budget is not None and (self.is_over_budget or not self._kept)

    def recall_room(self, cap: int | None) -> int:
        if self.budget is None:
            return self.policy.recall_tokens if cap is None else cap
        room = self.budget - self.tokens
        # A tool's result may yet have to fit beside these same recalled turns.
        room = room // 2 if self._kept and not (self.recalled_before and self.recalled_before.seqs) else room
        return room if cap is None else min(room, cap)

    def at_stake(self, cap: int | None) -> tuple[list[Turn], int]:
        """The turns that may give way, and the room that recall would have if all did."""
        if self.budget is None or not self.may_give_way:
            return [], self.recall_room(cap)
        groups, room = at_stake(self._pinned_view, self.policy, self.budget - self._overhead)
        return [turn for members in groups for turn in members], room if cap is None else min(room, cap)

    def divide(self, candidates: Sequence[Candidate], cap: int) -> Division | None:
        if self.budget is None or not self.may_give_way:
            return None
        budget = self.budget - self._overhead
        return divide(self._pinned_view, self.policy, budget, cap, candidates, self.count)

    @property
    def whole_seqs(self) -> set[int]:
        """The turns whose text is there in full, which recall need not bring."""
        return {turn.seq for turn in self.turns}.difference(self.view.summary.changes)

    @property
    def _pinned_view(self) -> View:
        return replace(self.view, turns=with_state_pinned(self.view.turns))

    @property
    def _overhead(self) -> int:
        """What the strict layout adds."""
        return max(0, self.tokens - self.view.tokens)

    def fit(self, resources: StepResources, division: Division | None = None) -> None:
        if self.budget is None or not (division or self.is_over_budget):
            return
        if self._kept:
            self._drop_thinking(self._kept.newest + 1)  # a step would change what stands before it
        view, overhead = self._pinned_view, 0
        if division:
            budget = self.budget - self._overhead - division.recall_tokens
            divided = reduce(view, Fit(self.policy, budget, division.shares), resources)
            # The policy's steps may fall short. Recall then gets less, or the division is given up.
            if divided.decision.ran and divided.view.tokens + self._overhead <= self.budget:
                self._show_reduced(divided)
                self._undivided = view if division.recall_tokens and not self.is_over_budget else None
        while (excess := self.tokens - self.budget) > 0:
            # What the strict layout adds is known only once the turns are chosen.
            overhead += excess if self.steps or view.tokens <= self.budget else 0
            self._show_reduced(_fit(view, self.policy, self.budget, overhead, resources))

    def undivide(self) -> bool:
        """Brings back what gave way, if anything did. The draft may be over its budget again."""
        view, self._undivided = self._undivided, None
        if view:
            self._show(view)
            self.steps = ()
        return view is not None

    def add_recalled(self, recalled: Recalled) -> bool:
        """Returns whether it fits. Turns of other conversations have negative numbers."""
        own = tuple(seq for seq in recalled.seqs if seq > 0)
        if not self.add_own(recalled.message, recalled.tokens, from_elsewhere=own != recalled.seqs):
            return False
        self.request = self.request._replace(
            recalled=own,
            recalled_at=self.view.newest_user,
            recalled_on=recalled.today,
            recalled_parts=tuple((seq, *span) for seq, span in recalled.parts.items() if seq > 0),
        )
        return True

    def add_own(self, message: Message, tokens: int, *, from_elsewhere: bool) -> bool:
        """Adds a message of Turnfold's own if it fits, ahead of any that was added before."""
        # Just before the newest user turn; failing that, after the summary, where no group can be split.
        seqs, newest_user = [turn.seq for turn in self.turns], self.view.newest_user
        place = seqs.index(OWN) + 1 if OWN in seqs else len(seqs)
        # Release 1 took the results of some formats for user turns.
        if newest_user in seqs and role_of(self.turns[seqs.index(newest_user)].message) == "user":
            place = seqs.index(newest_user)
        place = place if self._added_at is None else self._added_at
        self.turns.insert(place, Turn(OWN, message, None, tokens))
        if self.is_over_budget:
            del self.turns[place]
            return False
        self._added_at = place
        if from_elsewhere:
            # Another conversation may change at any time, so no later read can repeat this one.
            self.request = self.request.unrepeatable()
            if self._kept and self._kept.newest >= newest_user:
                self._drop_thinking(self._kept.newest + 1)
        return True

    def finish(self, *, due: bool = False) -> Context:
        if self._kept and not self._kept.survives(self.request, self.view.newest_user):
            self._drop_thinking(self._kept.newest + 1)
        if not self._plain:
            self._limit_cache_marks()
        view, summary, turns = self.view, self.view.summary, self.turns
        covered = self.stored.covered_through if summary.text is not None else 0  # a tiny budget shows none
        lag = max(0, view.last_seq - self.stored.start_after - self.policy.keep) if due else 0
        report = Report(view.last_seq, lag, [], _absent(view.turns, covered, view.last_seq), steps=self.steps)
        if summary.changes or self._shortened:
            changes = {seq: change.how for seq, change in summary.changes.items()}
            how = dict.fromkeys(self._shortened, "shortened") | changes
            report.cleared = [turn.seq for turn in view.turns if how.get(turn.seq) == "cleared"]
            report.shortened = [turn.seq for turn in view.turns if how.get(turn.seq) == "shortened"]
        if self.request.recalled:
            report.recalled = list(self.request.recalled)
            report.recalled_in_part = [seq for seq, _, _ in self.request.recalled_parts]
        if self._undivided:
            report.gave_way = what_gave_way(self._undivided, view, self.count)
        if self.policy.layout == "strict":
            turns, report.merged = self._strict()
        report.seqs = [None if turn.seq == OWN else turn.seq for turn in turns]
        messages: list[Message] = [turn.message for turn in turns]
        messages = messages if self._plain else list(map(as_written, messages))
        return Context(messages, sum([turn.tokens for turn in turns]), summary.body, covered, report)

    def _show_reduced(self, reduction: Reduction) -> None:
        self._show(reduction.view)
        self.steps = reduction.decision.ran
        self.request = self.request.unrepeatable()

    def _show(self, view: View) -> None:
        self.view, summary = view, view.summary
        if summary.text is None:
            self.turns = list(view.turns)
            return
        front = _front(view.turns, summary)
        own = Turn(OWN, summary.message(self._summary_role()), None, summary.tokens)
        before = {turn.seq for turn in front}
        self.turns = [*front, own, *[turn for turn in view.turns if turn.seq not in before]]

    def _summary_role(self) -> str:
        if self.policy.summary_role != "auto":
            return self.policy.summary_role
        opens_with_user = FORMATS[self.view.summary.format].opens_with_user or self.policy.layout == "strict"
        return "user" if opens_with_user else "system"

    def _strict(self) -> strict.Merged:
        return strict.merge(self.turns, FORMATS[self.view.summary.format], self.count)

    def _drop_thinking(self, first_kept: int) -> None:
        if self._kept and first_kept > self._kept.newest:
            self._kept = self._kept._replace(recalled=None)
        self.request = self.request._replace(thinking_from=max(first_kept, self.request.thinking_from))
        self._change(thinking.without_thinking([turn for turn in self.turns if turn.seq < first_kept]))

    def _limit_cache_marks(self) -> None:
        """The oldest go first, and the system prompt's last: its prefix outlasts every fold."""
        marked = [(turn, marks) for turn in self.turns if (marks := count_marks(turn.message))]
        excess = sum(marks for _, marks in marked) - MOST_CACHE_MARKS
        changed: dict[int, Message | None] = {}
        for turn, marks in sorted(marked, key=lambda each: role_of(each[0].message) == "system"):
            if excess > 0:
                changed[turn.seq] = without_marks(turn.message, excess)
            excess -= marks
        self._change(changed)

    def _change(self, messages: dict[int, Message | None]) -> None:
        """A message of None leaves its turn out."""
        if not messages:
            return
        self._shortened.update(messages)
        new = {
            turn.seq: replace(
                turn, message=message, tokens=min(turn.tokens, count_message(message, self.count))
            )
            for turn in self.turns
            if (message := messages.get(turn.seq))
        }
        gone = messages.keys() - new.keys()
        self.turns = [new.get(turn.seq, turn) for turn in self.turns if turn.seq not in gone]
        self.view = replace(
            self.view, turns=[new.get(t.seq, t) for t in self.view.turns if t.seq not in gone]
        )


def _fit(view: View, policy: Policy, budget: int, overhead: int, resources: StepResources) -> Reduction:
    goal = Fit(policy, budget - overhead)
    _, current, fixed = goal.parts(view)
    protected = overhead + sum(turn.tokens for turn in fixed)
    if protected > budget:
        raise BudgetExceeded(
            f"the protected turns (system, pinned and the newest user turn) take {protected:,} tokens, "
            f"and the budget is {budget:,}. Raise max_tokens, or shorten or unpin those turns.",
            budget,
            protected,
            protected,
        )
    reduction = reduce(view, goal, resources)
    needed, decision = overhead + reduction.view.tokens, reduction.decision
    if needed > budget:
        protected += sum(
            turn.tokens for turn in reduction.view.turns if current and turn.seq >= current[0].seq
        )
        tried = f"after {', '.join(decision.chosen)}" if decision.chosen else "and no local step was selected"
        raise BudgetExceeded(
            f"the context takes {needed:,} tokens ({protected:,} of them protected) {tried}; the budget is "
            f"{budget:,}{f' ({decision.note})' if decision.note else ''}. "
            f"Raise max_tokens, or let policy {policy.name!r} run a local step that removes more.",
            budget,
            needed,
            protected,
        )
    return reduction


def _front(turns: Sequence[Turn], summary: Summary) -> list[Turn]:
    """The turns that stand before the summary."""
    front: list[Turn] = []
    held = set(summary.held)
    for turn in turns:
        leading = turn.seq == len(front) + 1 and turn.pinned and role_of(turn.message) == "system"
        if turn.seq > summary.start_after and not leading:
            break
        if turn.pinned or turn.seq in held:
            front.append(turn)
    if FORMATS[summary.format].opens_with_user:
        # The summary goes before a pinned reply, then.
        spoken = (
            i for i, turn in enumerate(front) if role_of(turn.message) != "system" and not state_of(turn)
        )
        first = next(spoken, None)
        if first is not None and role_of(front[first].message) != "user":
            return front[:first]
    return front


def _absent(turns: Sequence[Turn], covered: int, last_seq: int) -> TurnNumbers:
    ranges, expected = [], covered + 1
    for turn in turns:
        if turn.seq >= expected:
            if turn.seq > expected:
                ranges.append(range(expected, turn.seq))
            expected = turn.seq + 1
    if expected <= last_seq:
        ranges.append(range(expected, last_seq + 1))
    return TurnNumbers(ranges)
