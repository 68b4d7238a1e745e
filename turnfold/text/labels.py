"""How a prompt names another conversation."""

import json


def conversation_label(id: str) -> str:
    """On one line, and in quotes that the id cannot close."""
    return f"in conversation {json.dumps(id, ensure_ascii=not id.isprintable())}"
