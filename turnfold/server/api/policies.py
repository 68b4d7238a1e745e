"""A tenant's policies, and what a key may put in one."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response

from turnfold.errors import InvalidPolicy, LimitExceeded
from turnfold.policy import registry
from turnfold.policy.definition import Policy
from turnfold.server.access import Reader, Writer, forbidden
from turnfold.server.api.schemas import given_as, given_values, schema_of
from turnfold.server.errors import Refused
from turnfold.server.replies import reply
from turnfold.server.routing import JsonRoute, Name
from turnfold.tenants import DEFAULT_NAME

router = APIRouter(prefix="/v1/policies/{name}", route_class=JsonRoute, tags=["Policies"])

PolicyBody = given_as(Policy)
MAX_POLICY_BYTES = 2**15
# These decide what one read costs the server, and one fold the workers.
CEILINGS = {"threshold": 2500, "max_read_turns": 5000, "max_calls_per_fold": 32, "summary_tokens": 8000}


@router.get("", response_model=schema_of(Policy))
async def get_policy(name: Name, caller: Reader) -> Response:
    """The tenant's own policy of this name, or else the shared one."""
    try:
        return await reply(await caller.client.get_policy(name))
    except InvalidPolicy as error:
        raise Refused(404, type(error).__name__, str(error)) from None


@router.put("", response_model=schema_of(Policy))
async def set_policy(name: Name, caller: Writer, request: Request, body: PolicyBody) -> Response:  # type: ignore[valid-type]
    """Stores the tenant's own policy. A field that is left out takes its default."""
    if caller.tenant == DEFAULT_NAME and not caller.operator:
        raise forbidden(
            "the default tenant's policies are shared with every tenant, so only an operator's key sets "
            "them. `turnfold key create --operator` makes one. Nothing was stored."
        )
    if len(await request.body()) > MAX_POLICY_BYTES:
        raise LimitExceeded(
            f"the policy is too large; the limit is {MAX_POLICY_BYTES:,} bytes. Nothing was stored."
        )
    values: dict[str, Any] = {"name": name} | given_values(body)
    if values["name"] != name:
        raise InvalidPolicy("the name in the body is not that in the path; leave it out. Nothing was stored.")
    policy = Policy.from_dict(values)
    if not caller.operator:
        policy.check_registered()
        current = await caller.client.get_policy()
        with suppress(InvalidPolicy):
            current = await caller.client.get_policy(name)
        for what in _for_operators(policy, current):
            raise forbidden(f"only an operator's key may {what}. Nothing was stored.")
    await caller.client.set_policy(policy)
    return await reply(policy)


def _for_operators(policy: Policy, current: Policy) -> Iterator[str]:
    """What an operator put in the `current` policy may stay."""
    if policy.endpoint != current.endpoint:
        yield "change a policy's endpoint; keep the present one"
    for step in policy.ordered_steps:
        if not registry.STEPS[step.id].built_in and step not in current.ordered_steps:
            yield f"add or change the step {step.id!r}, which is not built in"
    selector = policy.selection.selector
    if selector and not registry.SELECTORS[selector].built_in and selector != current.selection.selector:
        yield f"add the selector {selector!r}, which is not built in"
    for field, ceiling in CEILINGS.items():
        if getattr(policy, field) > max(ceiling, getattr(current, field)):
            yield f"raise {field} above {ceiling:,}"
