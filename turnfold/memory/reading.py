"""Reads some turns as the local judge sees them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from turnfold.memory.neighbours import statements
from turnfold.memory.questions import last_question, may_be_an_answer
from turnfold.memory.reuse import reused
from turnfold.memory.secrets import MASK, answered_with, masked, repeated_in, secrets_in
from turnfold.memory.sources import Source, sources
from turnfold.memory.statements import Statement
from turnfold.messages.turn import Turn
from turnfold.steps.facts import Notes


class Reading(NamedTuple):
    stated: list[tuple[Source, Statement]]  # by the user
    others: list[Source]  # replies, tool calls and results
    secrets: frozenset[str]  # masked in both
    open_frame: str
    user_turns: list[int]


def read_turns(turns: Sequence[Turn], question: str, notes: Notes, *, keep_secrets: bool) -> Reading:
    """`question` and `notes` are what the turns before these left."""
    own, others = sources(turns)
    size = sum(len(source.text) + 200 for source in (*own, *others)) // 20  # `statements` counts its own
    key = (tuple(own), tuple(others), question, notes.secrets, keep_secrets)
    own, others, questions, secrets = reused(
        key, size, lambda: _prepared(own, others, question, notes.secrets, keep_secrets)
    )
    stated: list[tuple[Source, Statement]] = []
    open_frame = notes.open_frame
    for source, asked in zip(own, questions, strict=True):
        found, open_frame = _judged(source.text, asked, open_frame)
        stated += ((source, statement) for statement in found)
    return Reading(stated, others, secrets, open_frame, sorted({source.seq for source in own}))


def _judged(text: str, question: str, open_frame: str) -> tuple[list[Statement], str]:
    def judged() -> tuple[list[Statement], str]:
        found, left_open = statements(text, question, open_frame)
        return [_without_its_secret(each) if MASK in each.text else each for each in found], left_open

    return reused((text, question, open_frame), len(text), judged)


def _without_its_secret(statement: Statement) -> Statement:
    """What is left of "My password is ..." is worth nothing."""
    return (
        statement
        if statement.is_protected or statement.verdict.kind == "rule"
        else replace(statement, weight=0)
    )


def _prepared(
    own: list[Source], others: list[Source], question: str, digests: Sequence[str], keep_secrets: bool
) -> tuple[list[Source], list[Source], list[str], frozenset[str]]:
    questions = list(_questions(own, others, question))
    if keep_secrets:
        return own, others, questions, frozenset()
    text = "\n\n.\n\n".join(source.text for source in (*own, *others))
    answers = (
        answered_with(asked, source.text) for source, asked in zip(own, questions, strict=True) if asked
    )
    secrets = frozenset(secrets_in(text)).union(repeated_in(text, digests), *answers)
    if secrets:
        own, others = (
            [each._replace(text=masked(each.text, secrets)) for each in part] for part in (own, others)
        )
        questions = [masked(asked, secrets) for asked in questions]
    return own, others, questions, secrets


def _questions(own: list[Source], others: list[Source], question: str) -> Iterator[str]:
    replies = {source.seq: source.text for source in others if source.role == "assistant"}
    for index, source in enumerate(own):
        if not may_be_an_answer(source.text):
            yield ""
        elif source.seq - 1 in replies:
            yield last_question(replies.pop(source.seq - 1))
        else:
            yield "" if index else question
