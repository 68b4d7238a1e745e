"""Peak memory and speed of import and export, for a small file and one that is ten times as large.

python -m benchmarks.transfer [--turns 10000]
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
from pathlib import Path

from turnfold.stack import Postgres, scratch_folder

WORDS = ("order", "parcel", "refund", "Monday", "Oslo", "please", "the", "a", "was", "sent", "4417", "when")


def message(rng: random.Random, number: int) -> dict[str, str]:
    return {"role": ("user", "assistant")[number % 2], "content": " ".join(rng.choices(WORDS, k=80))}


def write_lines(path: Path, turns: int) -> None:
    rng = random.Random(1)
    with path.open("w") as file:
        for number in range(turns // 50):
            print(json.dumps({"id": number, "messages": [message(rng, n) for n in range(50)]}), file=file)


def write_one_conversation(path: Path, turns: int) -> None:
    rng = random.Random(1)
    with path.open("w") as file:
        file.write('{"id": "long", "messages": [')
        for number in range(turns):
            file.write("," * bool(number) + json.dumps(message(rng, number)))
        file.write("]}")


def write_shuffled_table(path: Path, turns: int) -> None:
    rng = random.Random(1)
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "conversation_id", "role", "content", "created_at"])
        for step in range(turns):
            row = step * 7919 % turns  # a prime stride visits every row once
            table.writerow([row, row // 50, *message(rng, row).values(), 1_700_000_000 + row])


FILES = {
    "JSON Lines, 50 turns a conversation": write_lines,
    "JSON, one conversation on one line": write_one_conversation,
    "CSV, rows shuffled": write_shuffled_table,
}


def run(url: str, *args: object) -> tuple[float, float]:
    """CPU seconds and peak resident megabytes of one command."""
    command = [sys.executable, "-m", "turnfold", *map(str, args), "--database-url", url]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"turnfold {args[0]} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=10_000, help="in the small file")
    turns = parser.parse_args().turns
    with scratch_folder() as folder, Postgres(folder / "postgres") as postgres:
        run(postgres.url, "migrate")
        path, export = folder / "chats", folder / "export.jsonl"
        for number, (name, write) in enumerate(FILES.items()):
            results = []
            for size in (turns, 10 * turns):
                write(path, size)
                prefix = ("--prefix", f"{number}-{size}:")
                steps = (("import", path), ("import", path), ("export", export))
                results.append([run(postgres.url, *step, *prefix) for step in steps])
            print(f"{name}: {10 * turns:,} turns, {path.stat().st_size / 2**20:.0f} MB")
            for step, (_, small), (seconds, large) in zip(
                ("import", "again", "export"), *results, strict=True
            ):
                speed = f"{10 * turns / seconds:,.0f} turns per CPU second"
                print(
                    f"  {step}: {small:.0f} MB, then {large:.0f} MB ({large / small:.2f}x); {speed}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
