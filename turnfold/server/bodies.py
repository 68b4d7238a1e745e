"""Reads a JSON body within the limits, and without stalling other requests."""

import asyncio
import json
from collections.abc import Callable
from json import decoder, scanner
from typing import Any, NoReturn

from starlette.requests import Request

from turnfold.errors import InvalidMessage, LimitExceeded
from turnfold.server.errors import Refused
from turnfold.settings import Settings

MAX_VALUES = 500_000
_ENVELOPE = 2  # the levels around a message: the body, and its list
_INLINE_BYTES = 2**18  # the slowest JSON of this size takes about 10 ms
_NOTHING_CHANGED = "Nothing was changed."


async def read_json(request: Request) -> Any:
    return await parse(await request.body(), request.app.state.client.settings)


async def parse(body: bytes, settings: Settings) -> Any:
    try:
        if len(body) > _INLINE_BYTES:
            return await asyncio.to_thread(lambda: _Stepwise(settings).decode(body.decode("utf-8-sig")))
        value = _AT_ONCE.decode(body.decode("utf-8-sig"))
    except RecursionError:
        raise _too_deep(settings) from None
    except UnicodeDecodeError as error:
        raise InvalidMessage(f"the body is not UTF-8 at byte {error.start:,}. {_NOTHING_CHANGED}") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        cause = error.msg.removesuffix(" at")
        raise InvalidMessage(f"the body is not JSON: {cause} at {place}. {_NOTHING_CHANGED}") from None
    except ValueError:
        raise InvalidMessage(f"the body holds a number too long for JSON. {_NOTHING_CHANGED}") from None
    if _is_deeper(value, settings.max_depth + _ENVELOPE):
        raise _too_deep(settings)
    return value


def _refuse_constant(name: str) -> NoReturn:
    raise InvalidMessage(f"the body holds {name}, which is not JSON. {_NOTHING_CHANGED}")


def _ascii_only(convert: Callable[[str], float]) -> Callable[[str], float]:
    """The parser in Python would take the digits of any script."""

    def number(text: str) -> float:
        if not text.isascii():
            raise InvalidMessage(f"the body holds a number with digits other than 0 to 9. {_NOTHING_CHANGED}")
        return convert(text)

    return number


def _too_deep(settings: Settings) -> LimitExceeded:
    return LimitExceeded(
        f"the body is nested too deeply; the limit is {settings.max_depth} levels in a message "
        f"(TURNFOLD_MAX_DEPTH). {_NOTHING_CHANGED}"
    )


def _is_deeper(value: Any, most: int) -> bool:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(most):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


_AT_ONCE = json.JSONDecoder(parse_constant=_refuse_constant)


class _Stepwise(json.JSONDecoder):
    """The standard library's parser in Python. Unlike that in C, it lets other threads run, and can stop."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            parse_constant=_refuse_constant, parse_int=_ascii_only(int), parse_float=_ascii_only(float)
        )
        self._settings, self._depth, self._values = settings, 0, 0
        self.parse_object = self._limited(vars(decoder)["JSONObject"], scan_at=2)
        self.parse_array = self._limited(vars(decoder)["JSONArray"], scan_at=1)
        self.scan_once = vars(scanner)["py_make_scanner"](self)

    def _limited(self, parse_container: Callable[..., Any], scan_at: int) -> Callable[..., Any]:
        def parse(*arguments: Any) -> Any:
            def scan(text: str, position: int) -> Any:
                self._count()
                return arguments[scan_at](text, position)

            self._depth += 1
            if self._depth > self._settings.max_depth + _ENVELOPE:
                raise _too_deep(self._settings)
            parsed = parse_container(*arguments[:scan_at], scan, *arguments[scan_at + 1 :])
            self._depth -= 1
            return parsed

        return parse

    def _count(self) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            advice = f"Send fewer messages at a time. {_NOTHING_CHANGED}"
            raise Refused(413, "LimitExceeded", f"the body holds over {MAX_VALUES:,} JSON values. {advice}")
