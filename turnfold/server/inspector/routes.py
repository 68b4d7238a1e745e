"""The page's data. Ids travel as parameters, since a browser would resolve one such as `..` in a path."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from turnfold.messages.checks import MAX_SEQ
from turnfold.server.access import Operator, Reader, unconfined
from turnfold.server.api.schemas import Body, Parameters, listed, schema_of
from turnfold.server.inspector import shown, why
from turnfold.server.inspector.replay import Reading
from turnfold.server.replies import reply
from turnfold.server.routing import JsonRoute
from turnfold.storage import status

router = APIRouter(prefix="/v1/inspector", route_class=JsonRoute, tags=["Inspector"])

Whole = Annotated[int, Field(ge=0, le=MAX_SEQ)]


class EntriesParameters(Parameters):
    user: str | None = None
    before: str | None = Field(default=None, description="The last page's `next_before`.")


class Named(Parameters):
    id: str


class TimelineParameters(Named):
    after: Whole = 0
    limit: int = Field(default=50, ge=1, le=200)
    characters: int = Field(default=2000, ge=1, le=200_000, description="The most to give of each turn.")


class ReadingBody(Body):
    id: str
    at_seq: int | None = Field(
        default=None, ge=1, le=MAX_SEQ, description="Just after this turn. Default: now."
    )
    max_tokens: Whole | None = None
    query: str | None = None
    recall_tokens: Whole | None = None

    @property
    def reading(self) -> Reading:
        return Reading(self.at_seq, self.max_tokens, self.query, self.recall_tokens)


class WhyBody(ReadingBody):
    find: str = Field(description="What seems forgotten, in the conversation's words.")


class KeyHolder(BaseModel):
    tenant: str
    operator: bool


class PoolBacklog(BaseModel):
    due: int
    running: int
    backing_off: int
    parked: int
    unfolded_turns: int
    oldest_wait_seconds: float


class PoolProvider(BaseModel):
    failing: bool
    error_kind: str | None
    error: str | None
    paused_seconds: float
    quota_used: float


class PoolEndpoint(PoolProvider):
    name: str
    model: str | None


class PoolWorker(BaseModel):
    name: str
    model: str | None
    concurrency: int
    running: int
    uptime_seconds: float


class PoolFold(BaseModel):
    tenant: str
    conversation: str
    worker: str | None
    unfolded_turns: int


class PoolError(BaseModel):
    tenant: str
    conversation: str
    kind: str | None
    error: str
    attempts: int
    parked: bool


class Pool(BaseModel):
    backlog: PoolBacklog
    provider: PoolProvider = Field(description="The default endpoint.")
    endpoints: list[PoolEndpoint] = []
    workers: list[PoolWorker]
    running: list[PoolFold] = Field(description=f"The {status.LISTED} that have been due longest.")
    errors: list[PoolError] = Field(description=f"At most {status.LISTED}, parked ones first.")


@router.get("/key")
async def inspect_key(caller: Reader) -> KeyHolder:
    """What this key opens."""
    return KeyHolder(tenant=caller.tenant, operator=caller.operator)


@router.get("/pool")
async def inspect_pool(_: Operator, request: Request) -> Pool:
    """Workers, the backlog and failures, of all tenants. It needs an operator's key."""
    return Pool.model_validate(await unconfined(request).run(status.activity()))


@router.get("/conversations", response_model=schema_of(shown.Entries))
async def inspect_conversations(caller: Reader, page: Annotated[EntriesParameters, Query()]) -> Response:
    """A page of conversations, last written first, with the words that each opens with."""
    client = caller.client
    return await reply(await client.run(shown.entries(client.operations, page.user, page.before)))


@router.get("/conversation", response_model=schema_of(shown.Overview))
async def inspect_conversation(caller: Reader, named: Annotated[Named, Query()]) -> Response:
    """One conversation, with the state of its folds."""
    client = caller.client
    return await reply(await client.run(shown.overview(client.operations, named.id)))


@router.get("/timeline", response_model=schema_of(shown.Timeline))
async def inspect_timeline(caller: Reader, page: Annotated[TimelineParameters, Query()]) -> Response:
    """Turns as plain text, and the folds that end among them."""
    client = caller.client
    program = shown.timeline(client.operations, page.id, page.after, page.limit, page.characters)
    return await reply(await client.run(program))


@router.post("/context", response_model=schema_of(shown.ReplayedContext))
async def inspect_context(caller: Reader, body: ReadingBody) -> Response:
    """The context as plain text, now or as of an earlier turn. It writes nothing."""
    client = caller.client
    return await reply(await client.run(shown.context(client.operations, body.id, body.reading)))


@router.post("/facts", response_model=listed("ReplayedFacts", "facts", shown.ReplayedFact))
async def inspect_facts(caller: Reader, body: ReadingBody) -> Response:
    """The facts that were known for that context, and whether it shows each."""
    client = caller.client
    return await reply({"facts": await client.run(shown.facts(client.operations, body.id, body.reading))})


@router.post("/why", response_model=schema_of(why.Explanation))
async def inspect_why(caller: Reader, body: WhyBody) -> Response:
    """For each turn and fact that matches `find`: where it stands in that context, and what to do."""
    client = caller.client
    return await reply(await client.run(why.why(client.operations, body.id, body.reading, body.find)))
