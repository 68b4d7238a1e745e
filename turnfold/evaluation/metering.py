"""Makes each method's requests while a conversation is played, and adds up what they would be billed."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from turnfold.client import Turnfold
from turnfold.errors import BudgetExceeded
from turnfold.evaluation import timeline
from turnfold.evaluation.methods import Method, truncate, without_facts
from turnfold.evaluation.pricing import CacheRule, Part, Prices, PromptCache, Usage
from turnfold.evaluation.samples import Sample
from turnfold.formats import Message, role_of
from turnfold.messages.text import plain_text
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy
from turnfold.settings import Settings
from turnfold.transfer.estimate import Backlog, Estimate

USUAL_REQUESTS = 2000  # each takes two reads for each budget, so a large file is priced in part


@dataclass(frozen=True)
class Pricing:
    prices: Prices = field(default_factory=Prices.with_defaults)
    cache: CacheRule = field(default_factory=CacheRule)
    most_conversations: int | None = None

    def count_priced(self, samples: Sequence[Sample]) -> int:
        """How many of the conversations are priced, from the first on."""
        if self.most_conversations:
            return min(self.most_conversations, len(samples))
        count = requests = 0
        while count < len(samples) and requests < USUAL_REQUESTS:
            requests += len(timeline.requests(samples[count]))
            count += 1
        return count


@dataclass
class Bill:
    """What one conversation was sent, by budget and method, and what its folds took."""

    requests: int = 0
    whole: Usage = field(default_factory=Usage)
    usage: dict[tuple[int, Method], Usage] = field(default_factory=lambda: defaultdict(Usage))
    over_budget: Counter[tuple[int, Method]] = field(default_factory=Counter)
    summarizer: Estimate = field(default_factory=Estimate)
    is_estimated: bool = False  # the summarizer's part


class Meter:
    """One conversation's caches: each budget and method has its own, as if it were the only one in use."""

    def __init__(
        self,
        tf: Turnfold,
        id: str,
        sample: Sample,
        budgets: Sequence[int],
        recall_tokens: int | None,
        rule: CacheRule,
    ) -> None:
        self.bill = Bill()
        self._tf, self._id, self._turns = tf, id, sample.turns
        self._budgets, self._recall_tokens = budgets, recall_tokens
        self._requests = timeline.requests(sample)
        self._caches: dict[object, PromptCache] = defaultdict(lambda: PromptCache(rule))
        self._parts: dict[str, Part] = {}
        self._history: list[Part] = []
        self._query = ""
        self._now = 0.0

    def note(self, turn: Turn, pause: float) -> None:
        """Call it once the turn is stored, and any fold that it made due has finished."""
        self._now += pause
        self._history.append(self._part(turn.message))
        if role_of(turn.message) == "user":
            # Requests after tool results repeat it, so that they recall the same turns.
            self._query = plain_text(turn.message)[: self._tf.settings.max_query_length]
        if turn.seq in self._requests:
            self.bill.requests += 1
            self.bill.whole += self._caches["whole"].send(self._history, self._now)
            for budget in self._budgets:
                self._request(budget)

    def _request(self, budget: int) -> None:
        tf, id = self._tf, self._id
        plain = cache(lambda: tf.context(id, max_tokens=budget))
        self._send(budget, "truncation", lambda: truncate(self._turns[: len(self._history)], budget))
        self._send(budget, "summary", lambda: without_facts(plain()))
        self._send(budget, "facts", lambda: plain().messages)
        options: dict[str, Any] = {"query": self._query, "recall_tokens": self._recall_tokens}
        self._send(budget, "recall", lambda: tf.context(id, max_tokens=budget, **options).messages)

    def _send(self, budget: int, method: Method, make: Callable[[], Sequence[Message]]) -> None:
        try:
            request = list(map(self._part, make()))
        except BudgetExceeded:
            request = []
        if request and (method != "truncation" or request[-1] == self._history[-1]):
            usage = self._caches[budget, method].send(request, self._now)
        else:
            # A method must not look cheap for failing to hold the turn that is to be answered.
            usage = Usage(uncached=budget)
            self.bill.over_budget[budget, method] += 1
        self.bill.usage[budget, method] += usage

    def _part(self, message: Message) -> Part:
        text = json.dumps(message)
        if text not in self._parts:
            self._parts[text] = Part(len(self._parts), count_message(message))
        return self._parts[text]


def estimate_folds(
    turns: Sequence[Turn], folds: Sequence[Any], policy: Policy, settings: Settings
) -> Estimate:
    """What a model would have been sent for the same ranges, if it always wrote as much as it may."""
    estimate, covered = Estimate(), 0
    for fold in folds:
        # A fold that only trims covers nothing new.
        if fold.through > covered:
            backlog = Backlog(policy, settings)
            backlog.extend(turns[covered : fold.through])
            backlog.add_whole_to(estimate, follows_summary=covered > 0)
            covered = fold.through
    return estimate
