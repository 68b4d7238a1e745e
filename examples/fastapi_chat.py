"""A chat service with streaming, recall and regenerate. See docs/integrations.md for how to run it.

It has no login. In yours, check that the caller owns the conversation.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import FastAPI, Header, HTTPException, Query, Request
from fastapi.responses import JSONResponse, StreamingResponse
from openai import AsyncOpenAI
from pydantic import BaseModel, Field

from turnfold import AsyncTurnfold, BudgetExceeded, InvalidMessage, KeyConflict, TurnfoldError
from turnfold.errors import ConversationChanged
from turnfold.integrations.tail import replace_tail_async

MODEL = os.environ.get("CHAT_MODEL", "gpt-6-luna")
BUDGET = int(os.environ.get("CHAT_MAX_TOKENS", "6000"))

tf = AsyncTurnfold()
openai = AsyncOpenAI()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with tf, openai:
        yield


app = FastAPI(title="Turnfold chat", lifespan=lifespan)


class Question(BaseModel):
    text: str = Field(min_length=1, max_length=20_000)


@app.post("/chats/{chat}/messages")
async def ask(
    chat: str, question: Question, idempotency_key: Annotated[str | None, Header()] = None
) -> StreamingResponse:
    """Stores the question and streams its reply. With an Idempotency-Key, a retry is harmless."""
    seq = await tf.append(chat, {"role": "user", "content": question.text}, key=idempotency_key)
    if stored := await tf.history(chat, after=seq, limit=1):
        if stored[0].message["role"] != "assistant":
            raise HTTPException(409, "The conversation has moved on.")
        events = [event(delta=stored[0].message["content"]), event(done=stored[0].seq)]
        return StreamingResponse(iter(events), media_type="text/event-stream")
    return await answer(chat, seq, question.text, last_seq=seq)


@app.post("/chats/{chat}/regenerate")
async def regenerate(chat: str) -> StreamingResponse:
    """Answers the newest question again. The old reply stays until the new one is whole."""
    last_seq = (await tf.context(chat)).report.last_seq
    for turn in reversed(await tf.history(chat, after=max(0, last_seq - 2), limit=2)):
        if turn.message["role"] == "user":
            return await answer(chat, turn.seq, turn.message["content"], last_seq)
    raise HTTPException(404, "There is no question to answer.")


@app.get("/chats/{chat}/messages")
async def history(
    chat: str, after: int = 0, limit: Annotated[int, Query(le=1000)] = 100
) -> list[dict[str, Any]]:
    return [{"seq": turn.seq, **turn.message} for turn in await tf.history(chat, after=after, limit=limit)]


async def answer(chat: str, seq: int, question: str, last_seq: int) -> StreamingResponse:
    context = await tf.context(chat, max_tokens=BUDGET, query=question, recall_tokens=1000)
    # The model must not see the reply that it is to replace. The summary and recalled turns have no number.
    prompt = [m for m, n in zip(context.messages, context.report.seqs, strict=True) if n is None or n <= seq]

    async def events() -> AsyncIterator[str]:
        parts, finish = [], None
        # A caller who hangs up cancels this generator, so nothing below the loop runs.
        try:
            async with await openai.chat.completions.create(
                model=MODEL, messages=prompt, stream=True
            ) as stream:
                async for chunk in stream:
                    for choice in chunk.choices:
                        finish = choice.finish_reason or finish
                        if choice.delta.content:
                            parts.append(choice.delta.content)
                            yield event(delta=choice.delta.content)
        except Exception:  # the SDK's errors, and those of its transport once the stream has begun
            finish = None
        if finish != "stop" or not parts:
            yield event(error="The model gave no whole reply. Regenerate to try again.")
            return
        reply = {"role": "assistant", "content": "".join(parts)}
        try:
            yield event(done=await replace_tail_async(tf, chat, reply, after=seq, last_seq=last_seq))
        except ConversationChanged:
            yield event(error="The conversation has moved on, so this reply was not stored.")
        except TurnfoldError:
            yield event(error="The reply could not be stored. Regenerate to try again.")

    return StreamingResponse(events(), media_type="text/event-stream")


def event(**data: object) -> str:
    return f"data: {json.dumps(data)}\n\n"


@app.exception_handler(TurnfoldError)
async def refuse(request: Request, error: TurnfoldError) -> JSONResponse:
    if isinstance(error, InvalidMessage | BudgetExceeded):
        return JSONResponse({"detail": str(error)}, 409 if isinstance(error, KeyConflict) else 422)
    return JSONResponse({"detail": "Storage is unavailable. Try again."}, 503)
