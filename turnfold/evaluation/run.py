"""An evaluation from start to end."""

from collections.abc import Callable
from dataclasses import dataclass

from turnfold.evaluation.carrying import Carried, measure
from turnfold.evaluation.methods import METHODS
from turnfold.evaluation.pipeline import pipeline
from turnfold.evaluation.plan import Plan
from turnfold.evaluation.playing import Played, Player
from turnfold.evaluation.samples import Sample
from turnfold.evaluation.scoring import Score, score
from turnfold.transfer.progress import show_progress


@dataclass(frozen=True)
class Outcome:
    sample: Sample
    played: Played
    summary: str | None
    summarized_through: int
    scores: list[Score]
    carried: Carried


def evaluate(plan: Plan, warn: Callable[[str], None]) -> list[Outcome]:
    outcomes, answerer, done = [], plan.answerer, 0
    total = sum(len(sample.questions) for sample in plan.samples) * len(plan.budgets) * len(METHODS)
    with pipeline(plan.settings, plan.policy, plan.database_url) as running:
        with show_progress("Playing", "turns") as progress:
            all_played = Player(running, plan, progress, warn).play()
        with show_progress("Scoring", "contexts") as progress:
            for sample, played in zip(plan.samples, all_played, strict=True):
                asked = set(answerer.chosen(sample)) if answerer else ()
                scores = []
                for budget in plan.budgets if sample.questions else ():
                    for each, prompt in score(running.tf, played.id, sample, budget, plan.recall_tokens):
                        if answerer and each.question in asked and each.method in answerer.methods:
                            answerer.answer(each, prompt)
                        scores.append(each)
                        progress(done := done + 1, total)
                # The policy's own budget may be too small to read with.
                context = running.tf.context(played.id, max_tokens=2**31 - 1)
                carried = measure(sample, context)
                outcomes.append(
                    Outcome(sample, played, context.summary, context.summarized_through, scores, carried)
                )
    return outcomes
