"""The question that a short answer belongs to."""

import re
from collections.abc import Iterator

from turnfold.memory.words import UNSPACED_RUN, WordList, plain_words
from turnfold.text.lists import base_forms
from turnfold.text.sentences import LONGEST, spans

SHORT_ANSWER = 8  # words

_LONGEST_TURN = 240  # characters; a longer one speaks for itself
_END = 2 * LONGEST  # characters of a reply in which its question may stand
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_QUESTION = re.compile(r"[^?？]+[?？]?")
_TURNED = base_forms("facts", "turned")
_TURNED_CHARACTERS = str.maketrans("你您", "我我", "吗呢？?¿")
_YOURS, _ASKS_FOR = WordList("yours"), WordList("asking_for")


def may_be_an_answer(text: str) -> bool:
    return len(text) <= _LONGEST_TURN and len(_SENTENCE_END.split(text, 1)[0].split()) <= SHORT_ANSWER


def last_question(reply: str) -> str:
    """What the end of a reply asks, or asks for, as "Please enter your code." does. Empty if nothing."""
    tail = reply[-_END:]
    sentences = [tail[start:end] for start, end in spans(tail)][len(reply) > _END :]
    asked = [sentence for sentence in sentences if sentence[-1] in "?？"][-2:]
    asked = asked or [
        each
        for each in sentences[-1:]
        if _YOURS.is_in(each, plain_words(each)) and _ASKS_FOR.is_in(each, plain_words(each))
    ]
    return " ".join(" ".join(asked).replace("]", ")").split())


def as_own_words(questions: str, answer: str) -> str:
    """For a question that addresses nobody, such as "Any allergies?"."""
    question = "".join(_QUESTION.findall(questions)[-1:]).translate(_TURNED_CHARACTERS).strip()
    return f"我{question}{answer}" if UNSPACED_RUN.match(question) else f"I {question} {answer}".strip()


def as_statements(questions: str, answer: str) -> Iterator[str]:
    """As the user would have put it: "Are you allergic to cats?" gives "i am allergic to cats."."""
    for question in _QUESTION.findall(questions):
        if "你" in question or "您" in question:
            yield f"{question.translate(_TURNED_CHARACTERS).strip('请问。， ')}{answer}"
            continue
        asked = plain_words(question)
        turned = [_TURNED.get(word, word) for word in asked]
        own = next((at for at, word in enumerate(turned) if word != asked[at]), None)
        if own is None:
            continue
        if asked[own - 1 : own + 1] == ["are", "you"]:
            turned.insert(own + 1, "am")
        link = ["is"] if answer and turned[own] == "my" else []
        yield " ".join([*turned[own:], *link, answer.rstrip(".")]).strip() + "."
