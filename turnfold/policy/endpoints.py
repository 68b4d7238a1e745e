"""The name by which a policy or a tenant asks for an endpoint. Only the workers know what it stands for."""

import re

from turnfold.errors import TurnfoldError

DEFAULT_ENDPOINT = "default"
ENDPOINT_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")


def check_endpoint_name(name: object, error: type[TurnfoldError]) -> None:
    # The value is not quoted: it may be a key or a URL with a password, put here by mistake.
    if not (isinstance(name, str) and ENDPOINT_NAME.fullmatch(name)):
        raise error(
            "endpoint is not a name of up to 40 lower-case letters, digits and underscores, such as acme. "
            "Its URL and key belong in the workers' environment, as TURNFOLD_ENDPOINT_ACME_URL and _KEY."
        )
