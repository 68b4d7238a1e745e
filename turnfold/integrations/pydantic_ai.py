"""A capability that makes Turnfold a Pydantic AI agent's memory."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

try:
    from pydantic_ai import AgentRunResult, RunContext, Tool
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.messages import (
        ModelMessage,
        ModelRequest,
        SystemPromptPart,
        ToolCallPart,
        ToolReturnPart,
    )
    from pydantic_ai.models import ModelRequestContext
except ModuleNotFoundError as error:
    error.add_note("Install Turnfold with its `pydantic-ai` extra.")
    raise

from turnfold.context import Context
from turnfold.errors import BudgetExceeded
from turnfold.formats import Message
from turnfold.integrations import tools
from turnfold.integrations.pydantic_ai_messages import from_stored, to_stored
from turnfold.integrations.running import Client, check_client, run_async
from turnfold.integrations.users import Scope, claim
from turnfold.messages.checks import MAX_SEQ, check_id, check_number
from turnfold.messages.text import plain_text
from turnfold.operations import Program
from turnfold.operations.core import check_scope
from turnfold.policy.definition import Policy

__all__ = ["TurnfoldMemory"]


class TurnfoldMemory(AbstractCapability[Any]):
    """Stores each run under its `conversation_id`, and sends the model the summary and the recent turns.

    `recall` brings back turns that bear on the run's prompt, in `recall_tokens` at most. With `scope="user"`
    it draws on the other conversations of the run's `user_id` too.
    """

    def __init__(
        self,
        client: Client,
        *,
        max_tokens: int | None = None,
        recall: bool = False,
        recall_tokens: int | None = None,
        scope: Scope = "conversation",
        policy: str | Policy | None = None,
    ) -> None:
        check_scope(scope)
        self._client = check_client(client)
        self._max_tokens = None if max_tokens is None else check_number(max_tokens, "max_tokens")
        self._recall = recall
        self._recall_tokens = None if recall_tokens is None else check_number(recall_tokens, "recall_tokens")
        self._scope = scope
        self._policy = policy
        # Of one run:
        self._stored: set[object] = set()
        self._unanswered: Message | None = None
        self._question: str | None = None

    @classmethod
    def get_serialization_name(cls) -> None:
        """An agent's spec cannot hold a client."""

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        run = copy.copy(self)
        run._stored = set()
        return run

    async def before_run(self, ctx: RunContext[Any]) -> None:
        """The library needs a history before its first request, to resume deferred tool calls."""
        context = await run_async(self._client, self._history(self._id(ctx), ctx.user_id))
        if not context.report.last_seq:
            return  # a history that was given is stored with the first request
        if context.messages and context.messages[-1].get("role") == "user":
            self._unanswered = context.messages[-1]
        if not ctx.messages:
            ctx.messages.extend(from_stored(context.messages))
            if ctx.prompt is not None and _has_open_calls(ctx.messages):
                # The library then closes calls that still wait for approval. It would refuse the prompt.
                ctx.messages[-1].state = "interrupted"
        # A front end sends its question as the end of the history.
        is_question = ctx.prompt is None and ctx.messages and ctx.messages[-1].kind == "request"
        known = ctx.messages[:-1] if is_question and not self._is_stored(ctx.messages[-1]) else ctx.messages
        self._stored = {mark for mark, _ in _pieces(known)}

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        await self._store(ctx, ctx.messages)
        query = self._question if self._recall else None
        program = self._client.operations.context(
            self._id(ctx), self._max_tokens, query, self._recall_tokens, self._scope
        )
        messages = from_stored((await run_async(self._client, program)).messages)
        _refresh_system_prompts(messages, ctx.messages)
        if isinstance(asked := request_context.messages[-1], ModelRequest):
            # It has the instructions. A run with no prompt has nothing else.
            if messages and isinstance(last := messages[-1], ModelRequest):
                messages[-1] = replace(asked, parts=last.parts)
            else:
                messages.append(replace(asked, parts=[]))
        return replace(request_context, messages=messages)

    # A reply is stored here or with its tool results, so a run that fails leaves no call unanswered.
    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        await self._store(ctx, result.all_messages())
        return result

    def tool(self, *, max_tokens: int = tools.MAX_TOKENS) -> Tool[Any]:
        """The tool with which an agent searches the run's conversation, or reopens a turn of it."""
        check_number(max_tokens, "max_tokens", tools.LEAST_TOKENS)
        definition = tools.tool_definition("responses", scope=self._scope)

        async def call(ctx: RunContext[Any], /, **arguments: Any) -> str:
            return await tools.run_tool_async(
                self._client, self._id(ctx), arguments, max_tokens=max_tokens, scope=self._scope
            )

        return Tool.from_schema(
            call, tools.TOOL_NAME, definition["description"], definition["parameters"], takes_ctx=True
        )

    def _id(self, ctx: RunContext[Any]) -> str:
        return check_id(ctx.conversation_id, self._client.settings)

    def _history(self, id: str, user: str | None) -> Program[Context]:
        yield from claim(self._client, id, user)
        try:
            return (yield from self._client.operations.context(id, self._max_tokens, None))
        except BudgetExceeded:
            # An earlier prompt that was too long is protected only until this run's is stored.
            return (yield from self._client.operations.context(id, MAX_SEQ, None))

    def _is_stored(self, request: ModelMessage) -> bool:
        return to_stored([request])[-1:] == [self._unanswered]

    async def _store(self, ctx: RunContext[Any], messages: Sequence[ModelMessage]) -> None:
        new = [(mark, piece) for mark, piece in _pieces(messages) if mark not in self._stored]
        turns = to_stored(_joined([piece for _, piece in new]))
        asked = [turn for turn in turns if turn["role"] == "user"]
        if self._question is None and asked:
            self._question = plain_text(asked[-1])[: self._client.settings.max_query_length]
        if turns[:1] == [self._unanswered]:
            turns = turns[1:]  # a failed run, tried again
        if turns:
            id, append = self._id(ctx), self._client.operations.append
            await run_async(self._client, append(id, turns, policy=self._policy, user=ctx.user_id), turns)
        self._stored.update(mark for mark, _ in new)
        self._unanswered = None


def _has_open_calls(messages: Sequence[ModelMessage]) -> bool:
    parts = [part for message in messages[-2:] for part in message.parts]
    calls = {part.tool_call_id for part in parts if isinstance(part, ToolCallPart)}
    return bool(calls - {part.tool_call_id for part in parts if isinstance(part, ToolReturnPart)})


def _pieces(messages: Sequence[ModelMessage]) -> list[tuple[object, ModelMessage]]:
    """Each reply and each part of a request, with a mark that outlasts the library's copying and merging."""
    pieces: list[tuple[object, ModelMessage]] = []
    for message in messages:
        if not isinstance(message, ModelRequest):
            pieces.append(((message.timestamp, message.provider_response_id), message))
            continue
        for part in message.parts:
            # Only the first of a dynamic system prompt's values is stored.
            mark = getattr(part, "dynamic_ref", None) or repr(part)
            pieces.append((mark, ModelRequest([part])))
    return pieces


def _joined(pieces: Sequence[ModelMessage]) -> list[ModelMessage]:
    messages: list[ModelMessage] = []
    for piece in pieces:
        if messages and isinstance(piece, ModelRequest) and isinstance(messages[-1], ModelRequest):
            messages[-1] = ModelRequest([*messages[-1].parts, *piece.parts])
        else:
            messages.append(piece)
    return messages


def _refresh_system_prompts(messages: list[ModelMessage], history: Sequence[ModelMessage]) -> None:
    """The library has evaluated dynamic ones again, in the run's own history."""
    now = {
        part.dynamic_ref: part.content
        for message in history
        for part in message.parts
        if isinstance(part, SystemPromptPart) and part.dynamic_ref
    }
    for part in messages[0].parts if messages else ():
        if isinstance(part, SystemPromptPart) and part.dynamic_ref in now:
            part.content = now[part.dynamic_ref]
