"""Finds the live branch among messages that name their parents. An edit or a retry leaves the others."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

from turnfold.transfer.records import Unreadable, shown

OTHER_BRANCHES = "Messages on other branches were left out"
NEWEST_BRANCH = "Conversations that name no current branch follow their newest one"

_IGNORE = "To keep every message in the file's order, pass --column parent= to ignore the links."

Key = TypeVar("Key", bound=Hashable)


class Node(NamedTuple):
    """One row of a list or a table. A row with a prompt and a response has two entries."""

    parent: str | None
    role: str
    age: tuple[float, ...]  # the newest is the greatest
    entries: list[int]


def path_to(leaf: Key | None, parents: Mapping[Key, Key | None]) -> list[Key]:
    """From the first message to `leaf`. It starts after a parent that is not among the messages."""
    path: dict[Key, None] = {}
    while leaf is not None and leaf in parents:
        if leaf in path:
            raise Unreadable(f"the current branch loops at {shown(leaf)}. Export the data again.")
        path[leaf] = None
        leaf = parents[leaf]
    return list(reversed(path))


def whole_path_to(leaf: Key, parents: Mapping[Key, Key | None]) -> list[Key]:
    """For a source whose first message has no parent at all."""
    path = path_to(leaf, parents)
    if missing := parents[path[0]] if path else leaf:
        raise Unreadable(
            f"the current branch leads to the missing message {shown(missing)}. Export the data again."
        )
    return path


def live_rows(nodes: dict[str, Node], current: str | None, *, chained: bool) -> list[str] | None:
    """The rows to keep, in order, or None if the links say nothing.

    `chained` tells that questions in this file name the answer before them. Only then is a second question
    without a parent an edit of the first, and not simply the next one.
    """
    parents = {id: node.parent for id, node in nodes.items()}
    named = set(parents.values())
    if named.isdisjoint(nodes):
        if len(named) == 1:
            return None
        raise Unreadable(
            "the messages name parents, and none of those is the id of a message. "
            f"Name the field that they refer to with --column id=NAME. {_IGNORE}"
        )
    prompts = {id: None for id, node in nodes.items() if _is_loose_prompt(node, nodes) and id not in named}
    roots = [node for id, node in nodes.items() if node.parent not in nodes and id not in prompts]
    if len({root.parent for root in roots}) > 1:
        missing = next(root.parent for root in reversed(roots) if root.parent is not None)
        raise Unreadable(f"the parent {shown(missing)} is not among the messages. Add it. {_IGNORE}")
    are_edits = chained and all(root.role in ("user", "system") for root in roots)
    if len(roots) > 1 and current is None and not are_edits:
        raise Unreadable(
            f"{len(roots):,} messages have no parent, so they may be branches or may follow each other. "
            f"Remove the branches that you do not want. {_IGNORE}"
        )
    _check_no_loop(parents)
    if current is None:
        current = max(nodes.keys() - named - prompts.keys(), key=lambda id: nodes[id].age)
    elif current not in nodes:
        raise Unreadable(f"the current message {shown(current)} is missing. Export the data again.")
    path = {id: [id] for id in path_to(current, parents)}
    # The results of parallel calls are siblings, but not alternatives.
    for id, node in nodes.items():
        if node.role == "tool" and node.parent in path and id not in path and id not in named:
            path[node.parent].append(id)
    return [*(id for id in prompts if id not in path), *(id for group in path.values() for id in group)]


def _is_loose_prompt(node: Node, nodes: dict[str, Node]) -> bool:
    return node.role == "system" and node.parent not in nodes


def _check_no_loop(parents: dict[str, str | None]) -> None:
    """A loop has no leaf, so it would pass for another branch."""
    reached_from: dict[str, str] = {}
    for start in parents:
        id: str | None = start
        while id is not None and id in parents and id not in reached_from:
            reached_from[id] = start
            id = parents[id]
        if id is not None and reached_from.get(id) == start:
            raise Unreadable(f"the chain of parents loops at {shown(id)}. {_IGNORE}")
