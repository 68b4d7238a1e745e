"""Which folds come next. A lane is one tenant's due conversations under one policy."""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from turnfold.recall.analyzer import with_encoder
from turnfold.storage.folds import Lease, to_lease
from turnfold.storage.statement import Program, Statement
from turnfold.tenants import split_key

Quotas = Mapping[str, int]  # calls per minute, of the endpoints that have a quota

_NEXT = "SELECT turnfold.lease_next(%s, %s, %s::json, %s, %s, %s), date_part('epoch', clock_timestamp())"
_LANES = "SELECT * FROM turnfold.lanes(%s, %s, %s, %s, %s::json)"
_SWEEP = """
SELECT lane.n, id FROM unnest(%s::text[], %s::text[], %s::integer[], %s::integer[])
    WITH ORDINALITY lane (tenant, policy, most, live, n),
    turnfold.sweep_lane(lane.tenant, lane.policy, lane.most, lane.live, %s::text[], %s) id
"""


class Lane(NamedTuple):
    """None is no limit."""

    tenant: str
    policy: str  # "" for those that are only to be indexed
    endpoint: str
    running: int  # folds of the whole tenant
    free_slots: int | None
    calls: int | None  # that it may make now
    shared_calls: int | None  # that its endpoint has left for all lanes


@dataclass(frozen=True, kw_only=True)
class Claim(Lease):
    """A lease, with the terms on which its fold may call a model."""

    endpoint: str
    tenants_endpoint: str | None  # the one that the operator gave its tenant
    has_own_quota: bool

    @property
    def tenant(self) -> str:
        return split_key(self.conversation_id)[0]


def claim_next(
    named: str, last_tenant: str, quotas: Quotas, worker: str, seconds: float, encoder: str | None = None
) -> Program[Claim | None]:
    """Claims the named conversation, or another whose turn it is."""
    params = (named, last_tenant, json.dumps(quotas), worker, seconds, with_encoder(encoder))
    [(taken, now)] = yield Statement(_NEXT, params)
    if taken is None:
        return None
    return Claim(**vars(to_lease(taken.pop("id"), taken.pop("state"), now)), **taken)


def survey(after: tuple[str, str], most: int, enough: int, quotas: Quotas) -> Program[list[Lane]]:
    """Lanes with a fold ready, from behind a tenant and policy, until they hold `enough` idle tenants."""
    rows = yield Statement(_LANES, (*after, most, enough, json.dumps(quotas)))
    return [Lane(*row) for row in rows]


def sweep(
    places: Mapping[Lane, int], queued: Sequence[str], again_seconds: float
) -> Program[list[tuple[Lane, str]]]:
    """Conversations for these places in the queue. No sweep takes them again for `again_seconds`."""
    lanes = list(places)
    # Half go to those written to last, also when there is only one place.
    rows = [(*lane[:2], n, (n + random.getrandbits(1)) // 2) for lane, n in places.items()]
    columns = [list(column) for column in zip(*rows, strict=True)]
    found = yield Statement(_SWEEP, (*columns, list(queued), again_seconds))
    return [(lanes[number - 1], id) for number, id in found]
