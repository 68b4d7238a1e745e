"""The request path and the sweep as conversations grow long and many."""

import random
import time
import uuid
from collections.abc import Callable
from typing import Any

import psycopg
from langchain_core.messages import convert_to_messages
from langchain_postgres import PostgresChatMessageHistory

from benchmarks.harness import Model, Servers, chat, medians, message, ratio, sql
from turnfold import Turnfold
from turnfold.storage import lanes
from turnfold.storage.database import Database

LENGTHS = (2_000, 20_000, 1_000_000)
MANY = 100_000
COUNT = 1500
TURN = message(1)

# Folding a million turns is slow, so a real conversation is stretched: older turns go in front of it.
_STRETCH = """
UPDATE turnfold.turns SET seq = seq + {n}, running_tokens = running_tokens + {n} * 64
WHERE conversation_id = '{id}';
INSERT INTO turnfold.turns
SELECT t.created_at, n * 64, n, 64, true, false, false, t.conversation_id, t.role, NULL, t.message
FROM generate_series(1, {n}) n, turnfold.turns t WHERE t.conversation_id = '{id}' AND t.seq = {n} + 1;
UPDATE turnfold.summaries SET
    last_seq = last_seq + {n}, through = through + {n}, start_after = start_after + {n}, reach = reach + {n},
    seen_seq = seen_seq + {n}, settled_seq = settled_seq + {n}, settled_tokens = settled_tokens + {n} * 64
WHERE conversation_id = '{id}';
UPDATE turnfold.conversations SET
    last_seq = last_seq + {n}, last_user_seq = last_user_seq + {n}, settled_seq = settled_seq + {n},
    running_tokens = running_tokens + {n} * 64, settled_tokens = settled_tokens + {n} * 64
WHERE id = '{id}'
"""
_COPIES = """
INSERT INTO turnfold.conversations (id, last_seq, last_user_seq, running_tokens)
SELECT 'copy-' || n, 20, 19, 1280 FROM generate_series(0, {n} - 1) n;
INSERT INTO turnfold.turns
SELECT created_at, running_tokens, seq, tokens, counted, pinned, redacted, 'copy-' || n, role, key, message
FROM generate_series(0, {n} - 1) n, turnfold.turns WHERE conversation_id = 'twenty' ORDER BY n, seq
"""


def run(servers: Servers) -> dict[str, Any]:
    return {"length": _length(servers), "conversations": _many(servers), "sweep": _sweep(servers)}


def _length(servers: Servers) -> dict[str, Any]:
    url = servers.database()
    with Turnfold(url, servers.redis.url) as tf, psycopg.connect(url, autocommit=True) as connection:
        with Model(0) as model, servers.worker(url, model, 1):
            for length in (31, *LENGTHS):
                tf.append(str(length), chat(21))
                tf.wait(str(length))
                tf.append(str(length), chat(10, start=22))
        for length in LENGTHS:
            sql(url, _STRETCH.format(id=length, n=length - 31))
        tf.append("20", chat(20))
        _settle(url)
        ids = [str(length) for length in (20, 31, *LENGTHS)]
        read = medians({id: lambda n, id=id: tf.context(id) for id in ids}, COUNT)
        write = medians({id: lambda n, id=id: tf.append(id, TURN) for id in ids}, COUNT)

        longest = str(LENGTHS[-1])
        tf.redact(longest, 1)  # no summary is left, so all of it is unfolded
        unfolded = medians(
            {
                "plain": lambda n: tf.context(longest),
                "budget": lambda n: tf.context(longest, max_tokens=4000),
            },
            10,
            2,
        )
        PostgresChatMessageHistory.create_tables(connection, "peer")
        peers: dict[str, Callable[[int], object]] = {}
        for length in (20, *LENGTHS[:-1]):
            history = PostgresChatMessageHistory("peer", str(uuid.uuid4()), sync_connection=connection)
            with connection.pipeline():
                history.add_messages(convert_to_messages(chat(20)) * (length // 20))
            peers[str(length)] = lambda n, history=history: history.get_messages()
        return {
            "context_1m_over_20": ratio(read[longest], read["20"]),
            "context_1m_over_31": ratio(read[longest], read["31"]),
            "append_1m_over_20": ratio(write[longest], write["20"]),
            "milliseconds": {
                "context": read,
                "append": write,
                "context_1m_unfolded": unfolded,
                "langchain_history": medians(peers, 6, 1),
            },
        }


def _many(servers: Servers) -> dict[str, Any]:
    """Each call goes to another conversation, chosen at random."""
    clients, order = {}, {}
    for size in (COUNT, MANY):
        url = servers.database()
        clients[size] = Turnfold(url)
        clients[size].append("twenty", chat(20))
        sql(url, _COPIES.format(n=size))
        _settle(url)
        order[size] = [f"copy-{n}" for n in random.Random(0).sample(range(size), COUNT)]
    read = medians({str(n): lambda i, n=n: clients[n].context(order[n][i]) for n in clients}, COUNT)
    write = medians({str(n): lambda i, n=n: clients[n].append(order[n][i], TURN) for n in clients}, COUNT)
    for client in clients.values():
        client.close()
    return {
        "context_many_over_few": ratio(read[str(MANY)], read[str(COUNT)]),
        "append_many_over_few": ratio(write[str(MANY)], write[str(COUNT)]),
        "milliseconds": {"context": read, "append": write},
    }


def _sweep(servers: Servers) -> dict[str, Any]:
    databases = {}
    for idle in (1_000, 1_000_000):
        url = servers.database()
        sql(url, "INSERT INTO turnfold.conversations (id) SELECT n FROM generate_series(1, %s) n", [idle])
        _settle(url)
        databases[str(idle)] = Database(Turnfold(url).settings)
    ms = medians(
        {
            idle: lambda n, db=db: db.run(lanes.survey(("", ""), 500, 48, {}))
            for idle, db in databases.items()
        },
        500,
    )
    for database in databases.values():
        database.close()
    return {"million_over_thousand": ratio(ms["1000000"], ms["1000"]), "milliseconds": ms}


def _settle(url: str) -> None:
    """So that no vacuum or checkpoint of the bulk load runs during the measurement."""
    sql(url, "VACUUM ANALYZE")
    sql(url, "CHECKPOINT")
    time.sleep(1)
