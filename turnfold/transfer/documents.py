"""Finds the conversations in JSON and JSON Lines, whatever wraps them."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from turnfold.errors import InvalidMessage
from turnfold.formats import Message
from turnfold.formats.base import at
from turnfold.storage.exported import EXPORT_VERSION
from turnfold.tenants import Tenant
from turnfold.transfer.claude_code import ClaudeCodeLog
from turnfold.transfer.codex import CodexLog
from turnfold.transfer.fields import Vocabulary, conversation_id, is_parent, link, plain
from turnfold.transfer.files import Source
from turnfold.transfer.jsonstream import JsonStream, repeated_key
from turnfold.transfer.native import is_native
from turnfold.transfer.products import Product, check_not_manifest, product_of
from turnfold.transfer.records import EXPORT, Entry, Unreadable, broken, note_record, shown
from turnfold.transfer.rows import read_row
from turnfold.transfer.sharegpt import ShareGptCalls
from turnfold.transfer.spool import Spool

_MESSAGE_LISTS = frozenset(
    {"messages", "turns", "conversation", "history", "chathistory", "dialog", "dialogue", "contents"}
)
# These hold conversations, or messages: ShareGPT calls its list of messages `conversations`.
_OPEN_LISTS = frozenset({"conversations", "chats", "threads", "sessions", "data", "items", "rows", "records"})
_OWN_LISTS = ("chat_messages", "content", "output", "summary")
_OTHER_IDS = frozenset({"id", "callid", "toolcallid", "tooluseid", "messageid", "approvalrequestid"})
_MESSAGES_START = re.compile(r'\[\s*\{\s*("id"\s*:\s*"[^"]*"\s*,\s*)?"(role|content|parts)"')
_NESTED_START = re.compile(r"\[\s*[][{]")
_LEAF_KEYS = (
    "currentid",
    "currentnode",
    "currnode",
    "currentmessageid",
    "currentleafmessageuuid",
    "headid",
    "leafid",
)
_LOGS: tuple[type[CodexLog | ClaudeCodeLog], ...] = (CodexLog, ClaudeCodeLog)
_DETAILS = ("user", "title", "metadata", "family", "corrections", "created_at", "updated_at")
_MAX_DEPTH = 8
_MAX_STRAYS = 10_000


@dataclass(slots=True)
class _Holder:
    """An array, or the file itself. It becomes a conversation once a message is found directly in it."""

    line: int
    number: int = 0
    named: bool = False  # part of an object that may give it an id
    has_id: bool = False  # then its messages are its own, whatever ids they carry
    exact: bool = False
    filled: bool = False
    calls: ShareGptCalls = field(default_factory=ShareGptCalls)
    started: bool = False  # a message was found
    log: CodexLog | ClaudeCodeLog | None = None
    # A log may open with records of any type. They are an error only if no log follows.
    strays: Counter[str] = field(default_factory=Counter)
    stray_count: int = 0
    refusal: Exception | None = None


class DocumentReader:
    def __init__(self, source: Source, spool: Spool, words: Vocabulary) -> None:
        self._stream = JsonStream(source)
        self._source = source.name
        self._spool = spool
        self._words = words
        # A file of lines can grow, so its first conversation is numbered like the later ones.
        self._single = not any(suffix in source.name.lower() for suffix in (".jsonl", ".ndjson"))

    def read(self, first_line: int) -> None:
        stream = self._stream
        while stream.line < first_line:
            stream.skip_line()
        file = _Holder(stream.line)
        while char := stream.peek():
            if char in "#/`":  # a remark, or the fence around JSON pasted from Markdown
                stream.skip_line()
            else:
                self._walk(file, 0)
        self._close(file, alone=True)

    def _close(self, holder: _Holder, *, alone: bool) -> None:
        if holder.log:
            self._write_log(holder.log, holder, alone=alone)
        elif holder.refusal:
            raise holder.refusal
        if holder.number:
            self._spool.name(holder.number, None, holder.line, alone=alone)

    def _write_log(self, log: CodexLog | ClaudeCodeLog, holder: _Holder, *, alone: bool) -> None:
        spool, line = self._spool, holder.line
        spool.formats[log.name] = None
        for kind, count in holder.strays.items():
            note_record(spool.notes, kind, count)
        try:
            for session in log.sessions():
                start = session.entries[0][0] if session.entries else holder.line
                number = spool.begin(start)
                for line, entry in session.entries:
                    spool.add(number, line, entry)
                spool.name(
                    number, None if session.id is None else conversation_id(session.id), start, alone=alone
                )
        except Unreadable as cause:
            raise broken(self._source, line, cause) from None

    def _walk(self, holder: _Holder, depth: int) -> None:
        stream = self._stream
        line, char = stream.line, stream.peek()
        holder.filled = True
        try:
            if depth > _MAX_DEPTH:
                raise Unreadable("lists are nested too deeply to be conversations.")
            if char == "{":
                self._object(holder, line, depth)
            elif char == "[":
                inner = _Holder(line)
                for _ in stream.items():
                    self._walk(inner, depth + 1)
                self._close(inner, alone=depth == 0)
            else:
                self._message(holder, line, stream.value())
        except Unreadable as cause:
            raise broken(self._source, line, cause) from None

    def _object(self, holder: _Holder, line: int, depth: int) -> None:
        stream = self._stream
        rest: dict[str, Any] = {}
        inner, listed, by_id = _Holder(line, named=True), None, False
        for key in stream.keys():  # noqa: SIM118
            if key in rest or key == listed:
                raise repeated_key(key)
            name = "messages" if key == self._words.chosen.get("messages") else plain(key)
            is_list = name in _MESSAGE_LISTS or (
                name in _OPEN_LISTS and not inner.filled and stream.starts(_NESTED_START)
            )
            may_be_id = depth == 0 and not (is_list or rest or listed or key in _OWN_LISTS)
            if may_be_id and (stream.peek() == "[" if by_id else stream.starts(_MESSAGES_START)):
                by_id = True
                self._keyed_conversation(key)
                continue
            if not is_list or "role" in rest or stream.peek() != "[":
                rest[key] = stream.value()
                continue
            had_items, listed_before, listed = inner.filled, listed, key
            # Sorted keys put "turnfold" before "turns" too, and jsonb puts it before "conversations".
            inner.exact = "turnfold" in rest or holder.exact
            inner.has_id = name in _MESSAGE_LISTS and self._id_key(rest) is not None
            for _ in stream.items():
                if had_items:
                    raise Unreadable(
                        f"both {shown(listed_before)} and {shown(key)} hold messages. Remove one."
                    )
                if name in _OPEN_LISTS:
                    self._walk(inner, depth + 1)
                else:
                    inner.filled = True
                    self._listed_message(inner)

        if by_id and (stray := next(iter(rest), listed)):
            raise Unreadable(
                f"the keys of this object were taken for conversation ids, but {shown(stray)} does not fit. "
                'If the object is one conversation, call its list "messages".'
            )
        if "turnfold" in rest:
            self._exported(rest, line, is_of_user="conversations" in (listed, *rest))
        if product := product_of(rest):
            self._spool.discard(inner.number)  # a list beside the tree only repeats one branch
            self._product_export(product, rest, line)
        elif inner.number or (listed and not inner.filled):
            self._conversation(inner, rest, alone=depth == 0 and self._single)
        elif listed is None and "turnfold" not in rest and not by_id:
            self._message(holder, line, rest)

    def _keyed_conversation(self, id: str) -> None:
        holder = _Holder(self._stream.line, named=True, has_id=True)
        for _ in self._stream.items():
            self._listed_message(holder)
        self._spool.name(holder.number or self._spool.begin(holder.line), conversation_id(id), holder.line)

    def _listed_message(self, holder: _Holder) -> None:
        line = self._stream.line
        try:
            self._message(holder, line, self._stream.value())
        except Unreadable as cause:
            raise broken(self._source, line, cause) from None

    def _message(self, holder: _Holder, line: int, row: Any) -> None:
        if not isinstance(row, dict):
            kind = "null" if row is None else "a list" if isinstance(row, list) else "a plain value"
            raise Unreadable(
                f"expected a message or a conversation, which is a JSON object, but found {kind}."
            )
        if holder.named or holder.started or not isinstance(row.get("type"), str):
            self._row(holder, line, row)
            return
        if log := next((log for log in _LOGS if log.recognizes(row)), None):
            holder.log = holder.log or log(self._spool.notes)
            if log.name != holder.log.name:
                raise Unreadable(f"a {log.name} starts inside a {holder.log.name}. Import each by itself.")
        if holder.log and "role" not in row:
            holder.log.add(line, row)
            return
        try:
            self._row(holder, line, row)
        except Unreadable as cause:
            if holder.log or "role" in row:
                raise
            holder.refusal = holder.refusal or broken(self._source, line, cause)
            holder.strays[row["type"][:100]] += 1
            holder.stray_count += 1
            if holder.stray_count > _MAX_STRAYS:
                raise holder.refusal from None

    def _row(self, holder: _Holder, line: int, row: dict[str, Any]) -> None:
        spool = self._spool
        if holder.log:
            raise Unreadable(f"this is not a record of a {holder.log.name}. Remove the line.")
        column = self._words.match(tuple(row)).get("conversation")
        is_table = column and not holder.has_id
        try:
            entries = (not is_table and holder.calls.read(row)) or read_row(
                row, self._words, spool.notes, table=bool(column), exact=holder.exact
            )
        except Unreadable:
            if "role" not in row:
                check_not_manifest(row)
            raise
        if column and is_table:
            number = spool.table(conversation_id(row[column]))
            spool.formats["JSON rows"] = None
        else:
            if not holder.named and not spool.options.id:
                _check_unnamed(row, self._words)
            spool.formats["ShareGPT" if "from" in row else "JSON"] = None
            number = holder.number = holder.number or spool.begin(holder.line)
        if holder.refusal:
            raise holder.refusal
        holder.started = True
        for entry in entries:
            spool.add(number, line, entry)

    def _conversation(self, holder: _Holder, rest: dict[str, Any], *, alone: bool) -> None:
        spool = self._spool
        number = holder.number or spool.begin(holder.line)
        fields = self._words.match(tuple(rest))
        chosen = self._id_key(rest)
        id = None if chosen is None else conversation_id(rest[chosen])
        if system := _system_prompt(rest):
            spool.add(number, holder.line, Entry(system), first=True)
        policy = rest.get("policy") if "turnfold" in rest else None
        if not isinstance(policy, str | None):
            raise Unreadable("the policy of a conversation must be a name.")
        time = rest.get(fields.get("time") or fields.get("date") or "")
        leaf = link(rest.get(_first_of(rest, *_LEAF_KEYS) or ""))
        tenant, details = None, _label(rest.get("title"))
        if "turnfold" in rest:
            tenant, details = _tenant(rest), {name: rest[name] for name in _DETAILS if name in rest}
            if rest.get("summaries") or rest.get("facts"):
                spool.notes["Conversations whose summaries and facts will be made again"] += 1
        spool.name(
            number,
            id,
            holder.line,
            alone=alone,
            policy=policy,
            time=time,
            leaf=leaf,
            tenant=tenant,
            details=details,
        )

    def _id_key(self, conversation: dict[str, Any]) -> str | None:
        if chosen := self._words.chosen.get("conversation"):
            return _first_of(conversation, plain(chosen))
        own = _first_of(conversation, "conversationid", "id", "uuid")
        return own or self._words.match(tuple(conversation)).get("conversation")

    def _product_export(self, product: Product, conversation: dict[str, Any], line: int) -> None:
        spool = self._spool
        spool.formats[f"{product.name} export"] = None
        chosen = _first_of(conversation, "conversationid", "uuid", "id")
        id = None if chosen is None else conversation_id(conversation[chosen])
        number = spool.begin(line, is_table=not product.is_ordered)
        try:
            for entry in product.read(conversation, self._words, spool.notes):
                spool.add(number, line, entry)
        except Unreadable as cause:
            raise Unreadable(f"in conversation {shown(id)}, {cause}") from None
        except (AttributeError, KeyError, TypeError) as error:
            fault = f"lacks {error}" if isinstance(error, KeyError) else "has a field of the wrong type"
            raise Unreadable(f"a message of {product.name} conversation {shown(id)} {fault}.") from None
        title = conversation.get(product.title_key) or at(conversation, "chat", "title")
        spool.name(number, id, line, time=conversation.get(product.time_key), details=_label(title))

    def _exported(self, record: dict[str, Any], line: int, *, is_of_user: bool) -> None:
        if not isinstance(record["turnfold"], int | float):
            raise Unreadable(
                f'"turnfold" is {shown(record["turnfold"])}; expected the number {EXPORT_VERSION}.'
            )
        if record["turnfold"] != EXPORT_VERSION:
            raise Unreadable(
                f"this export has format {shown(record['turnfold'])}, and this release reads format "
                f"{EXPORT_VERSION}. Upgrade Turnfold."
            )
        self._spool.formats.pop("JSON", None)
        self._spool.formats[EXPORT] = None
        if "id" not in record and not is_of_user:
            name, definition = record.get("policy"), record.get("definition")
            if not isinstance(name, str) or not isinstance(definition, dict):
                raise Unreadable("a line of an export needs an id and turns, or a policy and its definition.")
            if self._spool.policies.setdefault((_tenant(record), name), (line, definition))[1] != definition:
                raise Unreadable(f"the policy {shown(name)} was defined differently above. Remove one.")


def _tenant(record: dict[str, Any]) -> str | None:
    try:
        return None if record.get("tenant") is None else Tenant(record["tenant"]).name
    except InvalidMessage as error:
        raise Unreadable(error) from None


def _label(title: Any) -> dict[str, Any]:
    return {"label": title.strip()} if isinstance(title, str) and title.strip() else {}


def _first_of(value: dict[str, Any], *names: str) -> str | None:
    return next(
        (key for name in names for key in value if plain(key) == name and value[key] is not None), None
    )


def _system_prompt(conversation: dict[str, Any]) -> Message | None:
    """Gemini's is shaped like a message, and its SDKs put it in `config`."""
    config = conversation.get("config")
    for place in (conversation, config if isinstance(config, dict) else {}):
        key = _first_of(place, "system", "systemprompt", "systeminstruction", "instructions")
        if key and (prompt := place[key]):
            is_message = isinstance(prompt, dict) and is_native(prompt | {"role": "system"})
            return prompt | {"role": "system"} if is_message else {"role": "system", "content": prompt}
    return None


def _check_unnamed(row: dict[str, Any], words: Vocabulary) -> None:
    """Rows of many conversations must not be run together because their column has a rare name."""
    for key in row:
        if is_parent(key) or key in (words.chosen.get("parent"), words.chosen.get("id")):
            continue
        if key.endswith(("_id", "Id", "ID")) and plain(key) not in _OTHER_IDS and "type" not in row:
            raise Unreadable(
                f"the message names no conversation, but has {shown(key)}. If that tells them apart, "
                "pass it as --column conversation=NAME. If all messages are one conversation, pass --id."
            )
