"""Puts facts among the first turns of a conversation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from turnfold.evaluation.samples import PlantedFact, Question, Sample
from turnfold.evaluation.wording import mentions
from turnfold.formats import role_of
from turnfold.messages.groups import group
from turnfold.messages.text import plain_text
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn


def plant_all(samples: Sequence[Sample], facts: Sequence[PlantedFact], each: int) -> Iterator[Sample]:
    """Deals the facts out in order, `each` to a conversation, and starts over when they run out.

    A conversation gets no fact whose answer it already holds: that one could be found without being kept.
    """
    position = 0
    for sample in samples:
        said = "\n".join(plain_text(turn.message) for turn in sample.turns)
        chosen: list[PlantedFact] = []
        for _ in facts:
            if len(chosen) == each:
                break
            fact = facts[position % len(facts)]
            position += 1
            if not mentions(said, fact.answers) and not any(_overlap(fact, other) for other in chosen):
                chosen.append(fact)
        yield plant(sample, chosen)


def plant(sample: Sample, facts: Sequence[PlantedFact]) -> Sample:
    """The first fact opens the conversation, and the others go one before each of the next user turns.

    Where there are fewer user turns than facts, they share them. No tool exchange is parted.
    """
    starts = [members[0] for members in group(sample.turns) if role_of(members[0].message) != "system"]
    users = [turn for turn in starts if role_of(turn.message) == "user"]
    places = [turn.seq for turn in [*starts[:1], *users[1:]]][: len(facts)] if users else []
    name = {"name": users[0].message["name"]} if users and "name" in users[0].message else {}
    before: dict[int, list[PlantedFact]] = {}
    for index, fact in enumerate(facts if places else ()):
        before.setdefault(places[index * len(places) // len(facts)], []).append(fact)
    turns: list[Turn] = []
    planted, moved = [], {}
    for turn in sample.turns:
        for fact in before.get(turn.seq, ()):
            message = {"role": "user", **name, "content": fact.text}
            turns.append(Turn(len(turns) + 1, message, turn.created_at, count_message(message)))
            planted.append(Question(fact.question, fact.answers, fact.kind, (len(turns),), planted=True))
        turns.append(replace(turn, seq=len(turns) + 1))
        moved[turn.seq] = len(turns)
    labelled = [replace(q, evidence=tuple(moved[seq] for seq in q.evidence)) for q in sample.questions]
    return Sample(
        sample.id,
        turns,
        [*planted, *labelled],
        None if sample.filler is None else frozenset(moved[seq] for seq in sample.filler if seq in moved),
        [moved[seq] for seq in sample.preferences],
        [replace(value, turn=moved[value.turn]) for value in sample.values],
    )


def _overlap(one: PlantedFact, other: PlantedFact) -> bool:
    return mentions(one.text, other.answers) or mentions(other.text, one.answers)
