"""Decides whether a statement replaces an earlier one.

A wrong yes hides a true fact, while a wrong no only shows both in order. So every yes needs evidence.
"""

import re
from collections.abc import Sequence

from turnfold.memory.rules import Statement
from turnfold.memory.words import read_words, terms_of

# Things that a person has one of, so that stating another is itself the evidence.
_SLOT = re.compile(
    r"\b(?:my|our|the) (?:new |current )?((?:\w{1,20} )?(?:name|address|budget|deadline|email|timezone)"
    r"|phone number|time zone|favou?rite \w{1,20}) (?:is|are) |\b(?:i|we) (?:now )?(live) in "
)
_MOVED = re.compile(r"\b(?:i|we) (?:have |just |recently ){0,2}moved to ")
_DESTINATION = re.compile(r"\b(to|in|at|on|for|para|nach|à|a) [A-ZÀ-Þ]\w")
_CUE_TERMS = terms_of(
    read_words(
        "change changed switch move moved update updated new longer anymore correction scratch plan sorry "
        "meant wrong forget ignore fine allowed free ahead want need decided remember note rather mind"
    )[0]
)


def may_replace(new: Statement) -> bool:
    return "also" not in new.tags and bool(new.tags & {"change", "hedge", "lift"} or _slot(new))


def find_replaced(new: Statement, earlier: Sequence[Statement], hinted: Sequence[int] = ()) -> int | None:
    """The index of the one statement that `new` replaces. `hinted` are those that a model pointed at."""
    if new.tags & {"also", "maybe"} or new.text[-1] in "?？" or (new.chatter > 1 and not new.weight):
        return None
    slot, topic = _slot(new), new.terms - _CUE_TERMS
    scores = [
        (_evidence(new, topic, slot, old, index in hinted), index)
        for index, old in enumerate(earlier)
        if slot or index in hinted or not topic.isdisjoint(old.terms)
    ]
    scores = sorted(score for score in scores if score[0])
    if scores:
        best, index = scores[-1]
        return index if len(scores) == 1 or best > scores[-2][0] else None
    # "To Bergen instead" names no topic, but may fit just one earlier instruction.
    if (
        "change" in new.tags
        and len(topic) <= 2
        and (place := _DESTINATION.search(new.text.replace("To ", "to ")))
    ):
        fitting = [
            index
            for index, old in enumerate(earlier)
            if "do" in old.tags and old.kind != "constraint" and place[1] in _DESTINATION.findall(old.text)
        ]
        if len(fitting) == 1 and "instead" in new.words:
            return fitting[0]
    return None


def _slot(statement: Statement) -> str | None:
    text = " ".join(statement.words)
    if found := _SLOT.search(text):
        return found[1] or found[2]
    return "live" if "moved" in text and _MOVED.search(text) else None


def _evidence(new: Statement, topic: frozenset[str], slot: str | None, old: Statement, hinted: bool) -> float:
    before = old.terms - _CUE_TERMS
    shared = len(topic & before)
    lifts = "lift" in new.tags and bool(new.tags & {"change", "hedge"})
    if not before or (topic <= before and not lifts and "change" not in new.tags):
        return 0
    if before <= topic and not lifts and not {"not", "instead", "from"} & set(new.words):
        return 0  # it repeats the old statement and adds to it
    # A sentence that states two things is not replaced by a change to one of them.
    compound = any(word in old.words for word in ("and", "but", ";")) and len(before - topic) > 2
    if compound:
        return 0
    if slot and (old_slot := _slot(old)):
        return 2 if slot == old_slot else 0
    share = shared / len(before)
    if old.kind == "name" and new.kind != "name":
        return 0
    if old.kind == "constraint":
        if lifts:
            return share if share >= 0.5 else 0
        restated = new.kind == "constraint" and ("change" in new.tags or "rule" in old.tags & new.tags)
        return share if restated and "change" in new.tags and (share >= 0.5 or (hinted and shared)) else 0
    if _other_subject(new, old):
        return 0
    if "change" in new.tags:
        outright = "instead" in new.words and new.weight > 0 and len(topic) <= 4
        enough = share >= 0.5 or (share >= 0.3 and (shared >= 2 or outright))
        return share + hinted if enough or (hinted and (shared or outright)) else 0
    # "Actually" and "now" are common in talk, so the two must say nearly the same thing.
    alike = new.weight > 0 and new.kind == old.kind and share >= 0.5 and shared / len(topic) >= 0.5
    return share if alike and (hinted or "hedge" in new.tags) else 0


def _other_subject(new: Statement, old: Statement) -> bool:
    """True of "my locker code is ..." against "my door code is now ..."."""
    if "is" not in new.words or "is" not in old.words:
        return False
    ours, theirs = (terms_of(s.words[: s.words.index("is")]) - _CUE_TERMS for s in (new, old))
    return bool(ours - theirs and theirs - ours)
