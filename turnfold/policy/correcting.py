"""What `remember` and `forget` make of a conversation's corrections, and of the summaries that it has."""

from collections.abc import Sequence
from dataclasses import replace

from turnfold.errors import LimitExceeded
from turnfold.memory import added
from turnfold.memory.forgotten import facts_without, summary_without, text_without
from turnfold.memory.layout import render_facts
from turnfold.policy.definition import Policy
from turnfold.policy.view import Summary
from turnfold.steps.corrections import MOST_ADDED, MOST_FORGOTTEN, Added, Corrections, Forgotten
from turnfold.steps.facts import facts_json, notes_json
from turnfold.text.tokens import count_text


def with_added(corrections: Corrections, new: Added) -> Corrections:
    """A text that is there already moves to the end."""
    facts = (*(each for each in corrections.added if each.id != new.id), new)
    advice = "Forget some of them first. Nothing was stored."
    if len(facts) > MOST_ADDED:
        raise LimitExceeded(f"the conversation has {MOST_ADDED} added facts, which is the limit. {advice}")
    if (tokens := count_text(added.render(facts))) > added.MOST_TOKENS:
        raise LimitExceeded(
            f"the conversation's added facts would take {tokens:,} tokens; the limit is "
            f"{added.MOST_TOKENS:,}. {advice}"
        )
    return corrections._replace(added=facts)


def with_forgotten(corrections: Corrections, new: Forgotten) -> Corrections:
    """Added facts that repeat it go too."""
    forgotten = (*(each for each in corrections.forgotten if each.id != new.id), new)
    if len(forgotten) > MOST_FORGOTTEN:
        raise LimitExceeded(
            f"the conversation has {MOST_FORGOTTEN:,} forgotten facts, which is the limit. "
            "Redact the fact's turn instead. Nothing was changed."
        )
    left = (
        each._replace(text=" ".join(text_without(None, each.text, [new]).split()))
        for each in corrections.added
    )
    return Corrections(tuple(each for each in left if each.text and each.id != new.id), forgotten)


def without(summary: Summary, forgotten: Sequence[Forgotten], policy: Policy) -> Summary:
    """Returns `summary` itself if it holds nothing that was forgotten."""
    if summary.text is None:
        return summary
    before = summary.facts
    text, facts = summary_without(summary.text, forgotten), facts_without(before, forgotten)
    if (text, facts) == (summary.text, before):
        return summary
    return replace(
        summary,
        text=text,
        facts_text=render_facts(facts, policy.facts_tokens),
        facts_json=facts_json(facts),
        notes_json=notes_json(summary.notes, facts),
    ).counted(count_text)
