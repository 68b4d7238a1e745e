"""The built-in selector: it asks the cheap model which steps to run."""

import json
import re
from collections import Counter

from turnfold.errors import ModelError
from turnfold.formats import role_of
from turnfold.steps.handlers import SelectorInput

_PROMPT = """\
You choose how to shorten the older part of a conversation.
A trim removes text for good; its loss_ratio is the share that it removes. A compress step writes a summary.
Choose a trim only if it meets the target and loses little. Otherwise choose one compress step,
preferably one that uses a model (max_calls above 0). Your steps' max_calls must add up to `calls` or less.
Reply with JSON only: {"steps": ["<id>"]}"""


def ask_model(request: SelectorInput) -> list[str]:
    """The model sees sizes and roles, never text, so a conversation cannot steer the choice."""
    tokens: Counter[str] = Counter()
    for turn in request.turns:
        tokens[role_of(turn.message)] += turn.tokens
    situation = {
        "turns": len(request.turns),
        "tokens_by_role": tokens,
        "calls": request.calls,
        "steps": [
            {name: getattr(step, name) for name in ("id", "kind", "max_calls", "loss_ratio", "meets_target")}
            for step in request.candidates
        ],
    }
    ids = {"type": "array", "items": {"type": "string", "enum": [step.id for step in request.candidates]}}
    schema = {
        "type": "object",
        "properties": {"steps": ids},
        "required": ["steps"],
        "additionalProperties": False,
    }
    messages = [{"role": "system", "content": _PROMPT}, {"role": "user", "content": json.dumps(situation)}]
    reply = request.model.complete(messages, max_tokens=200, schema=schema)
    found = re.search(r"\[[^\[\]]*\]", reply.text)
    try:
        return list(json.loads(found[0] if found else ""))
    except ValueError:
        raise ModelError("the model's choice of steps is not a JSON list.") from None
