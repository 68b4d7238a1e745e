"""A tenant's conversations, users and policies are stored under *keys* that begin with the tenant.

So every lookup is confined to one tenant without a condition that could be forgotten. The default tenant's
key is the name itself, unless that begins with the mark: then it goes behind two marks.
"""

from dataclasses import dataclass

from turnfold.errors import InvalidMessage, LimitExceeded

DEFAULT_NAME = "default"
MAX_NAME_LENGTH = 128
MARK = "\x1f"  # not printable, so no tenant's name holds it


@dataclass(frozen=True, slots=True)
class Tenant:
    name: str = DEFAULT_NAME

    def __post_init__(self) -> None:
        name: object = self.name
        if not isinstance(name, str):
            raise InvalidMessage(f"the tenant is of type {type(name).__name__}; pass a string.")
        if len(name) > MAX_NAME_LENGTH:
            raise LimitExceeded(f"the tenant has {len(name):,} characters; the limit is {MAX_NAME_LENGTH}.")
        if not name.strip() or not name.isprintable():
            raise InvalidMessage(f"the tenant is {name!r}; expected a name of printable characters.")
        # A subclass, such as an enum, may print as something else, and so name another range of keys.
        object.__setattr__(self, "name", str.__str__(name))

    @property
    def is_default(self) -> bool:
        return self.name == DEFAULT_NAME

    def key(self, name: str) -> str:
        if self.name != DEFAULT_NAME:
            return "".join((MARK, self.name, MARK, name))
        return "".join((MARK, MARK, name)) if name.startswith(MARK) else name

    def key_ranges(self) -> list[tuple[str, str | None]]:
        """In byte order, each from its first key to before its second. None is no end."""
        if self.is_default:
            return [("", MARK), (MARK + MARK, f"{MARK} "), (" ", None)]
        return [(self.key(""), f"{MARK}{self.name} ")]


DEFAULT = Tenant()


def split_key(key: str) -> tuple[str, str]:
    """The tenant, and the name that it knows."""
    if not key.startswith(MARK):
        return DEFAULT_NAME, key
    tenant, _, name = key[1:].partition(MARK)
    return tenant or DEFAULT_NAME, name


def name_in(key: str) -> str:
    return split_key(key)[1]
