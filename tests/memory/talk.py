"""Small conversations for the memory tests."""

from datetime import UTC, datetime

from turnfold import compact_history
from turnfold.memory.carry import Memory, remember, working_set
from turnfold.memory.layout import render_facts
from turnfold.messages.turn import Turn

DAY = datetime(2026, 3, 3, 9, tzinfo=UTC)

SMALL_TALK = (
    "Haha, that's awesome! Thanks so much.",
    "Wow, that sounds like a lot of fun. How did it go?",
    "Yeah, I totally agree. Never give up on your dreams!",
    "No worries, I can't wait to hear more about it.",
    "That must be tough. Always here for you!",
    "I think it's really important to take things slowly.",
    "Don't worry, you'll do great. Keep it up!",
    "Never mind, it was nothing. What else is new?",
)


def user(seq, text, **fields):
    return Turn(seq, {"role": "user", "content": text, **fields}, DAY)


def assistant(seq, text, **fields):
    return Turn(seq, {"role": "assistant", "content": text, **fields}, DAY)


def facts_of(*turns, claims=(), facts=(), max_tokens=400):
    return working_set(remember(Memory(tuple(facts)), turns, claims).memory.facts, max_tokens)


def chat(*said):
    """The user and the assistant in turn."""
    return [(assistant, user)[seq % 2](seq, text) for seq, text in enumerate(said, 1)]


def users(*said):
    """The user's turns, each with a reply that says nothing."""
    return chat(*(text for each in said for text in (each, "Noted.")))


def lines(turns, claims=()):
    shown = render_facts(facts_of(*turns, claims=claims), 400)
    return [line for line in shown.split("\n") if line.startswith("#")]


def folded(turns, **options):
    """The summary message, once the local summarizer has folded all of `turns`."""
    padding = [{"role": role, "content": "Ok."} for role in ("user", "assistant") * 11]
    messages = [turn.message for turn in turns] + padding
    return compact_history(messages, model="local", **options)[0]["content"]


def texts(facts):
    return [fact.text for fact in facts]
