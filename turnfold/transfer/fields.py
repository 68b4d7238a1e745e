"""The names that files use for fields and roles."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from turnfold.errors import InvalidFile
from turnfold.formats import CHAT
from turnfold.transfer.records import ReadOptions, Unreadable, shown

# Each field's names, without case or punctuation. An earlier group wins over a later one; two
# names from one group are a doubt that only the user can settle.
_NAMES = {
    "conversation": (
        "conversationid conversation conversationuuid convid convoid conv",
        "chatid chat chatuuid threadid thread sessionid session chatsessionid dialogid dialogueid",
    ),
    "role": ("role", "messagerole senderrole authorrole sendertype authortype", "sender from author speaker"),
    "content": (
        "content",
        "text body messagetext messagecontent messagebody",
        "message msg utterance",
        "value",
    ),
    "time": (
        "createdat created createtime createdtime createdon createddate datecreated creationtime",
        "at timestamp ts sentat sent datetime insertedat messagetime senttime sentdate postedat posted",
        "time",
    ),
    "date": ("date day",),
    "position": (
        "seq sequence seqno sequencenumber position ordinal messageindex messageorder messagenumber",
        "turn turnindex turnnumber order sortorder",
        "index idx",
    ),
    "id": ("id", "messageid msgid rowid"),
    "parent": (
        "parentmessageid parentmessageuuid parentmsgid parentmessage",
        "parentid parentuuid parentnodeid parentturnid",
        "parent",
        "previousmessageid prevmessageid previousid previd",
    ),
    "name": ("name", "toolname"),
    "tool_calls": ("toolcalls",),
    "tool_call_id": ("toolcallid",),
    "messages": ("messages history chathistory transcript",),
    "pinned": ("pinned ispinned",),
    "prompt": ("prompt question query usermessage userinput", "input user human"),
    "response": (
        "response answer reply completion assistantmessage botresponse airesponse",
        "output assistant ai",
    ),
}
_FIELD = {
    name: (field, rank)
    for field, groups in _NAMES.items()
    for rank, group in enumerate(groups)
    for name in group.split()
}
_ROLE_WORDS = {
    "user": "human customer client visitor prompter humanmessage",
    "assistant": "ai bot gpt chatgpt chatbot model claude bard bing gemini aimessage",
    "system": "systemmessage",
    "tool": "toolmessage",
}
_ROLE = {role: role for role in CHAT.roles} | {
    w: role for role, words in _ROLE_WORDS.items() for w in words.split()
}


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """`Created At (UTC)`, `messages.created_at` and `createdAt` are one name."""
    return re.sub(r"^\w+\.(?=[^\W\d])|[(\[]utc[)\]]|[_ ]utc$|[\W_]", "", name.strip().casefold())


class Vocabulary:
    def __init__(self, options: ReadOptions) -> None:
        for field in options.columns.keys() - _NAMES.keys():
            raise InvalidFile(f"--column knows no field {shown(field)}. Use one of: {', '.join(_NAMES)}.")
        for role in set(options.roles.values()) - set(CHAT.roles):
            raise InvalidFile(f"--role knows no role {shown(role)}. Use one of: {', '.join(CHAT.roles)}.")
        self.chosen = options.columns
        self._fields = {name: found for name, found in _FIELD.items() if found[0] not in options.columns}
        self._fields |= {plain(name): (field, 0) for field, name in options.columns.items() if name}
        self._roles = _ROLE | {role_word(word): role for word, role in options.roles.items()}
        self.match = lru_cache(maxsize=256)(self._match)

    def _match(self, names: tuple[str, ...]) -> dict[str, str]:
        """Which of these names holds each field."""
        ranked: dict[str, list[tuple[int, str]]] = {}
        for name in names:
            if found := self._fields.get(plain(name)):
                ranked.setdefault(found[0], []).append((found[1], name))
        for field, rivals in ranked.items():
            rivals.sort()
            if len(rivals) > 1 and rivals[0][0] == rivals[1][0] and field != "name":
                first, second = rivals[0][1], rivals[1][1]
                fix = "Rename one" if plain(first) == plain(second) else f"Choose with --column {field}=NAME"
                raise Unreadable(f"both {shown(first)} and {shown(second)} could hold the {field}. {fix}.")
        return {field: rivals[0][1] for field, rivals in ranked.items()}

    def knows(self, names: Iterable[str]) -> set[str]:
        return {found[0] for name in names if (found := self._fields.get(plain(name)))}

    def is_role(self, word: Any) -> bool:
        return role_word(word) in self._roles

    def role(self, word: Any) -> str:
        if role := self._roles.get(role_word(word)):
            return role
        if word is None or not role_word(word):
            raise Unreadable("the message has no role. Give it one, such as user or assistant.")
        raise Unreadable(
            f"the role {shown(word)} is unknown. Say what it means with --role WORD=user or "
            "--role WORD=assistant, or name another column with --column role=NAME."
        )


def role_word(value: Any) -> str:
    # No role is this long, and normalizing is quadratic in a run of combining marks.
    return unicodedata.normalize("NFKC", str(value).strip()[:200]).strip().rstrip(".:").casefold()


def is_parent(name: str) -> bool:
    return _FIELD.get(plain(name), ("",))[0] == "parent"


def link(value: Any) -> str | None:
    """A message's id or its parent's. A data frame writes 7 as 7.0 in a column that has gaps."""
    if isinstance(value, dict):
        value = value.get("$oid", value.get("id"))
    return None if value in (None, "") else ascii(str(value).strip().removesuffix(".0"))[1:-1]


def conversation_id(value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"$oid"}:  # mongoexport
        value = value["$oid"]
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    if value is None or value == "":
        raise Unreadable("the conversation id is empty. Fill it in on every row.")
    if not isinstance(value, str) or re.search("[\0\ud800-\udfff]", value):
        raise Unreadable(f"the conversation id {shown(value)} must be plain text or a whole number.")
    return value
