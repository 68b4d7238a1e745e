"""Policies as TOML: one with its fields at the top, or several as [[policy]] or [policy.NAME] tables."""

import json
import re
import tomllib
from collections.abc import Sequence
from typing import Any

from turnfold.errors import InvalidFile, InvalidPolicy
from turnfold.policy import registry
from turnfold.policy.definition import PRESETS, Policy, Step
from turnfold.policy.fields import check_choice
from turnfold.text.decoding import decode_text
from turnfold.text.spelling import suggest

_FIELDS = (*Policy().to_dict(), "preset")
_GROUPS = ("policy", "policies")
_SLIPS = (
    (r"^\s*```", "Remove the lines of backticks."),
    (r"[“”‘’]", 'Use straight quotes (").'),
    (r"[\xa0\u2000-\u200b\u202f\u3000\ufeff]", "The line holds an unusual space; type a plain one."),
    (r"^\s*(\{|\w+\s*:)", "The file must be TOML, with lines like: threshold = 20"),
    (r"=\s*(True|False|TRUE|FALSE)\b", "Write true and false in lower case."),
    (r"=\s*(None|null)\b", "Leave out a field that has no value."),
    (r"=\s*\d+[,. ]\d", "Write numbers like 8000 and 0.25."),
    (r"=\s*\[?\s*(?!true|false)[A-Za-z]", 'Put text in quotes (").'),
)


def read_policies(data: bytes, name: str) -> list[Policy]:
    """The policies in the file called `name`, checked against the steps that are registered."""
    tables = _tables(_parse(decode_text(data, name), name), name)
    policies: dict[str, Policy] = {}
    for number, table in enumerate(tables, 1):
        place = name
        if len(tables) > 1:
            place += f", policy {table['name']!r}" if "name" in table else f", policy number {number}"
        try:
            policy = _policy(table)
        except InvalidPolicy as error:
            raise InvalidPolicy(f"{place}: {error}") from None
        if policy.name in policies:
            raise InvalidPolicy(f"{name} has two policies named {policy.name!r}; rename one.")
        policies[policy.name] = policy
    return list(policies.values())


def _parse(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InvalidFile(f"{name} is nested too deeply to be a policy.") from None
    except ValueError as error:
        cause, _, where = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", where)
        number = int(found[1]) if found else text.rstrip().count("\n") + 1
        line = text.split("\n")[number - 1]
        hint = next((f" {advice}" for slip, advice in _SLIPS if re.search(slip, line)), "")
        raise InvalidFile(f"{name}, line {number}: this is not valid TOML ({cause}).{hint}") from None


def _tables(document: dict[str, Any], name: str) -> list[dict[str, Any]]:
    group = next((key for key in _GROUPS if key in document), None)
    if group is None:
        for key, value in document.items():
            if key not in _FIELDS and isinstance(value, dict | list):
                raise InvalidPolicy(
                    f"{name} has the unknown key {key!r}{suggest(key, (*_FIELDS, 'policy'))}."
                )
        tables: Any = [document] if document else []
    else:
        tables = document.pop(group)
        for key in document:
            raise InvalidPolicy(
                f"{name}: {key!r} stands outside any policy. Put it under the policy's heading; "
                f"a table's own heading begins with [{group}."
            )
        if isinstance(tables, dict):
            by_name = "selection" not in tables and all(isinstance(each, dict) for each in tables.values())
            tables = [_named(key, each, name) for key, each in tables.items()] if by_name else [tables]
        if not (isinstance(tables, list) and all(isinstance(each, dict) for each in tables)):
            raise InvalidPolicy(f'{name}: {group} must hold tables. To name a policy, write name = "...".')
    if not tables:
        raise InvalidPolicy(
            f"{name} holds no policy. `turnfold policy show default` prints one to start from."
        )
    return list(tables)


def _named(heading: str, table: dict[str, Any], name: str) -> dict[str, Any]:
    if table.get("name", heading) != heading:
        raise InvalidPolicy(f"{name}: the policy under the heading {heading!r} is named {table['name']!r}.")
    return {"name": heading, **table}


def _policy(table: dict[str, Any]) -> Policy:
    selection = table.get("selection")
    for key in selection if isinstance(selection, dict) else ():
        if key in _FIELDS:
            raise InvalidPolicy(f"{key} is inside the table selection; move it above that table's heading.")
    for key in table:
        if key not in _FIELDS:
            raise InvalidPolicy(f"the policy has the unknown key {key!r}{suggest(key, _FIELDS)}.")
    if "preset" in table:
        check_choice("preset", table["preset"], PRESETS)
        policy = PRESETS[table["preset"]](**{key: table[key] for key in table if key != "preset"})
    else:
        policy = Policy.from_dict(table)
    policy.check_registered()
    if "name" not in table:
        # Falling back to "default" would change most conversations unasked.
        raise InvalidPolicy(
            'name is missing. Add name = "default" to change the default policy, or another name.'
        )
    return policy


def write_policies(policies: Sequence[Policy]) -> str:
    """TOML that `read_policies` takes back, with every field spelled out."""
    if len(policies) == 1:
        return _write(policies[0], "selection")
    return "\n".join(f"[[policy]]\n{_write(policy, 'policy.selection')}" for policy in policies)


def _write(policy: Policy, heading: str) -> str:
    values = policy.to_dict()
    selection = values.pop("selection")
    values["steps"] = [_step(step) for step in policy.ordered_steps]
    return f"{_lines(values)}\n[{heading}]\n{_lines(selection)}"


def _step(step: Step) -> Any:
    known = registry.STEPS.get(step.id)
    if known and known.built_in and step == Step(step.id):
        return step.id
    return {key: value for key, value in vars(step).items() if value != {}}


def _lines(values: dict[str, Any]) -> str:
    return "".join(f"{key} = {_value(value)}\n" for key, value in values.items() if value is not None)


def _value(value: Any) -> str:
    if value is None or (isinstance(value, str) and re.search("[\ud800-\udfff]", value)):
        raise InvalidPolicy(
            "a step's params hold a null or a lone surrogate, which TOML cannot. Pass --json."
        )
    if isinstance(value, str):
        quoted = json.dumps(value, ensure_ascii=False)
        return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in quoted)
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, dict):
        keys = (key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _value(key) for key in value)
        return f"{{ {', '.join(f'{k} = {_value(v)}' for k, v in zip(keys, value.values(), strict=True))} }}"
    return json.dumps(value)
