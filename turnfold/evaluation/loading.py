"""Reads a file's conversations, with the labels that belong to each."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from turnfold.errors import InvalidFile, InvalidMessage
from turnfold.evaluation.labels import Labels, read_labels
from turnfold.evaluation.samples import Sample
from turnfold.evaluation.wording import mentions
from turnfold.messages.checks import check_query, new_turn
from turnfold.messages.text import plain_text
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.settings import Settings
from turnfold.transfer.read import open_file
from turnfold.transfer.records import Conversation, ReadOptions, broken, shown
from turnfold.transfer.spool import Spool

_LABELLED_FORMATS = frozenset({"JSON", "ShareGPT", "Turnfold export"})
_PREFERENCE = "preference"  # the kind of question whose evidence states one


def load_samples(
    path: Path,
    options: ReadOptions,
    settings: Settings,
    *,
    ids: Collection[str] = (),
    most: int,
    all_judging: bool = False,
) -> tuple[list[Sample], list[str]]:
    """Up to `most` conversations, preferring those with labels and then the longest; and notes.

    `all_judging` lifts the limit for a file whose labels judge the facts.
    """
    if str(path) == "-" or (path.exists() and not path.is_dir() and not path.is_file()):
        raise InvalidFile("the conversations are read twice, so they cannot come from a pipe. Name a file.")
    with open_file(path, options) as spool:
        labels = read_labels(path, options.encoding) if _LABELLED_FORMATS.intersection(spool.formats) else []
        if labels and options.order == "time":
            raise InvalidFile("labels count turns as they are listed. Leave out --order time.")
        if all_judging and any(each.values or each.filler or _preferences(each) for each in labels):
            most = max(most, len(labels))
        numbered = enumerate(_samples(spool, labels, settings))
        wanted = (each for each in numbered if not ids or each[1].id in ids)
        best = heapq.nlargest(
            max(most, len(ids)), wanted, key=lambda each: (each[1].is_labelled, len(each[1].turns))
        )
        notes = [f"{note}: {times:,}." for note, times in spool.notes.items()]
    samples = [sample for _, sample in sorted(best, key=lambda each: each[0])]
    for id in sorted(set(ids) - {sample.id for sample in samples}):
        raise InvalidFile(f"{path} holds no conversation {shown(id)}. Check --conversation.")
    if not samples:
        raise InvalidFile(f"{path} holds no messages.")
    if not ids and spool.conversations > most:
        notes.append(
            f"Took the {most:,} longest of {spool.conversations:,} conversations; see --max-conversations."
        )
    return samples, notes


def _samples(spool: Spool, labels: list[Labels], settings: Settings) -> Iterator[Sample]:
    by_id: dict[str, Labels] = {}
    by_line: dict[int, Labels] = {}
    starts = Counter(conversation.line for conversation in spool)
    for each in labels:
        if each.id is None:
            if starts[each.line] != 1:
                raise broken(each.source, each.line, 'give each conversation with labels an "id".')
            by_line[each.line] = each
        elif _asked(by_id.setdefault(spool.options.prefix + each.id, each)) != _asked(each):
            cause = f"the id {shown(each.id)} has other questions or labels above. Merge the two lists."
            raise broken(each.source, each.line, cause)
    for conversation in spool:
        sample = Sample(conversation.id, list(_turns(conversation, settings)))
        own = by_id.pop(conversation.id, None) or by_line.pop(conversation.line, None)
        if sample.turns:
            yield _with_labels(sample, own, settings) if own else sample
    for each in (*by_id.values(), *by_line.values()):
        what = "questions" if each.questions else "labels"
        raise broken(each.source, each.line, f'these {what} have no "turns" beside them.')


def _asked(labels: Labels) -> list[object]:
    return [*(label for _, label in (*labels.questions, *labels.values)), labels.filler]


def _preferences(labels: Labels) -> list[int]:
    return sorted({seq for _, q in labels.questions if q.kind.lower() == _PREFERENCE for seq in q.evidence})


def _turns(conversation: Conversation, settings: Settings) -> Iterator[Turn]:
    for turn in conversation.turns:
        try:
            new_turn(turn.message, settings)
        except InvalidMessage as error:
            raise broken(conversation.source, turn.line, error) from None
        yield Turn(turn.seq, turn.message, turn.created_at, count_message(turn.message), turn.pinned)


def _with_labels(sample: Sample, labels: Labels, settings: Settings) -> Sample:
    size = len(sample.turns)
    if labels.turns != size:
        raise broken(
            labels.source,
            labels.line,
            f'the conversation has {size:,} turns, but its "turns" lists {labels.turns or 0:,}, so labels '
            'could name the wrong ones. Write each message, the system prompt too, as one item of "turns".',
        )
    for number, (line, question) in enumerate(labels.questions, 1):
        try:
            check_query(question.text, settings)
        except InvalidMessage as error:
            raise broken(labels.source, line, f"question {number}: {error}") from None
        for seq in question.evidence:
            if seq > size:
                cause = f"but the conversation ends at turn {size:,}"
            elif not plain_text(sample.turns[seq - 1].message).strip():
                cause = "which has no text"
            else:
                continue
            raise broken(
                labels.source, line, f"question {number}: its evidence is turn {seq}, {cause}. Count from 1."
            )
    for number, (line, value) in enumerate(labels.values, 1):
        if value.turn > size:
            cause = f"it names turn {value.turn}, but the conversation ends at turn {size:,}. Count from 1."
        elif not mentions(plain_text(sample.turns[value.turn - 1].message), [value.text]):
            cause = f"turn {value.turn} does not hold {shown(value.text)}. Use its words, and count from 1."
        else:
            continue
        raise broken(labels.source, line, f"value {number}: {cause}")
    preferences = _preferences(labels)
    # A preference that was planted in a filler chat is worth remembering all the same.
    filler = frozenset(seq for seq, mark in labels.filler.items() if mark).difference(preferences)
    return replace(
        sample,
        questions=[question for _, question in labels.questions],
        filler=filler if labels.filler else None,
        preferences=preferences,
        values=[value for _, value in labels.values],
    )
