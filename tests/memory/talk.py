"""Small conversations for the memory tests."""

from datetime import UTC, datetime

from turnfold.memory.carry import remember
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
    return remember(facts, turns, claims, max_tokens).carried


def texts(facts):
    return [fact.text for fact in facts]
