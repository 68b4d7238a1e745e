"""What a request's headers ask for."""

from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import quote, unquote_to_bytes

from turnfold.errors import InvalidMessage
from turnfold.text.spelling import suggest

CONVERSATION = "X-Turnfold-Conversation"
USER = "X-Turnfold-User"
MAX_TOKENS = "X-Turnfold-Max-Tokens"
RECALL = "X-Turnfold-Recall"
SCOPE = "X-Turnfold-Scope"
POLICY = "X-Turnfold-Policy"
# Only in a response.
BYPASSED = "X-Turnfold-Bypassed"
LEFT_OUT = "X-Turnfold-Left-Out"
DESCRIPTIONS = {
    CONVERSATION: "The conversation's id. Without it, the history identifies the conversation.",
    USER: "The conversation's user.",
    MAX_TOKENS: "The budget for the messages that go upstream, with the system prompt.",
    RECALL: "`on`, `off`, or the most tokens that recalled turns may take.",
    SCOPE: "`conversation`, or `user` to draw on the user's other conversations too.",
    POLICY: "The policy that the conversation follows from now on.",
}
_NAMES = {name.lower().encode(): name for name in DESCRIPTIONS}
_UNESCAPED = "".join(chr(code) for code in range(0x21, 0x7F) if chr(code) != "%")


@dataclass(frozen=True, slots=True)
class Options:
    conversation: str | None = None
    user: str | None = None
    max_tokens: int | None = None
    recalls: bool = False
    recall_tokens: int | None = None
    scope: str = "conversation"
    policy: str | None = None


def read_options(headers: Iterable[tuple[bytes, bytes]]) -> Options:
    given: dict[str, str] = {}
    for raw, value in headers:
        if not raw.startswith(b"x-turnfold-"):
            continue
        if (name := _NAMES.get(raw)) is None:
            unknown = raw.decode("latin-1")[:80].title()
            raise InvalidMessage(
                f"there is no header {unknown}{suggest(unknown, DESCRIPTIONS)}; "
                f"the proxy reads {', '.join(DESCRIPTIONS)}."
            )
        if name in given:
            raise InvalidMessage(f"{name} is given twice; send it once.")
        try:
            given[name] = unquote_to_bytes(value).decode()
        except UnicodeDecodeError:
            raise InvalidMessage(f"{name} is not UTF-8; percent-encode it, as in a URL.") from None

    scope = given.get(SCOPE, "conversation")
    if scope not in ("conversation", "user"):
        raise InvalidMessage(f"{SCOPE} is {scope[:40]!r}; expected conversation or user.")
    if scope == "user" and not given.keys() & {USER, CONVERSATION}:
        raise InvalidMessage(f"{SCOPE} is user, but no user is named; send {USER} too.")
    recall = given.get(RECALL, "off").lower()
    is_switch = recall in ("on", "true", "off", "false", "0")
    return Options(
        conversation=given.get(CONVERSATION),
        user=given.get(USER),
        max_tokens=_tokens(MAX_TOKENS, given[MAX_TOKENS]) if MAX_TOKENS in given else None,
        recalls=recall not in ("off", "false", "0"),
        recall_tokens=None if is_switch else _tokens(RECALL, recall, "on, off or "),
        scope=scope,
        policy=given.get(POLICY),
    )


def as_header(id: str) -> str:
    return quote(id, safe=_UNESCAPED)


def _tokens(name: str, value: str, others: str = "") -> int:
    if not (value.isascii() and value.isdigit() and len(value) < 10 and int(value)):
        raise InvalidMessage(f"{name} is {value[:40]!r}; expected {others}a number of tokens, such as 4000.")
    return int(value)
