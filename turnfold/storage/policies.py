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
_EVERY = """
SELECT name, turnfold.policy_text(p) FROM turnfold.policies p
ORDER BY nullif(turnfold.tenant_of(name), 'default') NULLS FIRST, name
"""
_DELETE = "DELETE FROM turnfold.policies WHERE name = %s RETURNING true"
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
    return {name_in(key): policy for key, policy in (yield from read_by_key(tenant)).items()}


def read_by_key(tenant: Tenant | None) -> Program[dict[str, Policy]]:
    """Those that one tenant follows, or with None every stored policy. The shared ones come first."""
    if tenant is None:
        return {key: stored_policy(definition) for key, definition in (yield Statement(_EVERY))}
    rows: dict[str, str] = dict((yield Statement(_VISIBLE, (tenant.name,))))
    followed = {name_in(key): key for key in rows}.values()
    return {key: stored_policy(rows[key]) for key in followed}


def reset(name: str, tenant: Tenant) -> Program[bool]:
    """Deletes a tenant's own policy, and returns whether there was one. A shared one must take its place."""
    check_name("policy", name)
    if not (yield Statement(_ONE, ("", name))):
        raise InvalidPolicy(
            f"no shared policy is named {name!r}, so its conversations would be left with none; "
            "store one first. Nothing was changed."
        )
    return not tenant.is_default and bool((yield Statement(_DELETE, (tenant.key(name),))))


def read(name: str, tenant: Tenant = DEFAULT) -> Program[Policy]:
    check_name("policy", name)
    rows = yield Statement(_ONE, (tenant.key(""), name))
    if not rows:
        names = [name_in(key) for key, _ in (yield Statement(_VISIBLE, (tenant.name,)))]
        raise InvalidPolicy(f"there is no policy named {name!r}{suggest(name, sorted(set(names)))}.")
    return stored_policy(rows[0][0])
