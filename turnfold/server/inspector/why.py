"""Answers "Why did it forget X?": finds X among the turns and facts, and says where each match stands."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from turnfold.errors import InvalidMessage
from turnfold.memory import added
from turnfold.messages.checks import check_query
from turnfold.messages.text import plain_text, speaker_name
from turnfold.messages.turn import Turn
from turnfold.operations import Operations, Program
from turnfold.policy.listing import Listed
from turnfold.recall.passages import best_start
from turnfold.recall.postings import MAX_CHARACTERS
from turnfold.recall.query import Query, parse
from turnfold.recall.terms import fragments, terms
from turnfold.server.inspector.replay import Reading, Replay, computed, facts_of, replay, with_query
from turnfold.server.inspector.standings import ELSEWHERE, SENT, Kind, Standings
from turnfold.storage import past
from turnfold.tenants import name_in

_SEARCHED = 200  # turns, of which those after the chosen one are then dropped
_MOST_FINDINGS = 20
_MOST_ELSEWHERE = 5
_MOST_NAMED = 10  # turn numbers in a note
_EXCERPT = 400  # characters
_PARTLY_SENT = {"summary": "is in the context only as the summary tells it", "replaced": "was replaced later"}


@dataclass(frozen=True, slots=True)
class Finding:
    source: Literal["turn", "fact", "added fact"]
    conversation: str | None  # only if it is another of the user's
    seq: int
    speaker: str
    text: str
    has_all_words: bool
    standing: Kind
    is_sent: bool  # the model gets these very words
    sentence: str
    advice: str
    evidence: str | None


@dataclass(frozen=True, slots=True)
class Explanation:
    verdict: Literal["found", "said_later", "redacted", "never_said"]
    sentence: str
    findings: list[Finding]  # the best matches first
    matches: int
    notes: list[str]


@dataclass(frozen=True, slots=True)
class _Match:
    seq: int
    speaker: str
    text: str
    words: frozenset[str]
    fact: Listed | None = None
    conversation: str | None = None

    @property
    def rank(self) -> tuple[object, ...]:
        """A question about X shares its words, but the statement is what was forgotten."""
        is_question = self.text.rstrip().endswith(("?", "？"))
        source = self.fact is None, self.conversation is not None, self.speaker == "assistant"
        return is_question, -len(self.words), *source, -self.seq


def why(operations: Operations, id: str, reading: Reading, text: str) -> Program[Explanation]:
    query = parse(check_query(text, operations.settings))
    if not query.words:
        raise InvalidMessage("the search has only very common words; add a name, a number or a noun.")
    made = yield from replay(operations, id, reading)
    asked = yield from with_query(operations, made, text)
    facts = yield from facts_of(made)
    view = made.read.view
    turns = {turn.seq: turn for turn in view.turns}
    turns |= {turn.seq: turn for turn in (yield from operations.search(id, text, _SEARCHED))}
    # Search passes over what was withdrawn, which may be just the answer.
    for seq in sorted({each.stated_in for each in view.summary.withdrawals} - {0, *turns})[-_MOST_FINDINGS:]:
        turns |= {turn.seq: turn for turn in (yield from operations.history(id, seq - 1, 1))}
    redacted = yield from past.redacted_between(made.key, 1, view.last_seq)
    said = [turn for turn in turns.values() if turn.seq not in redacted]
    said += yield from _said_elsewhere(operations, id, text, made)
    return (yield from computed(partial(_explain, made, asked, query, facts, said, redacted)))


def _said_elsewhere(operations: Operations, id: str, text: str, made: Replay) -> Program[list[Turn]]:
    """In the user's other conversations, by the time of the chosen turn."""
    turns = made.read.view.turns
    then = turns[-1].created_at if made.reading.at_seq and turns else None
    return [
        turn
        for turn in (yield from operations.search(id, text, _SEARCHED, "user"))
        if turn.conversation != id and not (then and turn.created_at and turn.created_at > then)
    ]


def _explain(
    made: Replay, asked: Replay, query: Query, facts: list[Listed], turns: list[Turn], redacted: list[int]
) -> Explanation:
    wanted, last_seq = frozenset(query.words.values()) - fragments(query.text), made.read.view.last_seq
    found = sorted(_matches(wanted, facts, turns, name_in(made.key)), key=lambda match: match.rank)
    # Among all of a user's conversations, some turn has any one word.
    others = [match for match in found if match.conversation and 2 * len(match.words) > len(wanted)]
    here = [match for match in found if not match.conversation]
    matches = [*(match for match in here if match.seq <= last_seq), *others[:_MOST_ELSEWHERE]]
    matches.sort(key=lambda match: match.rank)
    standings = Standings(made, asked)
    findings = [_finding(match, standings, query, wanted) for match in matches[:_MOST_FINDINGS]]
    notes = list(_notes(made, redacted))
    if findings:
        return Explanation("found", _headline(findings, matches), findings, len(matches), notes)
    if here:
        sentence = f"It had not been said by turn {last_seq}. It comes up in turn {min(m.seq for m in here)}."
        return Explanation("said_later", sentence, [], 0, notes)
    notes.append("The search goes by words. Try those that the user would have chosen.")
    if redacted:
        return Explanation("redacted", "It was never said here, unless in a redacted turn.", [], 0, notes)
    return Explanation("never_said", "It was never said in this conversation, in these words.", [], 0, notes)


def _matches(
    wanted: frozenset[str], facts: Iterable[Listed], turns: Iterable[Turn], id: str
) -> Iterator[_Match]:
    """A turn is left out if one of its facts matches as well as it does."""
    in_facts = set()
    for entry in facts:
        if words := wanted.intersection(terms(entry.fact.text)):
            yield _Match(entry.fact.seq, entry.fact.speaker, entry.fact.text, words, entry)
            if entry.fact.kind != added.KIND:
                in_facts.add((entry.fact.seq, words))
    for turn in turns:
        text = plain_text(turn.message)[:MAX_CHARACTERS]
        other = None if turn.conversation == id else turn.conversation
        if (words := wanted.intersection(terms(text))) and (other or (turn.seq, words) not in in_facts):
            yield _Match(turn.seq, speaker_name(turn.message), text, words, None, other)


def _finding(match: _Match, standings: Standings, query: Query, wanted: frozenset[str]) -> Finding:
    source: Literal["turn", "fact", "added fact"]
    if match.fact:
        source = "added fact" if match.fact.fact.kind == added.KIND else "fact"
        standing = standings.of_fact(match.fact, match.words)
    elif match.conversation:
        source, standing = "turn", ELSEWHERE
    else:
        source, standing = "turn", standings.of_turn(match.seq, match.text, match.words)
    start = best_start(match.text, query, _EXCERPT) if len(match.text) > _EXCERPT else 0
    end = start + _EXCERPT
    excerpt = f"{'… ' * bool(start)}{match.text[start:end]}{' …' * (end < len(match.text))}"
    kind, sentence, advice, evidence = standing
    about = (source, match.conversation, match.seq, match.speaker, excerpt, match.words == wanted)
    return Finding(*about, kind, kind in SENT, sentence, advice, evidence)


def _headline(findings: Sequence[Finding], matches: Sequence[_Match]) -> str:
    best = findings[0]
    opening = "The best match" if best.has_all_words else "No statement has all of these words. The closest"
    sentence = f"{opening}, {_place(best)}, {_whereabouts(best)}."
    if not best.is_sent or best.source != "turn":
        return sentence
    # A recent turn with these words is often the complaint that they were forgotten.
    equals = (
        each for each, match in zip(findings, matches, strict=False) if match.rank[:2] == matches[0].rank[:2]
    )
    lost = next((each for each in equals if not each.is_sent), None)
    return f"{sentence} But {_place(lost)} matches as well, and {_whereabouts(lost)}." if lost else sentence


def _place(finding: Finding) -> str:
    if finding.source == "added fact":
        return "an added fact"
    return f"turn {finding.seq}{' of another conversation' * bool(finding.conversation)}"


def _whereabouts(finding: Finding) -> str:
    return _PARTLY_SENT.get(finding.standing, f"is {'' if finding.is_sent else 'not '}in the context")


def _notes(made: Replay, redacted: Sequence[int]) -> Iterator[str]:
    if redacted:
        named = ", ".join(map(str, redacted[:_MOST_NAMED])) + " and others" * (len(redacted) > _MOST_NAMED)
        which = f"Turns {named} were" if len(redacted) > 1 else f"Turn {named} was"
        yield f"{which} redacted. What was said there is erased, and cannot be searched."
    view = made.read.view
    recent = sum(turn.seq > view.summary.start_after for turn in view.turns)
    if unread := view.last_seq - view.summary.start_after - recent - _dropped(made):
        yield f"{unread:,} turns were waiting for a fold and were not loaded, so a match may be missing."


def _dropped(made: Replay) -> int:
    summary = made.read.view.summary
    return sum(seq > summary.start_after and not change.message for seq, change in summary.changes.items())
