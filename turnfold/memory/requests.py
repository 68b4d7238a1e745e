"""Recognizes a request to forget. A false one would lose a fact, so the wording must bear the judge out."""

import re

from turnfold.memory.statements import LIKELY, Statement
from turnfold.memory.words import WordList, plain_words, terms_of

_WITH_SUPPORT = 0.1  # the odds that suffice where a model agrees, or the wording is plain
_PLAIN = re.compile(
    r"(?i)(?:(?:please|(?:can|could|would) you),? ){0,2}forget (?:that|my|what|about my|i|everything)\b"
    r"|olvida que|vergiss,? dass|请?忘[记掉]"
)
_REFUSAL = re.compile(
    r"(?i)(?:\w{1,8}, )?(?:please )?(?:don['’]?t|do not) "
    r"(?:keep|store|save|remember) (?:that|this)(?:, please)?[.!]?"
)
_CLAUSE_END = re.compile(r"(?i)[,;，]| (?:that|que|dass|because|but) (?=\w)")
_FORGETTING, _ERASING, _KEEPING = WordList("forgetting"), WordList("erasing"), WordList("keeping")
_AGAINST, _POLITE = WordList("negations", "stopping"), WordList("polite")
_MEMORY, _PRIVATE = WordList("memory"), WordList("memory", "sorts")
_EVERYTHING, _ME = WordList("everything"), WordList("memory", "about_me")
_DEMONSTRATIVES, _FIRST_PERSON = WordList("demonstratives"), WordList("first_person")
VERBS_AND_FILLING = WordList(
    "forgetting",
    "erasing",
    "keeping",
    "stopping",
    "polite",
    "memory",
    "everything",
    "about_me",
    "about_memory",
)


def asks_to_forget(statement: Statement, *, model_agrees: bool = False) -> bool:
    text, words = statement.said, statement.words
    is_bare = _refuses_keeping(statement)
    if statement.framed or (statement.odds("forget") <= _WITH_SUPPORT and not is_bare):
        return False
    if text[-1] in "?？" and not _POLITE.is_in(text[:6], words[:3]):
        return False  # "Did you forget that I'm vegan?"
    is_private = model_agrees or _PRIVATE.is_in(text, words)  # or it may be a file that is to go
    asks = False
    for clause in _CLAUSE_END.split(text):
        own = plain_words(clause)
        drops = _FORGETTING.is_in(clause, own) or _ERASING.is_in(clause, own)
        if _AGAINST.is_in(_up_to_verb(clause), own):
            if drops:
                return False
            asks |= _KEEPING.is_in(clause, own)
        else:
            asks |= _FORGETTING.is_in(clause, own) or (drops and is_private)
    # What it names is often a fact in its own right, which makes the judge less sure.
    is_plain = is_bare or _PLAIN.match(text) or statement.has(_MEMORY)
    return asks and bool(statement.odds("forget") > LIKELY or model_agrees or is_plain)


def speaks_of_memory(request: Statement) -> bool:
    """False of a bare "Forget that", which people also say to drop a task."""
    return any(each.is_in(request.said, request.words) for each in (_MEMORY, _KEEPING))


def points_back(request: Statement) -> bool:
    """False of "Forget that I said so", where "that" only begins a clause."""
    return request.has(_DEMONSTRATIVES) and not request.has(_FIRST_PERSON)


def has_only_filling(request: Statement) -> bool:
    """True of "Wipe that from your memory, mate.", and false of "Wipe that file from your memory."."""
    head, comma, tail = request.said.rpartition(",")
    is_bare = bool(comma) and len(tail.split()) == 1 and not terms_of(VERBS_AND_FILLING.others_in(head))
    return is_bare and points_back(request) and speaks_of_memory(request)


def _refuses_keeping(statement: Statement) -> bool:
    """True of "Don't keep that.", which the judge may take for a rule."""
    return bool(_REFUSAL.fullmatch(statement.said))


def asks_for_everything(request: Statement) -> bool:
    """True of "Forget everything I told you", and false of "Forget everything above"."""
    return all(each.is_in(request.said, request.words) for each in (_EVERYTHING, _ME))


def _up_to_verb(clause: str) -> str:
    """Chinese has no word that ends the request and begins what it is about."""
    return _KEEPING.before(_ERASING.before(_FORGETTING.before(clause))).replace("能不能", "")
