"""Estimates what folding an imported backlog will cost, by packing it as the summarizer would."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from turnfold.messages.groups import group
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy
from turnfold.policy.due import Unfolded, choose_cut
from turnfold.settings import LOCAL_MODEL, Settings
from turnfold.summarizers import prompt
from turnfold.summarizers.transcript import read_piece

_FACTS_REPLY = 480  # the room that a reply has for facts
_KNOWN_FACTS = 400  # the most that a prompt repeats of earlier facts


@dataclass(slots=True)
class Estimate:
    conversations: int = 0  # that will be folded
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0  # if every reply is as long as asked for


@cache
def _instructions() -> int:
    return sum(map(count_message, prompt.build([], "@000000", 150, prompt.ATTEMPTS[0].facts, "")))


class Backlog:
    """One conversation's unsummarized turns, seen one at a time."""

    def __init__(self, policy: Policy, settings: Settings) -> None:
        self._policy = policy.with_local_summarizer() if settings.model == LOCAL_MODEL else policy
        window = settings.model_window
        summary = min(policy.summary_tokens, window // 4)
        self._reply = min(summary + _FACTS_REPLY, window // 3)
        self._carried = summary + min(_KNOWN_FACTS, window // 10)
        reply_room = min(int(summary * prompt.ATTEMPTS[0].room) + _FACTS_REPLY, window // 3)
        self._room = max(window - reply_room - _instructions() - self._carried, 96)
        self._kept: deque[Turn] = deque()  # the newest, among which the cut falls
        self._turns = self._tokens = self._shown = self._calls = self._free = 0

    def extend(self, turns: Iterable[Turn]) -> None:
        for turn in turns:
            self._turns += 1
            self._tokens += 0 if turn.pinned else turn.tokens
            self._kept.append(turn)
            if len(self._kept) > self._policy.keep + 1:
                self._fold_oldest()

    def add_to(self, estimate: Estimate) -> None:
        policy, last_seq = self._policy, self._kept[-1].seq if self._kept else 0
        unfolded = Unfolded(self._turns, self._tokens, idle_seconds=math.inf)  # an import goes quiet
        if not unfolded.is_due(policy):
            return
        cut = choose_cut(group(list(self._kept)), policy, unfolded, last_seq, newest_user=0)
        while self._kept[0].seq <= cut:
            self._fold_oldest()
        estimate.conversations += bool(self._calls)
        self._add_calls(estimate, follows_summary=False)

    def add_whole_to(self, estimate: Estimate, *, follows_summary: bool) -> None:
        """For a fold that is known to take all of these turns."""
        while self._kept:
            self._fold_oldest()
        self._add_calls(estimate, follows_summary=follows_summary)

    def _add_calls(self, estimate: Estimate, *, follows_summary: bool) -> None:
        if self._calls and self._policy.calls_a_model:
            carried = (self._calls - 1 + follows_summary) * self._carried
            estimate.calls += self._calls
            estimate.prompt_tokens += self._shown + self._calls * _instructions() + carried
            estimate.completion_tokens += self._calls * self._reply

    def _fold_oldest(self) -> None:
        turn = self._kept.popleft()
        shown = 0 if turn.pinned else read_piece([turn], 0, 10**9).tokens
        self._shown += shown
        if shown > self._free:
            pieces = -(-shown // self._room)
            self._calls += pieces
            self._free = pieces * self._room
        self._free -= shown
