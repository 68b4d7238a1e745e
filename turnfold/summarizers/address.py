"""The SDK's client for a base URL and a key."""

import os
from urllib.parse import parse_qsl, urlsplit

import openai

from turnfold.errors import InvalidSettings

_OPENAI_URL = "https://api.openai.com/v1"
_ENTRA_TOKEN = "eyJ"  # how every JWT begins


def connect(base_url: str | None, api_key: str | None) -> openai.OpenAI:
    base_url = base_url or os.environ.get("OPENAI_BASE_URL")
    api_key = (api_key or os.environ.get("OPENAI_API_KEY", "")).strip()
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
            return openai.OpenAI(
                base_url=url._replace(path=path, query="", fragment="").geturl(),
                api_key=api_key or "none",  # the SDK insists on a key, which a local server does not need
                default_query=query,
                default_headers={"api-key": api_key} if azure_key else None,
                max_retries=0,
            )
    except ValueError:
        pass
    raise InvalidSettings("OPENAI_BASE_URL is not a URL. It should look like http://localhost:11434/v1.")
