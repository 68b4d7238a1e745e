"""A session for the OpenAI Agents SDK."""

from typing import Any, cast

try:
    from agents import FunctionTool, TResponseInputItem
    from agents.memory import SessionABC
    from agents.run import CallModelData, ModelInputData
except ModuleNotFoundError as error:
    error.add_note("Install Turnfold with its `agents` extra.")
    raise

from turnfold.context import Context
from turnfold.formats import Message, links
from turnfold.integrations import tools
from turnfold.integrations.running import Client, check_client, retry_async, run_async
from turnfold.integrations.users import Scope, claim
from turnfold.messages.checks import MAX_SEQ, check_id, check_message, check_number, check_query
from turnfold.messages.sameness import digest
from turnfold.operations import Program, T
from turnfold.operations.core import check_scope
from turnfold.policy.definition import Policy

__all__ = ["TurnfoldSession"]

# The runner keeps these on stored items, and takes them off before a model call.
_INTERNAL = ("_agents_tool_description", "_agents_tool_title", "created_by")


class TurnfoldSession(SessionABC):
    """Gives the runner the summary and the recent items. It holds no state, so make one for each run.

    `max_tokens` is the history's budget. `query`, usually the run's input, turns recall on, and
    `recall_tokens` caps it. With `user`, it refuses another user's conversation, and `scope="user"` draws on
    that user's other ones.
    """

    def __init__(
        self,
        session_id: str,
        client: Client,
        *,
        max_tokens: int | None = None,
        query: str | None = None,
        recall_tokens: int | None = None,
        policy: str | Policy | None = None,
        user: str | None = None,
        scope: Scope = "conversation",
    ) -> None:
        self._client = check_client(client)
        self._operations = client.operations
        settings = client.settings
        self.session_id = check_id(session_id, settings)
        self._max_tokens = None if max_tokens is None else check_number(max_tokens, "max_tokens")
        self._query = None if query is None else check_query(query, settings)
        self._recall_tokens = None if recall_tokens is None else check_number(recall_tokens, "recall_tokens")
        self._policy = policy
        self._user = None if user is None else check_id(user, settings, "user")
        check_scope(scope)
        self._scope = scope

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """With a limit, the newest items as they were stored: the runner checks them before it pops."""
        if limit is not None:
            newest = await self._run(self._operations.newest(self.session_id, min(max(limit, 0), MAX_SEQ)))
            return [cast(TResponseInputItem, turn.message) for turn in newest]
        context = await self._context()
        items = context.messages
        recalls = context.report.recalled or any(each.kind != "fact" for each in context.report.elsewhere)
        if recalls and not context.report.merged and items[-1].get("role") == "assistant":
            # The newest user turn is the run's input, which the runner is about to add.
            place = max(place for place, seq in enumerate(context.report.seqs) if seq is None)
            items.append(items.pop(place))
        return items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if items:
            program = self._operations.append(self.session_id, items, policy=self._policy, user=self._user)
            await run_async(self._client, program, items)

    async def pop_item(self) -> TResponseInputItem | None:
        return cast(
            TResponseInputItem | None, await retry_async(self._client, lambda: self._as_user(self._pop()))
        )

    async def clear_session(self) -> None:
        await self._run(self._operations.delete(self.session_id))

    async def refresh(self, call: CallModelData[Any]) -> ModelInputData:
        """For RunConfig(call_model_input_filter=...): folds and the budget then apply within a run too."""
        given = call.model_data
        newest = await self.get_items(1)
        # The runner holds some items back, as until a guardrail passes. The stored ones would then not do.
        if not (newest and given.input and self._gist(newest[0]) == self._gist(given.input[-1])):
            return given
        items = (await self._context()).messages
        # Nor would a call that an earlier run left unanswered, which the runner has removed.
        if _unanswered(items) - _unanswered(given.input):
            return given
        sendable: Any = [{k: v for k, v in item.items() if k not in _INTERNAL} for item in items]
        return ModelInputData(input=sendable, instructions=given.instructions)

    def tool(self, *, max_tokens: int = tools.MAX_TOKENS) -> FunctionTool:
        """The tool with which an agent searches this conversation, or reopens a turn of it."""
        check_number(max_tokens, "max_tokens", tools.LEAST_TOKENS)
        definition = tools.tool_definition("responses", scope=self._scope)

        async def invoke(_: Any, arguments: str) -> str:
            return await self._run(
                tools.answer(self._client, self.session_id, arguments, max_tokens, self._scope)
            )

        return FunctionTool(tools.TOOL_NAME, definition["description"], definition["parameters"], invoke)

    async def _context(self) -> Context:
        program = self._operations.context(
            self.session_id, self._max_tokens, self._query, self._recall_tokens, self._scope
        )
        # The runner reads before it stores the first item, and only a stored conversation has a user.
        return await self._run(program, create=self._scope == "user")

    async def _run(self, program: Program[T], *, create: bool = False) -> T:
        return await run_async(self._client, self._as_user(program, create=create))

    def _as_user(self, program: Program[T], *, create: bool = False) -> Program[T]:
        yield from claim(self._client, self.session_id, self._user, create=create)
        return (yield from program)

    def _gist(self, item: object) -> tuple[object, ...]:
        message = check_message(item, self._client.settings)
        return message.get("type") or "message", digest(message)

    def _pop(self) -> Program[Message | None]:
        if not (newest := (yield from self._operations.newest(self.session_id, 1))):
            return None
        seq = newest[0].seq
        yield from self._operations.rewind(self.session_id, seq - 1, if_last_seq=seq)
        return newest[0].message


def _unanswered(items: list[Any]) -> set[str]:
    found = [link for item in items if isinstance(item, dict) for link in links(item)]
    return {id for is_call, id in found if is_call} - {id for is_call, id in found if not is_call}
