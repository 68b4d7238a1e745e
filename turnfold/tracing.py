"""OpenTelemetry spans. They hold ids, counts and an error's class, never a message's or an error's words.

Nothing here imports OpenTelemetry: a process that has set a tracer provider has imported it already.
"""

import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, TypeVar

from turnfold.tenants import split_key

T = TypeVar("T")
Steps = Generator[Any, Any, T]  # a program
Attributes = Mapping[str, Any]

_API = "opentelemetry.trace"
_ID_LENGTH = 256  # a span begins before its id is checked


class _Abandoned(BaseException):
    """Tells a program's spans what stopped it."""


def traced(
    name: str, tenant: str, id: object, program: Steps[T], describe: Callable[[T], Attributes]
) -> Steps[T]:
    """The program in a span, or the program itself if nothing would record one."""
    if (tracer := _tracer()) is None:
        return program

    def steps() -> Steps[T]:
        # It is never the current span, since a program's steps may run on different threads.
        span = tracer.start_span(f"turnfold.{name}", attributes=_identity(tenant, id))
        try:
            result = yield from program
            if span.is_recording():
                _note(span, describe(result))
            return result
        except BaseException as error:
            _fail(span, error.args[0] if isinstance(error, _Abandoned) else type(error).__name__)
            raise
        finally:
            span.end()

    return steps()


def abandon(program: Steps[Any], error: BaseException) -> None:
    """Ends the spans of a program whose statement has failed, which the program never learns otherwise."""
    if _tracer() is not None:
        with suppress(_Abandoned, ValueError):  # after a cancellation, a thread may still be running it
            program.throw(_Abandoned(type(error).__name__))


@contextmanager
def span(name: str) -> Iterator[dict[str, Any]]:
    """Gives a dict for the span's attributes. `key` names the conversation, and `error` marks a failure."""
    attributes: dict[str, Any] = {}
    if (tracer := _tracer()) is None:
        yield attributes
        return
    with tracer.start_as_current_span(
        f"turnfold.{name}", record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield attributes
        except BaseException as error:
            attributes["error"] = type(error).__name__
            raise
        finally:
            current.set_attributes(_identity(*split_key(attributes.pop("key"))))
            if kind := attributes.pop("error", None):
                _fail(current, kind)
            _note(current, attributes)


def _tracer() -> Any:
    # Another thread may be halfway through importing it.
    find_provider = getattr(sys.modules.get(_API), "get_tracer_provider", None)
    return find_provider and _tracer_of(find_provider())


@lru_cache(maxsize=1)
def _tracer_of(provider: Any) -> Any:
    api = sys.modules[_API]
    is_unset = isinstance(provider, api.ProxyTracerProvider | api.NoOpTracerProvider)
    return None if is_unset else provider.get_tracer("turnfold")


def _identity(tenant: str, id: object) -> Attributes:
    return {"turnfold.tenant": tenant, "gen_ai.conversation.id": id[:_ID_LENGTH] if type(id) is str else ""}


def _note(span: Any, attributes: Attributes) -> None:
    span.set_attributes({f"turnfold.{key}": value for key, value in attributes.items() if value is not None})


def _fail(span: Any, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(sys.modules[_API].StatusCode.ERROR)
