"""How the CPU time to read a hostile file grows when the file is ten times as large. Linear is 10.

python -m benchmarks.hostile_files [--size 2000]
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from turnfold.errors import InvalidFile
from turnfold.transfer.read import open_file
from turnfold.transfer.records import ReadOptions


def lines(records: Iterable[Any]) -> str:
    return "\n".join(map(json.dumps, records))


def linked_table(size: int, parent: Callable[[int], int]) -> str:
    rows = (f"c,{n},{parent(n)},{('user', 'assistant')[n % 2]},x" for n in range(size))
    return "\n".join(["chat_id,id,parent_id,role,content", *rows])


def claude_code(size: int, parent: Callable[[int], int], sessions: int = 1, reply: str | None = None) -> str:
    def record(n: int) -> dict[str, Any]:
        call = {"type": "tool_use", "id": f"t{n}", "name": "f", "input": {}}
        message = {"role": "assistant", "id": reply, "content": [call]}
        ids = {"uuid": f"u{n}", "parentUuid": f"u{parent(n)}", "sessionId": f"s{n % sessions}"}
        return {"type": "assistant", "message": message, **ids}

    return lines(map(record, range(size)))


def codex_rollbacks(size: int) -> str:
    ask = {"type": "response_item", "payload": {"type": "message", "role": "user", "content": "x"}}
    undo = {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}}
    return lines([ask] * size + [undo] * (size - 1))


def open_webui(size: int, text: str = "x") -> str:
    nodes = {f"m{n}": {"role": "assistant", "content": text, "parentId": n and "m0"} for n in range(size)}
    return json.dumps({"chat": {"history": {"messages": nodes}}})


def chatgpt(text: str) -> str:
    message = {"author": {"role": "assistant"}, "content": {"parts": [f"x{text}"]}}
    return json.dumps({"mapping": {"a": {"message": message}}})


def claude_tools(size: int) -> str:
    calls = [{"type": "tool_use", "id": f"t{n}"} for n in range(size)]
    results = [{"type": "tool_result", "tool_use_id": f"t{n}"} for n in reversed(range(size))]
    files = [{"file_name": f"f{n}"} for n in range(size)]
    message = {"sender": "assistant", "content": calls + results, "files": files, "attachments": files}
    return json.dumps({"chat_messages": [message]})


FILES: dict[str, Callable[[int], str]] = {
    "table, one chain": lambda n: linked_table(n, lambda row: row - 1),
    "table, all siblings": lambda n: linked_table(n, lambda row: min(row - 1, 0)),
    "table, one cycle": lambda n: linked_table(n, lambda row: (row + 1) % n),
    "Claude Code, all siblings": lambda n: claude_code(n, lambda row: min(row - 1, 0)),
    "Claude Code, one cycle": lambda n: claude_code(n, lambda row: (row + 1) % n),
    "Claude Code, no parent written": lambda n: claude_code(n, lambda row: -1),
    "Claude Code, one reply": lambda n: claude_code(n, lambda row: row - 1, reply="m"),
    "Claude Code, a session a line": lambda n: claude_code(n, lambda row: row - 1, sessions=n),
    "Codex, rollbacks": codex_rollbacks,
    "Open WebUI, all siblings": open_webui,
    "Open WebUI, unclosed reasoning": lambda n: open_webui(1, '<details type="reasoning"' * n * 20),
    "ChatGPT, unclosed marks": lambda n: chatgpt("\ue200cite\ue202 【1†" * n * 5),
    "ChatGPT, one long mark": lambda n: chatgpt("\ue200" + "a" * n * 100 + "\ue202" + " " * n * 100),
    "Claude, tool calls and files": claude_tools,
    "role of combining marks": lambda n: lines([{"role": "\u0301\u0316" * n * 50, "content": "x"}]),
    "time of digits": lambda n: lines([{"role": "user", "content": "x", "at": "1:11+1(" * n * 100}]),
    "blank start": lambda n: " " * n * 1000 + "[]",
    "nested messages": lambda n: '{"type":"x","message":' * n + "{}" + "}" * n,
    "record types": lambda n: codex_rollbacks(1) + "\n" + lines({"type": f"t{k}"} for k in range(n)),
}


def measure(path: Path, text: str) -> tuple[float, str]:
    path.write_text(text, "utf-8")
    start = time.process_time()
    try:
        with open_file(path, ReadOptions()) as file:
            outcome = f"{sum(1 for conversation in file for _ in conversation.turns):,} turns"
    except InvalidFile:
        outcome = "refused"
    return time.process_time() - start, outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2000)
    size = parser.parse_args().size
    with tempfile.TemporaryDirectory() as folder:
        for name, make in FILES.items():
            (small, _), (large, outcome) = (measure(Path(folder, "f"), make(n)) for n in (size, size * 10))
            print(
                f"{name:34} {small:6.3f} s {large:6.3f} s {large / small:5.1f} times  {outcome}", flush=True
            )


if __name__ == "__main__":
    main()
