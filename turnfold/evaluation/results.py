"""An evaluation's results as plain data: what --json prints, and what the tables are drawn from."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from turnfold.evaluation import costs
from turnfold.evaluation.methods import METHODS
from turnfold.evaluation.plan import Plan
from turnfold.evaluation.run import Outcome
from turnfold.evaluation.samples import Value
from turnfold.evaluation.scoring import Score

Results = dict[str, Any]


def results(plan: Plan, outcomes: Sequence[Outcome], notes: Sequence[str]) -> Results:
    scores = [score for outcome in outcomes for score in outcome.scores]
    return {
        "format": 1,
        "model": plan.settings.model_name,
        "encoder": plan.settings.encoder,
        "answer_model": plan.answerer.model.name if plan.answerer else None,
        "policy": plan.policy.to_dict(),
        "budgets": list(plan.budgets),
        "recall_tokens": plan.recall_tokens,
        "questions": _figures([s for s in scores if not s.question.planted], plan.budgets),
        "facts": _figures([s for s in scores if s.question.planted], plan.budgets),
        "no_query": _no_query(outcomes, scores, plan.budgets[-1]),
        "cost": costs.cost(plan, outcomes),
        "problems": list(_problems(outcomes, scores)),
        "notes": [*notes, *costs.cost_notes(plan, outcomes), *_notes(outcomes)],
        "conversations": [_conversation(plan, outcome) for outcome in outcomes],
    }


def shown_facts(found: Results) -> Iterator[dict[str, Any]]:
    for conversation in found["conversations"]:
        for fact in conversation["shown_facts"]:
            yield {"conversation": conversation["id"], **fact}


def _no_query(outcomes: Sequence[Outcome], scores: Sequence[Score], budget: int) -> dict[str, Any]:
    """Each figure that the labels allow, over the cases of all conversations together."""
    checks: dict[str, list[bool]] = {}
    for outcome in outcomes:
        for name, hits in outcome.carried.checks.items():
            checks.setdefault(name, []).extend(hits)
    checks["planted_facts_kept"] = [
        bool(s.kept) for s in scores if s.question.planted and (s.budget, s.method) == (budget, "facts")
    ]
    return {
        name: {"count": sum(hits), "of": len(hits), "share": fmean(hits)}
        for name, hits in checks.items()
        if hits
    }


def _figures(scores: Sequence[Score], budgets: Sequence[int]) -> list[dict[str, Any]]:
    rows = []
    kinds = sorted({score.question.kind for score in scores})
    for budget in budgets if scores else ():
        for method in METHODS:
            own = [score for score in scores if (score.budget, score.method) == (budget, method)]
            by_kind = {kind: _means([s for s in own if s.question.kind == kind]) for kind in kinds}
            rows.append({"budget": budget, "method": method, **_means(own), "kinds": by_kind})
    return rows


def _means(scores: Sequence[Score]) -> dict[str, Any]:
    answered = [score.answer_score for score in scores if score.answer_score is not None]
    sizes = [score.tokens for score in scores if not score.error] or [0]
    return {
        "count": len(scores),
        **({"kept": sum(bool(s.kept) for s in scores)} if scores[0].question.planted else {}),
        "evidence_recall": fmean(score.recall for score in scores),
        "mean_tokens": round(fmean(sizes)),
        "max_tokens": max(sizes),
        "answered": len(answered),
        "answer_score": fmean(answered) if answered else None,
    }


def _problems(outcomes: Sequence[Outcome], scores: Sequence[Score]) -> Iterator[str]:
    """What makes the figures worse than the model and the policy deserve, or incomplete."""
    for outcome in outcomes:
        if outcome.played.stuck:
            yield f"{outcome.sample.id}: {outcome.played.stuck} Its later turns were scored unfolded."
    over: dict[tuple[str, int], dict[str, str]] = {}
    for score in scores:
        if score.error:
            over.setdefault((score.conversation, score.budget), {})[score.method] = score.error
    for (id, budget), errors in over.items():
        methods, cause = ", ".join(errors), list(errors.values())[-1]
        yield f"{id}: no context fits {budget:,} tokens, which scores 0 for {methods}: {cause}"
    for cause, times in Counter(s.answer_error for s in scores if s.answer_error and not s.error).items():
        yield f"Questions without an answer, left out of the answer score: {times:,}. {cause}"


def _notes(outcomes: Sequence[Outcome]) -> Iterator[str]:
    for cause, times in sum((outcome.played.failures for outcome in outcomes), Counter[str]()).items():
        yield f"Failed attempts to fold: {times:,} {cause}"
    if unfolded := sum(not outcome.played.folds for outcome in outcomes):
        yield f"Conversations that were never folded, and so say nothing about folds: {unfolded:,}."
    recent = sum(
        question.planted and question.evidence[0] > outcome.summarized_through
        for outcome in outcomes
        for question in outcome.sample.questions
    )
    if recent:
        yield f"Planted facts that no summary covers yet: {recent:,}."
    if recent := sum(v.turn > each.summarized_through for each in outcomes for v in each.sample.values):
        yield f"Values that no summary covers, and that so say nothing about folds: {recent:,}."
    if any(outcome.sample.filler is not None for outcome in outcomes) and not any(
        outcome.carried.checks["facts_from_filler"] for outcome in outcomes
    ):
        yield "No facts are shown, so there is no share that comes from filler."


def _conversation(plan: Plan, outcome: Outcome) -> dict[str, Any]:
    played, sample = outcome.played, outcome.sample
    # Two questions may be equal, so they are told apart by identity.
    by_question: dict[int, list[dict[str, Any]]] = {}
    for score in outcome.scores:
        by_question.setdefault(id(score.question), []).append(_score(score))
    return {
        "id": sample.id,
        "turns": len(sample.turns),
        "tokens": sum(turn.tokens for turn in sample.turns),
        "folds": played.folds,
        "failed_attempts": played.failures.total(),
        "stuck": played.stuck,
        "model_calls": played.model_calls,
        "prompt_tokens": played.prompt_tokens,
        "completion_tokens": played.completion_tokens,
        "cost": costs.figures([played.bill], plan.budgets, plan.pricing.prices)
        if played.bill and plan.pricing
        else None,
        "summarized_through": outcome.summarized_through,
        "summary": outcome.summary,
        "shown_facts": [
            {
                "turn": fact.seq,
                "speaker": fact.speaker,
                "text": fact.text,
                "replaced_by": fact.replaced_by,
                **({} if sample.filler is None else {"filler": fact.seq in sample.filler}),
            }
            for fact in outcome.carried.facts
        ],
        "stale_values": list(map(_value, outcome.carried.stale)),
        "wrongly_replaced_values": list(map(_value, outcome.carried.wrongly_replaced)),
        "questions": [
            {
                "question": question.text,
                "answers": list(question.answers),
                "kind": question.kind,
                "evidence": list(question.evidence),
                "planted": question.planted,
                "scores": by_question[id(question)],
            }
            for question in sample.questions
        ],
    }


def _value(value: Value) -> dict[str, Any]:
    return {"turn": value.turn, "slot": value.slot, "value": value.text}


def _score(score: Score) -> dict[str, Any]:
    fields = {
        "budget": score.budget,
        "method": score.method,
        "tokens": score.tokens,
        "evidence_recall": score.recall,
        "kept": score.kept,
        "reply": score.reply,
        "answer_score": score.answer_score,
        "error": score.error or score.answer_error,
    }
    return {key: value for key, value in fields.items() if value is not None}
