"""An agent middleware for LangChain, in place of SummarizationMiddleware."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

try:
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool, StructuredTool
    from langgraph.config import get_config
    from langgraph.constants import CONFIG_KEY_CHECKPOINTER
except ModuleNotFoundError as error:
    error.add_note("Install Turnfold with its `langchain` extra.")
    raise

from turnfold.errors import ConversationChanged, InvalidMessage
from turnfold.integrations import tools
from turnfold.integrations.alignment import WINDOW, Entry, plan
from turnfold.integrations.langchain_messages import from_stored, to_stored
from turnfold.integrations.running import Client, check_client, retry, retry_async
from turnfold.integrations.users import Scope, claim
from turnfold.messages.checks import check_id, check_message, check_number, new_turn
from turnfold.operations import Program
from turnfold.operations.core import check_scope
from turnfold.policy.fields import check_name

__all__ = ["TurnfoldMiddleware"]

_BATCH = 500


class _Thread(NamedTuple):
    id: str
    checkpointed: bool
    user: str | None


def thread_id(config: RunnableConfig) -> str:
    value = config.get("configurable", {}).get("thread_id")
    if value is None:
        raise InvalidMessage(
            'the run has no thread id. Invoke the agent with {"configurable": {"thread_id": ...}}, '
            "or give TurnfoldMiddleware a conversation_id function."
        )
    return str(value)


class TurnfoldMiddleware(AgentMiddleware[AgentState[Any], Any]):
    """Stores the thread's messages, and sends the model the summary and the recent ones. List it first.

    `recall` brings back turns that bear on the newest user message, in `recall_tokens` at most. `mirror` says
    whether stored turns follow edits and forks of the graph's messages; by default they do if the agent
    has a checkpointer. `conversation_id` names a run's conversation, or returns None to leave it alone.
    `user` names its user, or is a function that does. `scope="user"` draws on their other conversations.
    """

    def __init__(
        self,
        client: Client,
        *,
        max_tokens: int | None = None,
        recall: bool = False,
        recall_tokens: int | None = None,
        policy: str | None = None,
        mirror: bool | None = None,
        conversation_id: Callable[[RunnableConfig], str | None] = thread_id,
        user: str | Callable[[RunnableConfig], str | None] | None = None,
        scope: Scope = "conversation",
    ) -> None:
        if policy is not None:
            check_name("policy", policy)
        self._client = check_client(client)
        self._max_tokens = None if max_tokens is None else check_number(max_tokens, "max_tokens")
        self._recall = recall
        self._recall_tokens = None if recall_tokens is None else check_number(recall_tokens, "recall_tokens")
        self._policy = policy
        self._mirror = mirror
        self._conversation_id = conversation_id
        self._user = user if user is None or callable(user) else check_id(user, client.settings, "user")
        check_scope(scope)
        self._scope = scope

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(retry(self._client, partial(self._compacted, self._thread(), request)))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await handler(
            await retry_async(self._client, partial(self._compacted, self._thread(), request))
        )

    # A reply is stored here or at the next model call, not as it arrives: other middleware may yet edit it.
    def after_agent(self, state: AgentState[Any], runtime: Any) -> None:
        if (thread := self._thread()) and state["messages"]:
            retry(self._client, partial(self._store, thread, state["messages"]))

    async def aafter_agent(self, state: AgentState[Any], runtime: Any) -> None:
        if (thread := self._thread()) and state["messages"]:
            await retry_async(self._client, partial(self._store, thread, state["messages"]))

    def tool(self, *, max_tokens: int = tools.MAX_TOKENS) -> BaseTool:
        """The tool with which an agent searches the run's conversation, or reopens a turn of it."""
        check_number(max_tokens, "max_tokens", tools.LEAST_TOKENS)
        definition = tools.tool_definition("responses", scope=self._scope)
        unstored = "Error: this conversation has no record."

        def call(**arguments: Any) -> str:
            if (thread := self._thread()) is None:
                return unstored
            return tools.run_tool(
                self._client, thread.id, arguments, max_tokens=max_tokens, scope=self._scope
            )

        async def call_async(**arguments: Any) -> str:
            if (thread := self._thread()) is None:
                return unstored
            return await tools.run_tool_async(
                self._client, thread.id, arguments, max_tokens=max_tokens, scope=self._scope
            )

        return StructuredTool(
            name=tools.TOOL_NAME,
            description=definition["description"],
            args_schema=definition["parameters"],
            func=call,
            coroutine=call_async,
        )

    def _thread(self) -> _Thread | None:
        config = get_config()
        if (id := self._conversation_id(config)) is None:
            return None
        checkpointed = bool(config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER))
        user = self._user(config) if callable(self._user) else self._user
        return _Thread(check_id(id, self._client.settings), checkpointed, user)

    def _compacted(self, thread: _Thread | None, request: ModelRequest[Any]) -> Program[ModelRequest[Any]]:
        if thread is None or not request.messages:
            return request
        query = None
        if self._recall:
            asked = next((m.text for m in reversed(request.messages) if isinstance(m, HumanMessage)), "")
            query = asked[: self._client.settings.max_query_length]
        end = yield from self._store(thread, request.messages)
        context = yield from self._client.operations.context(
            thread.id, self._max_tokens, query, self._recall_tokens, self._scope
        )
        pairs = [
            (seq, stored)
            for seq, stored in zip(context.report.seqs, context.messages, strict=True)
            if seq is None or seq <= end  # later turns are a concurrent run's
        ]
        if not (yield from self._stands_at(thread.id, end, self._entry(request.messages[-1]), dict(pairs))):
            raise ConversationChanged("other runs keep changing this thread; run one at a time.")
        # Most providers take a system message only at the very start, and want a user turn after it.
        takes_system = "openai" in request.model._llm_type
        messages: list[Any] = []
        for seq, stored in pairs:
            message = from_stored(stored)
            if seq is None and isinstance(message, SystemMessage) and not takes_system:
                message = HumanMessage(message.content)
            messages.append(message)
        return request.override(messages=messages)

    def _store(self, thread: _Thread, messages: Sequence[BaseMessage]) -> Program[int]:
        """Brings the conversation up to the list, and returns the turn of the list's last message."""
        given, stored = yield from self._compare(thread, messages)
        keep, start, end = plan(given, stored, mirror=self._mirror, checkpointed=thread.checkpointed)
        last = max(stored, default=0)
        if start == len(messages) and keep == last:
            yield from claim(self._client, thread.id, thread.user)
            return end
        taken = {turn.key for seq, turn in stored.items() if seq <= keep}
        # The graph still holds the text of a redacted turn, and an edit before it must not bring that back.
        erased = {turn.key: turn for turn in stored.values() if turn.redacted and turn.key}
        entries = [erased.get(given[place].key or "", given[place]) for place in range(start, len(messages))]
        batch = [new_turn(entry.message, self._client.settings) for entry in entries]
        for at in range(0, len(batch) or 1, _BATCH):
            part = entries[at : at + _BATCH]
            keep = last = yield from self._client.operations.replace_tail(
                thread.id,
                batch[at : at + _BATCH],
                keep,
                last,
                keys=[None if entry.key in taken else entry.key for entry in part],
                redacted=[entry.redacted for entry in part],
                policy=self._policy,
                user=thread.user,
            )
        return last

    def _compare(
        self, thread: _Thread, messages: Sequence[BaseMessage]
    ) -> Program[tuple[dict[int, Entry], dict[int, Entry]]]:
        """The end of the list, back to a message that is stored, and the turns to compare it with."""
        size, width = len(messages), WINDOW
        given: dict[int, Entry] = {}
        while True:
            first = max(0, size - width)
            given |= {place: self._entry(messages[place]) for place in range(first, size - len(given))}
            keys = {entry.key for entry in given.values() if entry.key}
            # Turns that another writer stored have no key, but may stand at the same places.
            stored = yield from self._read(
                thread.id, list(keys), WINDOW, range(max(1, size - WINDOW), size + 1)
            )
            if first == 0 or any(turn.key in keys for turn in stored.values()):
                return given, stored
            by_text = not (thread.checkpointed and any(turn.key for turn in stored.values()))
            if by_text and stored and plan(given, stored, mirror=False, checkpointed=False).start > 0:
                return given, stored
            width *= 8

    def _entry(self, message: BaseMessage) -> Entry:
        key = None
        if message.id:
            # A digest, since an id may be any text of any length.
            key = "langchain:" + hashlib.sha256(message.id.encode(errors="surrogatepass")).hexdigest()[:32]
        return Entry(
            check_message(to_stored(message), self._client.settings, f"a {message.type} message"), key
        )

    def _read(self, id: str, keys: list[str], newest: int, seqs: range) -> Program[dict[int, Entry]]:
        turns = yield from self._client.operations.keyed_turns(id, keys, newest, seqs)
        return {turn.seq: Entry(turn.message, turn.key, turn.redacted) for turn in turns}

    def _stands_at(self, id: str, seq: int, entry: Entry, shown: dict[Any, Any]) -> Program[bool]:
        """False if a concurrent run put its own branch in place between our write and our read."""
        if seq in shown and Entry(shown[seq]).gist == entry.gist:
            return True
        # The context may show the turn shortened or redacted, or not at all.
        turn = (yield from self._read(id, [], 0, range(seq, seq + 1))).get(seq)
        return turn is not None and (turn.redacted or turn.gist == entry.gist)
