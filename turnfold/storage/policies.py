"""Named policies. The default tenant's are shared, and another tenant's own stand in front of them."""

from turnfold.errors import InvalidPolicy
from turnfold.messages.checks import to_json
from turnfold.policy.definition import Policy, stored_policy
from turnfold.policy.fields import check_name
from turnfold.storage.statement import Program, Statement
from turnfold.tenants import DEFAULT, Tenant, name_in
from turnfold.text.spelling import suggest

_STORE = """
INSERT INTO turnfold.policies
    (name, definition, additions, threshold, token_threshold, read_turns, summary_role)
SELECT * FROM unnest(
    %s::text[], %s::text[]::json[], %s::text[]::json[],
    %s::integer[], %s::integer[], %s::integer[], %s::text[]
) ON CONFLICT (name) DO UPDATE SET
    definition = excluded.definition, additions = excluded.additions, threshold = excluded.threshold,
    token_threshold = excluded.token_threshold, read_turns = excluded.read_turns,
    summary_role = excluded.summary_role, updated_at = now()
"""
# Release 1 refuses a definition with a field that it lacks, so later fields are stored beside it.
_ADDITIONS: tuple[str, ...] = ("layout", "keep_thinking", "keep_secrets", "timezone")
_ADDITIONS += ("keep_tokens", "quiet_seconds", "quiet_tokens", "endpoint")
# Postgres reads a name with no region, such as CET, as an abbreviation, which has no summer time.
_ZONES = "SELECT name FROM pg_timezone_names WHERE strpos(name, '/') > 0 OR name = 'UTC'"
_VISIBLE = """
SELECT name, turnfold.policy_text(p) FROM turnfold.policies p
WHERE turnfold.tenant_of(name) IN ('default', %s)
ORDER BY turnfold.tenant_of(name) <> 'default', name
"""
_ONE = "SELECT turnfold.policy_text(p) FROM turnfold.policies p WHERE name = turnfold.policy_key(%s, %s)"


def store(*policies: Policy, tenant: Tenant = DEFAULT) -> Program[None]:
    """Stores all of them or none."""
    for policy in policies:
        if not isinstance(policy, Policy):
            raise InvalidPolicy(f"the policy is of type {type(policy).__name__}; pass a Policy.")
        policy.check_registered()
    yield from _check_zones({policy.timezone for policy in policies if policy.timezone})
    rows = [
        (
            tenant.key(p.name),
            to_json({name: value for name, value in p.to_dict().items() if name not in _ADDITIONS}),
            to_json({name: getattr(p, name) for name in _ADDITIONS}),
            p.threshold,
            p.token_threshold,
            min(p.read_turns, 2**31 - 1),
            p.summary_role,
        )
        for p in policies
    ]
    if rows:
        yield Statement(_STORE, [list(column) for column in zip(*rows, strict=True)])


def _check_zones(zones: set[str]) -> Program[None]:
    """Against the server's list, since it is the server that applies them to each append."""
    if zones:
        known = [name for (name,) in (yield Statement(_ZONES, patient=True))]
        for zone in sorted(zones.difference(known)):
            raise InvalidPolicy(
                f"timezone is {zone!r}; expected a zone that Postgres knows by its region and city, "
                "such as America/Los_Angeles."
            )


def read_all(tenant: Tenant = DEFAULT) -> Program[dict[str, Policy]]:
    rows = yield Statement(_VISIBLE, (tenant.name,))
    return {name_in(key): stored_policy(definition) for key, definition in rows}


def read(name: str, tenant: Tenant = DEFAULT) -> Program[Policy]:
    check_name("policy", name)
    rows = yield Statement(_ONE, (tenant.key(""), name))
    if not rows:
        names = [name_in(key) for key, _ in (yield Statement(_VISIBLE, (tenant.name,)))]
        raise InvalidPolicy(f"there is no policy named {name!r}{suggest(name, sorted(set(names)))}.")
    return stored_policy(rows[0][0])
