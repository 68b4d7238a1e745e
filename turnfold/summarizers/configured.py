"""The model that the settings name."""

from typing import TYPE_CHECKING, Any

from turnfold.errors import InvalidSettings
from turnfold.settings import DEFAULT_MODEL, LOCAL_MODEL, Settings

if TYPE_CHECKING:
    from turnfold.summarizers.endpoint import Endpoint


def configured_endpoint(
    settings: Settings, client: Any = None, *, isolated: bool = False
) -> "Endpoint | None":
    """None stands for the local summarizer. Only this imports openai, and only when it is needed."""
    name = settings.model_name if client is None else settings.model or DEFAULT_MODEL
    if name == LOCAL_MODEL:
        return None
    try:
        from turnfold.summarizers.endpoint import Endpoint
    except ModuleNotFoundError as error:
        raise InvalidSettings(
            f'calling a model needs the package {error.name}: install the extra, `pip install ".[worker]"`.'
        ) from None
    return Endpoint(
        name,
        base_url=settings.openai_base_url,
        api_key=settings.openai_api_key,
        window=settings.model_window,
        deadline=settings.call_seconds,
        effort=settings.reasoning_effort,
        thinking_room=settings.reasoning_tokens,
        omit=settings.model_omit,
        client=client,
        isolated=isolated,
    )
