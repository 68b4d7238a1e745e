"""A request's messages, and the digests by which the proxy knows them again.

System messages belong to the request. They are never stored, and count in no digest.
"""

import json
from hashlib import sha256
from typing import Any

from turnfold.errors import InvalidMessage
from turnfold.formats import CHAT, Message
from turnfold.messages.sameness import digest
from turnfold.storage.digests import Digests

_SIZE = 16  # bytes


def short_digest(message: Message) -> bytes:
    return digest(message)[:_SIZE]


class History:
    """`owner` goes into every digest that is looked up, so nobody else's request can find these turns."""

    def __init__(self, messages: Any, owner: tuple[str | None, ...]) -> None:
        if not isinstance(messages, list) or not messages:
            raise InvalidMessage("the body needs `messages`: a list of at least one message.")
        self.turns: list[Message] = []
        self.prompt: list[tuple[int, Message]] = []  # each after that many turns
        self.answered = 0  # the turns through the last reply
        for number, message in enumerate(messages, 1):
            try:
                role = CHAT.roles[message["role"]]
            except (KeyError, TypeError):
                raise InvalidMessage(
                    f"message {number} of {len(messages)} is not an object with the role user, assistant, "
                    "system, developer or tool. Nothing was stored."
                ) from None
            if role == "system":
                self.prompt.append((len(self.turns), message))
            else:
                self.turns.append(message)
                if role == "assistant":
                    self.answered = len(self.turns)
        self.digests = [digest(message)[:_SIZE] for message in self.turns]
        self._owner = sha256(json.dumps(owner).encode()).digest()

    def __len__(self) -> int:
        return len(self.turns)

    def add_reply(self, reply: Message) -> None:
        self.turns.append(reply)
        self.digests.append(short_digest(reply))

    def beginnings(self, shortest: int = 1) -> list[bytes]:
        """The digests of the first `shortest` turns, of one turn more, and so on to the whole."""
        hashed = sha256(self._owner + b"".join(self.digests[: shortest - 1]))
        found = []
        for each in self.digests[shortest - 1 :]:
            hashed.update(each)
            found.append(hashed.digest()[:_SIZE])
        return found

    def pair(self, length: int) -> bytes | None:
        """Of the last two among the first `length` turns. A window is found by its first two."""
        two = self.digests[max(0, length - 2) : length]
        return sha256(b"".join([self._owner, *two, b"pair"])).digest()[:_SIZE] if len(two) == 2 else None

    def digests_from(self, length: int) -> list[Digests | None]:
        """Those of turn number `length`, or None for 0, and of all later ones."""
        first = max(1, length)
        found = [
            Digests(self.digests[number - 1], history, self.pair(number))
            for number, history in enumerate(self.beginnings(first), first)
        ]
        return [*found] if length else [None, *found]
