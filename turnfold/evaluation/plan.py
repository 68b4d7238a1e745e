"""What an evaluation is to do."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from turnfold.evaluation.answering import Answerer
from turnfold.evaluation.metering import Pricing
from turnfold.evaluation.samples import Sample
from turnfold.policy.definition import Policy
from turnfold.settings import Settings


@dataclass(frozen=True)
class Plan:
    samples: Sequence[Sample]
    budgets: Sequence[int]
    settings: Settings
    policy: Policy = field(default_factory=Policy)
    answerer: Answerer | None = None
    fold_seconds: float = 600
    database_url: str | None = None
    recall_tokens: int | None = None
    pricing: Pricing | None = None
    untimed_seconds: float = 0  # before a turn that has no time
