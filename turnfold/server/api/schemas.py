"""The types in the OpenAPI document. Those of results are made from the client's, so they cannot drift."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, create_model
from typing_extensions import TypeAliasType

from turnfold.context import Context, TurnNumbers
from turnfold.messages.turn import Turn
from turnfold.operations.listing import MAX_PAGE_SIZE

if TYPE_CHECKING:
    Message = dict[str, Any]
else:
    _ABOUT = "In any format that Turnfold reads. It is stored and returned as it was written."
    _EXAMPLE = {"role": "user", "content": "My order is A-4417."}
    Message = TypeAliasType(
        "Message", Annotated[dict[str, Any], Field(description=_ABOUT, examples=[_EXAMPLE])]
    )

# The client checks these, and says more exactly what is wrong.
Messages = SkipValidation[list[Message]]
Metadata = SkipValidation[dict[str, Any]]

PageSize = Annotated[int, Field(ge=1, le=MAX_PAGE_SIZE)]
Whole = Annotated[int, Field(ge=0)]
_Ranges = Annotated[list[tuple[int, int]], Field(description="`[first, last]` ranges of turns.")]
_OWN_TYPES: dict[tuple[type, str], Any] = {(Turn, "message"): Message, (Context, "messages"): list[Message]}


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Parameters(BaseModel):
    """A misspelt `user` must not list everybody's conversations."""

    model_config = ConfigDict(extra="forbid")


class LastSeq(BaseModel):
    last_seq: int


@cache
def schema_of(result: type) -> Any:
    """A dataclass as `replies.encode` writes it."""
    hints = get_type_hints(result)
    members: dict[str, Any] = {
        each.name: (_OWN_TYPES.get((result, each.name)) or _spelt(hints[each.name], schema_of), ...)
        for each in fields(result)
    }
    return create_model(result.__name__, **members)


def _spelt(hint: Any, nested: Callable[[type], Any]) -> Any:
    """The type in JSON's terms."""
    if hint is TurnNumbers:
        return _Ranges
    if isinstance(hint, type) and is_dataclass(hint):
        return nested(hint)
    containers: dict[Any, Any] = {Sequence: list, list: list, tuple: tuple, Mapping: dict, dict: dict}
    containers |= {UnionType: Union, Union: Union}
    if container := containers.get(get_origin(hint)):
        return container[tuple(_spelt(each, nested) for each in get_args(hint))]
    return hint


def listed(name: str, member: str, result: type, **more: Any) -> Any:
    """An object that holds a list of results, so that it can gain other members later."""
    items: Any = list
    members: dict[str, Any] = {member: (items[schema_of(result)], ...), **more}
    return create_model(name, **members)


@cache
def given_as(argument: type) -> Any:
    """A dataclass as a body, in which each member may be left out. The dataclass checks the values."""
    hints = get_type_hints(argument)
    unchecked: Any = SkipValidation
    members: dict[str, Any] = {
        each.name: (unchecked[_spelt(hints[each.name], given_as)], Field(default_factory=lambda: None))
        for each in fields(argument)
    }
    return create_model(f"{argument.__name__}Body", __base__=Body, **members)


def given_values(body: BaseModel) -> dict[str, Any]:
    return {name: getattr(body, name) for name in body.model_fields_set}
