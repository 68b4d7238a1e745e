"""Runs a compression, checks what it returned, and carries the facts forward."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from turnfold.errors import StepFailed
from turnfold.formats import role_of
from turnfold.memory import added
from turnfold.memory.carry import Memory, awaiting_answer, remember, without_private, working_set
from turnfold.memory.forgotten import facts_without, turns_without
from turnfold.memory.layout import render_facts
from turnfold.memory.reuse import reusing
from turnfold.messages.groups import Group, group, opening_replies
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Step
from turnfold.policy.goals import Fold, Goal
from turnfold.policy.view import Summary, View
from turnfold.steps.facts import Fact, Notes, facts_json, notes_json
from turnfold.steps.handlers import CompressInput, Compression, Position
from turnfold.steps.model import Model
from turnfold.text.storable import storable
from turnfold.text.tokens import Counter

LEAST_TEXT_TOKENS = 24
_OLDEST_TOKENS, _NEWEST_TOKENS = 12_000, 4_000


class Compressed(NamedTuple):
    view: View
    facts: tuple[Fact, ...] = ()  # new or changed
    prompt_version: str | None = None
    first_seq: int = 0  # the first and last turn that the step was shown
    last_seq: int = 0


@reusing()
def compress(
    view: View, goal: Goal, step: Step, run: Callable[[Any], Any], model: Model, count: Counter
) -> Compressed:
    """Returns `view` itself if there was nothing to compress."""
    policy, before = goal.policy, view.summary
    groups, room, text_room = goal.range(view)
    folding = isinstance(goal, Fold)
    start = (before.resume if folding else None) or Position(0)
    turns = tuple(t for members in groups for t in members if not t.pinned and t.seq >= start.seq)
    if not folding:
        turns = _worth_reading(turns)
    if not turns and (folding or before.text is None):
        return Compressed(view)

    memory, corrections = _memory(before, goal), before.corrections
    if memory.notes.forgotten != len(corrections.forgotten):
        start = Position(start.seq)  # an offset counts the characters of the turn as the step saw it
    cap = policy.summary_tokens if text_room is None else min(policy.summary_tokens, text_room)
    result = Compression("")
    if folding or cap >= LEAST_TEXT_TOKENS:
        offset = start.offset if turns and turns[0].seq == start.seq else 0
        attempt = goal.attempt if isinstance(goal, Fold) else 0
        facts_room = policy.facts_tokens
        if room is not None:
            facts_room = max(0, min(facts_room, room - cap - LEAST_TEXT_TOKENS))
        request = CompressInput(
            turns_without(turns, corrections.forgotten),
            before.text or None,
            memory.facts,
            cap,
            model,
            step.params,
            offset,
            attempt,
            count,
            facts_room,
            memory.notes,
            policy.keep_secrets,
        )
        result = _checked(run(request), request, step, folding)

    resume = result.resume
    read = [t for t in turns if resume is None or Position(t.seq) < resume]
    # A turn that comes in pieces gave its facts with the first, unless a model has found more.
    is_continued = bool(read and start.offset and read[0].seq == start.seq and not result.claims)
    remembered = remember(
        memory, read[is_continued:], result.claims, keep_secrets=policy.keep_secrets, corrections=corrections
    )
    text = without_private(result.text, remembered, keep_secrets=policy.keep_secrets)
    while text != result.text and count(text) > cap:  # a mask may be longer than its secret
        text = text.rpartition("\n" if "\n" in text else " ")[0] or text[: len(text) // 2]
    facts, notes = remembered.memory
    if answer := next((turn for turn in view.turns if read and turn.seq == read[-1].seq + 1), None):
        question = awaiting_answer(read[-1], answer, keep_secrets=policy.keep_secrets)
        facts += facts_without(question, corrections.forgotten)
    facts = working_set(facts, policy.facts_tokens)
    summary = _with_facts(replace(before, text=text), facts, notes, policy.facts_tokens, room, count)
    if summary.text is None and folding:
        raise StepFailed(f"step {step.id!r} returned an empty summary.")

    done = [members for members in groups if resume is None or members[-1].seq < resume.seq]
    if room is not None:
        done = _still_gone(done, view, room - summary.tokens, has_summary=summary.text is not None)
    gone = {turn.seq for members in done for turn in members if not turn.pinned} - {view.newest_user}
    through = done[-1][-1].seq if done else before.covered_through
    if folding:
        read_through = max(before.read_through, through, read[-1].seq)
        unfinished = resume if resume and resume > Position(through + 1) else None
        summary = replace(summary, covered_through=through, read_through=read_through, resume=unfinished)
    summary = replace(summary, start_after=max(before.start_after, through))
    visible = [turn for turn in view.turns if turn.seq not in gone]
    first, last = (read[0].seq, read[-1].seq) if read else (0, 0)
    return Compressed(
        replace(view, summary=summary, turns=visible), remembered.new, result.prompt_version, first, last
    )


def _memory(summary: Summary, goal: Goal) -> Memory:
    notes = summary.notes
    if isinstance(goal, Fold) and goal.withdrawals:
        later = [each for each in goal.withdrawals if each.seq > summary.covered_through]
        notes = notes._replace(withdrawals=(*notes.withdrawals, *later))
    return Memory(summary.facts, notes)


def _worth_reading(turns: tuple[Turn, ...]) -> tuple[Turn, ...]:
    """A request cannot wait for a whole backlog: it reads the user's oldest turns, then the newest."""
    if sum(turn.tokens for turn in turns) <= _OLDEST_TOKENS + _NEWEST_TOKENS:
        return turns
    chosen = {}
    said = [turn for turn in turns if role_of(turn.message) == "user"]
    for room, ordered in ((_OLDEST_TOKENS, said), (_NEWEST_TOKENS, turns[::-1])):
        for turn in ordered:
            if room > 0 and turn.seq not in chosen:
                chosen[turn.seq] = turn
                # One pasted document must not use up the room.
                room -= min(turn.tokens, _NEWEST_TOKENS // 4)
    return tuple(chosen[seq] for seq in sorted(chosen))


def _still_gone(taken: list[Group], view: View, spare: int, *, has_summary: bool) -> list[Group]:
    """Gives the newest groups back while they fit in the room that the summary did not use."""
    count = len(taken)
    while count and (spare := spare - sum(turn.tokens for turn in taken[count - 1])) >= 0:
        count -= 1
    if has_summary:
        return taken[:count]
    gone = {turn.seq for members in taken[:count] for turn in members}
    rest = [
        members for members in group([t for t in view.turns if t.seq not in gone]) if not members[0].pinned
    ]
    return [*taken[:count], *rest[: opening_replies(rest, view.newest_user)]]


def _checked(result: object, request: CompressInput, step: Step, folding: bool) -> Compression:
    owner = f"step {step.id!r}"
    if isinstance(result, str):
        result = Compression(result)
    if not isinstance(result, Compression) or not isinstance(result.text, str):
        raise StepFailed(f"{owner} must return the summary's text.")
    text = storable(result.text).strip()
    if folding and not text:
        raise StepFailed(f"{owner} returned an empty summary.")
    if (tokens := request.count(text)) > request.max_tokens:
        raise StepFailed(f"{owner} returned a summary of {tokens} tokens; the cap is {request.max_tokens}.")
    resume = result.resume
    if resume is not None and not (folding and _advances(resume, request.turns, request.offset)):
        raise StepFailed(f"{owner} returned a position to resume from that is not within its turns.")
    return replace(result, text=text)


def _advances(resume: Position, turns: Sequence[Turn], offset: int) -> bool:
    return Position(turns[0].seq, offset) < resume and any(turn.seq == resume.seq for turn in turns)


def _with_facts(
    summary: Summary, facts: Sequence[Fact], notes: Notes, cap: int, room: int | None, count: Counter
) -> Summary:
    summary = replace(
        summary, facts_text="", facts_json=facts_json(facts), notes_json=notes_json(notes, facts)
    )
    if room is not None and summary.added_text:
        # Added and quoted facts may each take half of the room, and what the other leaves.
        bare = replace(summary, added_text="")
        spare = room - bare.counted(count).tokens
        quoted = count(render_facts(facts, min(cap, spare // 2), count))
        summary = replace(summary, added_text=added.render_within(summary.added, spare - quoted - 2, count))
    if room is not None:
        cap = min(cap, room - summary.counted(count).tokens - 1)
    while True:
        shown = replace(summary, facts_text=render_facts(facts, cap, count) if cap > 0 else "").counted(count)
        if room is None or shown.tokens <= room or not shown.facts_text:
            break
        cap -= shown.tokens - room
    if not shown.body or (room is not None and shown.tokens > room):
        return replace(shown, text=None, facts_text="", added_text="", tokens=0)
    return shown
