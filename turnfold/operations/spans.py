"""Which of a client's operations have a span, and what it says."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from turnfold import tracing
from turnfold.context import Context

Method = TypeVar("Method", bound=Callable[..., Any])


def _spanned(name: str, describe: Callable[[Any], tracing.Attributes]) -> Callable[[Method], Method]:
    def decorate(method: Method) -> Method:
        @wraps(method)
        def start(operations: Any, id: object, *arguments: Any, **options: Any) -> Any:
            program = method(operations, id, *arguments, **options)
            return tracing.traced(name, operations.tenant.name, id, program, describe)

        return cast(Method, start)

    return decorate


def _of_context(context: Context) -> tracing.Attributes:
    report = context.report
    return {
        "last_seq": report.last_seq,
        "messages": len(context.messages),
        "tokens": context.tokens,
        "summarized_through": context.summarized_through,
        "lag": report.lag,
        "left_out": len(report.left_out),
        "recalled": len(report.recalled),
        "steps": list(report.steps),
    }


append = _spanned("append", lambda last_seq: {"last_seq": last_seq})
context = _spanned("context", _of_context)
