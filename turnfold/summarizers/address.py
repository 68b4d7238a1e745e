"""The SDK's client for a base URL and a key."""

import os
from urllib.parse import parse_qsl, urlsplit

import openai

from turnfold.errors import InvalidSettings

_OPENAI_URL = "https://api.openai.com/v1"
_ENTRA_TOKEN = "eyJ"  # how every JWT begins


def connect(base_url: str | None, api_key: str | None, *, isolated: bool = False) -> openai.OpenAI:
    """An `isolated` client takes nothing from the OPENAI_ variables, which belong to another account."""
    if not isolated:
        base_url = base_url or os.environ.get("OPENAI_BASE_URL")
        api_key = api_key or os.environ.get("OPENAI_API_KEY")
    api_key = (api_key or "").strip()
    if not base_url and not api_key:
        raise InvalidSettings(
            "No model is configured. Set OPENAI_API_KEY, or OPENAI_BASE_URL for a compatible endpoint, "
            "or TURNFOLD_MODEL=local for the extractive summarizer."
        )
    if not (api_key.isascii() and api_key.isprintable()):
        raise InvalidSettings("OPENAI_API_KEY holds a character that no key has. Copy it again.")
    try:
        url = urlsplit(base_url or _OPENAI_URL)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            # The SDK appends this path to the whole URL, query and all. Azure's portal includes it.
            path = url.path.rstrip("/").removesuffix("/chat/completions")
            query = dict(parse_qsl(url.query, keep_blank_values=True))
            azure_key = "api-version" in query and api_key and not api_key.startswith(_ENTRA_TOKEN)
            headers = {"api-key": api_key} if azure_key else {}
            client = openai.OpenAI(
                base_url=url._replace(path=path, query="", fragment="").geturl(),
                api_key=api_key or "none",  # the SDK insists on a key, which a local server does not need
                default_query=query,
                default_headers=headers,
                max_retries=0,
            )
            if isolated:
                # The SDK has no option against OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS.
                client.organization = client.project = client.admin_api_key = None
                client._custom_headers = headers
            return client
    except ValueError:
        pass
    raise InvalidSettings("OPENAI_BASE_URL is not a URL. It should look like http://localhost:11434/v1.")
