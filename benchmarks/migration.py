"""The longest that an append of the first release waits while its database is migrated.

`python -m benchmarks.migration N` runs it on N turns.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import Servers, message, percentile, servers, sql
from tests.support.release import RELEASE, extract_release
from turnfold import Turnfold
from turnfold.migrations import migrate

# Appends to stored and new conversations until its input ends, and prints the seconds that each took.
WRITER = """
import json, random, select, sys, time
from turnfold import Turnfold
from turnfold.migrations import latest_revision
assert latest_revision() == "0002"
tf, seconds, turn = Turnfold(sys.argv[1]), [], {"role": "user", "content": "Hello."}
tf.append("first", turn)
print(flush=True)
while not select.select([sys.stdin], [], [], 0.002)[0]:
    began = time.perf_counter()
    tf.append(f"c{random.randrange(2 * int(sys.argv[2]))}", turn)
    seconds.append(time.perf_counter() - began)
print(json.dumps(seconds))
"""
CONVERSATIONS = """
INSERT INTO turnfold.conversations (id, last_seq, running_tokens)
SELECT 'c' || n, %s, %s * 60 FROM generate_series(1, %s) n
"""
TURNS = """
INSERT INTO turnfold.turns
    (conversation_id, seq, created_at, running_tokens, tokens, counted, pinned, redacted, role, message)
SELECT id, seq, now(), seq * 60, 60, true, false, false, 'user', %s
FROM turnfold.conversations, generate_series(1, last_seq) seq
"""
# As many rows as folds would have left.
POSTINGS = """
INSERT INTO turnfold.index_postings
SELECT id, int4send(term), 0, int4send(4) FROM turnfold.conversations, generate_series(1, last_seq - 10) term
"""


def run(servers: Servers, turns: int = 1_000_000) -> dict[str, Any]:
    release = servers.folder / "release"
    release.mkdir()
    if not extract_release(release):
        return {"skipped": f"this checkout lacks the commit {RELEASE}"}
    shapes = {
        f"{length}_turns_each": _migrate(servers, release, turns // length, length) for length in (100, 1)
    }
    return {"turns": turns, **shapes}


def _migrate(servers: Servers, release: Path, conversations: int, length: int) -> dict[str, Any]:
    sql(servers.postgres.url, f"CREATE DATABASE migration_{length}")
    url = servers.postgres.url_of(f"migration_{length}")
    migrate(url, "0002")
    sql(url, CONVERSATIONS, (length, length, conversations))
    sql(url, TURNS, (json.dumps(message(1)),))
    sql(url, POSTINGS)
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, url, str(conversations)],
        cwd=release,
        env=os.environ | {"PYTHONPATH": str(release)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as writer:
        assert writer.stdout is not None
        writer.stdout.readline()
        began = time.perf_counter()
        migrate(url)
        took = time.perf_counter() - began
        seconds = json.loads(writer.communicate()[0])  # an append that failed leaves nothing to read
    stored = sql(url, "SELECT count(*) FROM turnfold.turns")[0][0]
    assert stored == conversations * length + len(seconds) + 1
    with Turnfold(url) as tf:
        assert len(tf.conversations()) == 50
    return {
        "migration_seconds": round(took, 1),
        "appends": len(seconds),
        "median_append_ms": round(percentile(seconds, 0.5) * 1000, 1),
        "longest_append_ms": round(max(seconds) * 1000),
    }


if __name__ == "__main__":
    with servers() as own:
        print(json.dumps(run(own, *map(int, sys.argv[1:])), indent=2))
