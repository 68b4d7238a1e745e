"""`sync` against reading the history, and `fork` against appending it again.

`python -m benchmarks.branches N...` runs it for conversations of N turns.
"""

import json
import sys
from collections.abc import Sequence
from typing import Any

from benchmarks.harness import Servers, chat, medians, ratio, servers
from turnfold import Turnfold

COUNT = 30


def run(stack: Servers, sizes: Sequence[int] = (200, 2000)) -> dict[str, Any]:
    with Turnfold(stack.database()) as tf:
        return {str(size): _measure(tf.tenant(f"of {size}"), size) for size in sizes}


def _measure(tf: Turnfold, size: int) -> dict[str, Any]:
    history = chat(size + COUNT)
    stored = history[:size]
    respelled = [{**message, "refusal": None} for message in stored]
    for id in ("fixed", "growing"):
        tf.append(id, stored)
    calls = {
        "history": lambda _: tf.history("fixed"),
        "sync, nothing new": lambda _: tf.sync("fixed", stored),
        "sync, every turn respelled": lambda _: tf.sync("fixed", respelled),
        "sync, one new": lambda n: tf.sync("growing", history[: size + n + 1]),
        "append all": lambda n: tf.append(f"copy {n}", stored),
        "fork": lambda n: tf.fork("fixed", f"fork {n}"),
    }
    ms = medians(calls, COUNT, burst=5)
    return {
        "ms": ms,
        "sync to history": ratio(ms["sync, one new"], ms["history"]),
        "fork to append": ratio(ms["fork"], ms["append all"]),
    }


if __name__ == "__main__":
    with servers() as started:
        print(json.dumps(run(started, list(map(int, sys.argv[1:])) or (200, 2000)), indent=2))
