"""Decides whether a statement replaces an earlier one.

A wrong replacement hides a true fact, while a missed one only shows both in order. So each needs evidence.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from turnfold.memory.rules import PLAIN, Statement, is_exact, specifics
from turnfold.memory.words import terms_of
from turnfold.text.lists import word_set

# Things that a person has one of, so that stating another is itself the evidence.
_SLOT = re.compile(
    r"\b(?:my|our|the(?! name)) (?:new |current )?((?:\w{1,20} )?(?:name|address|budget|deadline|email)"
    r"|phone number|time ?zone|favou?rite \w{1,20}) (?:is|are) |\b(?:i|we) (?:now )?(live) in "
)
_SLOT_WORDS = word_set("facts", "slots")
_UNSPACED_SLOT = re.compile("我们?的新?(名字|(?:收货)?地址|预算|邮箱|电话)(?:现在)?[是改换]")
_MOVED = re.compile(r"\b(?:i|we) (?:have |just |recently ){0,2}moved to ")
_DENIED = re.compile(r"(?:, not|instead of|rather than|\bfrom) (?:(?:to|in|on|at|the|an?) )?(\w+)")
_NEGATIONS = word_set("facts", "negations")
_ANY_GOODS = terms_of(word_set("facts", "goods"))
_LIFT_TERMS = terms_of(word_set("facts", "lifting"))
_CUE_TERMS = terms_of(word_set("facts", "changing"))

# Shares of the earlier statement's terms that the new one must repeat.
_SAME_TOPIC, _SAME_FOR_EXACT, _SAME_FOR_MOVE = 0.5, 0.4, 0.3
# The most terms that a new statement may have, to count as a correction and nothing more.
_BARE_TERMS, _BRIEF_TERMS, _MOVE_TERMS = 2, 5, 6
_SAME_SLOT = 2  # evidence; more than any share of terms


def may_replace(new: Statement) -> bool:
    return "also" not in new.tags and bool(new.tags & {"change", "moved", "hedge"} or _slot(new))


def find_replaced(new: Statement, earlier: Sequence[Statement], hinted: Sequence[int] = ()) -> list[int]:
    """Indexes of the statement that `new` replaces, and of its repeats. `hinted` are a model's guesses."""
    idle = not new.weight and (new.text[-1] in "?？" or new.chatter > 1)
    if idle or new.tags & {"also", "maybe"}:
        return []
    slot, topic = _slot(new), new.terms - _CUE_TERMS
    scores = {
        index: score
        for index, old in enumerate(earlier)
        if (slot or index in hinted or not topic.isdisjoint(old.terms))
        and (score := _evidence(new, topic, slot, old, index in hinted))
    }
    if not scores and "change" in new.tags and len(topic) == 1 and "self" not in new.tags:
        # "To Bergen instead" names no topic, but may fit just one earlier instruction.
        values = specifics(new)
        scores = {
            index: 1
            for index, old in enumerate(earlier)
            if values
            and "do" in old.tags
            and old.kind == "decision"
            and _sorts(values) <= _sorts(specifics(old) - values)
        }
    if not scores:
        return []
    best = max(scores, key=scores.__getitem__)
    values = specifics(earlier[best])
    same = [index for index in scores if index == best or (values and specifics(earlier[index]) == values)]
    rivals = any(score == scores[best] for index, score in scores.items() if index not in same)
    return [] if rivals else same


def _sorts(values: frozenset[str]) -> set[str]:
    return {
        "number" if value[0].isdigit() else "day" if value.endswith("day") else "name" for value in values
    }


def _slot(statement: Statement) -> str | None:
    if _SLOT_WORDS.isdisjoint(statement.words) and statement.text.isascii():
        return None
    text = " ".join(statement.words)
    if found := _SLOT.search(text):
        return found[1] or found[2]
    if found := _UNSPACED_SLOT.search(statement.text):
        return found[1]
    return "live" if "moved" in text and _MOVED.search(text) else None


def _evidence(new: Statement, topic: frozenset[str], slot: str | None, old: Statement, hinted: bool) -> float:
    before = old.terms - _CUE_TERMS
    shared = len(topic & before)
    # A sentence that states two things is not replaced by a change to one of them.
    compound = not {"and", "but", ";"}.isdisjoint(old.words) and len(before - topic) > 2
    if not before or compound:
        return 0
    if slot and (old_slot := _slot(old)):
        # "My name is hard to spell" gives no other name, and "the email" may be someone else's.
        gives_value = _has_value(new) or not _has_value(old)
        same_owner = ("self" in new.tags) == ("self" in old.tags) or "change" in new.tags
        differs = not before <= topic and not topic <= before
        return _SAME_SLOT * (slot == old_slot and gives_value and same_owner and differs)
    share = shared / len(before)
    same_topic = share >= _SAME_TOPIC
    if "lift" in new.tags and new.tags & {"change", "hedge"} and topic <= before | _LIFT_TERMS:
        # "You can use tables now" ends a rule, but "you can't use tables anymore" restates it.
        restates = not _NEGATIONS.isdisjoint(old.words) and not _NEGATIONS.isdisjoint(new.words)
        restates &= not {"forget", "ignore", "rule"} & set(new.words)
        return share if same_topic and not restates else 0
    if old.kind == "name" and new.kind != "name":
        return 0
    if old.kind == "constraint":
        if not _NEGATIONS.isdisjoint(old.words) and _denied(new) & before:
            return 0  # "use lists instead of tables" agrees with "never use tables"
        # Two allergies or two rules can hold at once, so only an outright correction ends one.
        corrects = new.kind == "constraint" and "change" in new.tags and not before <= topic - _denied(new)
        return share if corrects and (same_topic or (hinted and shared)) else 0
    if _other_subject(new, old):
        return 0
    denied = bool(_denied(new) & before)
    # One particular gives way to another: a place, a day or a number.
    swaps = bool(specifics(new) - before) and (bool(specifics(old) - topic) or denied)
    if "do" in new.tags & old.tags and not specifics(old) and "instead" in new.words:
        swaps = len(topic - before) == 1  # written without capitals
    differs = bool(topic - before) and (bool(before - topic) or denied)
    corrects_value = swaps and (share >= _SAME_FOR_EXACT or len(topic) <= _BARE_TERMS or hinted)
    if not differs or (is_exact(old.text) and not corrects_value):
        return 0
    if "change" in new.tags:
        brief = len(topic) <= _BRIEF_TERMS and (swaps or (denied and new.weight > PLAIN))
        mostly_repeats = same_topic and shared * 3 >= len(topic)
        enough = mostly_repeats or (shared and brief) or (hinted and (shared or swaps))
    elif "moved" in new.tags or new.words[0] == "actually" or hinted:
        moves = swaps and share >= _SAME_FOR_MOVE and len(topic) <= _MOVE_TERMS
        enough = moves or (hinted and same_topic and new.weight > 0)
    else:
        # "Now" is common in talk, so the two must say nearly the same thing.
        enough = "hedge" in new.tags and swaps and same_topic and shared >= len(topic) / 2
    return share + hinted + denied if enough else 0


def _has_value(statement: Statement) -> bool:
    return bool(specifics(statement)) or is_exact(statement.text)


def _denied(statement: Statement) -> frozenset[str]:
    """The terms that follow "not", "instead of" or "from"."""
    found = _DENIED.findall(" ".join(statement.words))
    return terms_of(" ".join(found).split())


def _other_subject(new: Statement, old: Statement) -> bool:
    """True of "my locker code is ..." against "my door code is ...", and of "the sofa" against "the lamp"."""
    ours, theirs = _subject_terms(new), _subject_terms(old)
    return bool(ours - old.terms and theirs - new.terms)


def _subject_terms(statement: Statement) -> frozenset[str]:
    words = statement.words
    if "is" in words:
        return terms_of(words[: words.index("is")]) - _CUE_TERMS
    owned = [after for word, after in pairwise(words) if word in ("the", "my", "our")]
    return terms_of(owned[:1]) - _CUE_TERMS - _ANY_GOODS
