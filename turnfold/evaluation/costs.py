"""The bills of an evaluation as plain data."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from turnfold.evaluation.metering import Bill
from turnfold.evaluation.methods import METHODS, TITLES
from turnfold.evaluation.plan import Plan
from turnfold.evaluation.pricing import Prices, Usage
from turnfold.evaluation.run import Outcome


def cost(plan: Plan, outcomes: Sequence[Outcome]) -> dict[str, Any] | None:
    if plan.pricing is None:
        return None
    bills = [outcome.played.bill for outcome in outcomes if outcome.played.bill]
    return {
        "prices": asdict(plan.pricing.prices),
        "cache": asdict(plan.pricing.cache),
        "untimed_seconds": plan.untimed_seconds,
        "conversations": len(bills),
        **figures(bills, plan.budgets, plan.pricing.prices),
    }


def figures(bills: Sequence[Bill], budgets: Sequence[int], prices: Prices) -> dict[str, Any]:
    """Ratios are of the sums, so a long conversation weighs as much as it does on an invoice."""
    sent = sum(bill.summarizer.prompt_tokens for bill in bills)
    written = sum(bill.summarizer.completion_tokens for bill in bills)
    folding = prices.of_summarizer(sent, written)
    whole = sum((bill.whole for bill in bills), Usage())
    baseline = prices.of_input(whole)

    def priced(usage: Usage, summarizer: float) -> dict[str, Any]:
        input = prices.of_input(usage)
        return {
            "tokens": usage.tokens,
            "cached_tokens": usage.cached,
            "written_tokens": usage.written,
            "input_cost": input,
            "summarizer_cost": summarizer,
            "total_cost": input + summarizer,
            "input_ratio": input / baseline if baseline else None,
            "total_ratio": (input + summarizer) / baseline if baseline else None,
        }

    return {
        "requests": sum(bill.requests for bill in bills),
        "summarizer": {
            "calls": sum(bill.summarizer.calls for bill in bills),
            "prompt_tokens": sent,
            "completion_tokens": written,
            "estimated": any(bill.is_estimated for bill in bills),
        },
        "whole_history": priced(whole, 0),
        "methods": [
            {
                "budget": budget,
                "method": method,
                **priced(
                    sum((bill.usage[budget, method] for bill in bills), Usage()),
                    0 if method == "truncation" else folding,
                ),
                "over_budget": sum(bill.over_budget[budget, method] for bill in bills),
            }
            for budget in budgets
            for method in METHODS
        ],
    }


def cost_notes(plan: Plan, outcomes: Sequence[Outcome]) -> Iterator[str]:
    priced = [(each.sample, each.played.bill) for each in outcomes if each.played.bill]
    if 0 < len(priced) < len(outcomes):
        yield f"Priced the first {len(priced):,} of {len(outcomes):,} conversations; see --max-priced."
    if untimed := sum(turn.created_at is None for sample, _ in priced for turn in sample.turns):
        yield (
            f"Turns with no time, priced as if each came {plan.untimed_seconds:g} s after the one before: "
            f"{untimed:,}. See --untimed-seconds."
        )
    for budget in plan.budgets:
        counts = {method: sum(bill.over_budget[budget, method] for _, bill in priced) for method in METHODS}
        if over := ", ".join(
            f'{count:,} for "{TITLES[method]}"' for method, count in counts.items() if count
        ):
            yield f"Requests that do not fit {budget:,} tokens, priced as that many uncached: {over}."
