"""A page of conversations against a bare indexed SELECT, and how many appends update their row in place.

`python -m benchmarks.listing N` runs it among N conversations.
"""

import json
import random
import sys
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from benchmarks.harness import Servers, medians, message, ratio, servers
from turnfold import Turnfold
from turnfold.storage import listing

COUNT = 500
ACTIVE = (0, 100, 1000)
CHATS = 200
UNSYNCED = "-c synchronous_commit=off"  # no append is timed

# All within a few seconds, as a hurried import would leave them. Nine in ten are one tenant's.
FILL = """
INSERT INTO turnfold.conversations (id, user_id, title, metadata, last_seq, created_at, updated_at, listed_at)
SELECT turnfold.key_of(tenant, md5(n::text)), turnfold.key_of(tenant, 'user-' || n / 10 %% %(users)s),
    'About order ' || n, json_build_object('channel', 'web', 'order', n), 10, at, at, at
FROM generate_series(1, %(size)s) n, LATERAL (
    SELECT CASE WHEN n %% 10 = 0 THEN 'default' ELSE 'acme' END,
        now() - interval '1 day' + random() * interval '5 seconds'
) made (tenant, at)
"""
# What a product would keep by itself: the same columns, with `updated_at` indexed.
BARE = """
CREATE TABLE bare AS SELECT turnfold.tenant_of(id) AS tenant, split_part(id, E'\\x1f', -1) AS id,
    split_part(user_id, E'\\x1f', -1) AS user_id, title, metadata, created_at, updated_at, last_seq
FROM turnfold.conversations;
CREATE INDEX ON bare (tenant, updated_at, id);
CREATE INDEX ON bare (tenant, user_id, updated_at, id)
"""
PAGE = """
SELECT id, user_id, title, metadata, created_at, updated_at, last_seq FROM bare
WHERE tenant = 'acme' {} ORDER BY updated_at DESC, id DESC LIMIT 50
"""
UPDATES = """
SELECT pg_stat_get_xact_tuples_updated(relation), pg_stat_get_xact_tuples_hot_updated(relation)
FROM CAST('turnfold.conversations' AS regclass) relation
"""


def run(servers: Servers, size: int = 1_000_000) -> dict[str, Any]:
    url = servers.database()
    with psycopg.connect(url, autocommit=True) as bare, Turnfold(make_conninfo(url, options=UNSYNCED)) as tf:
        bare.execute(FILL, {"size": size, "users": max(size // 200, 1)})
        bare.execute(BARE)
        bare.execute("VACUUM ANALYZE")
        acme = tf.tenant("acme")
        ids = [
            id for (id,) in bare.execute("SELECT id FROM bare WHERE tenant = 'acme' ORDER BY id LIMIT 2000")
        ]
        middle_at, middle_id = bare.execute(
            "SELECT updated_at, id FROM bare WHERE tenant = 'acme' ORDER BY 1, 2 OFFSET %s LIMIT 1",
            (size // 2,),
        ).fetchall()[0]
        middle = acme.conversation(middle_id)
        assert middle is not None
        ids = [id for id in ids if id != middle_id]
        calls: dict[str, Any] = {
            "bare_tenant": lambda n: bare.execute(PAGE.format("")).fetchall(),
            "tenant": lambda n: acme.conversations(),
            "bare_user": lambda n: bare.execute(PAGE.format("AND user_id = %s"), ("user-0",)).fetchall(),
            "user": lambda n: acme.conversations(user="user-0"),
            "bare_deep": lambda n: bare.execute(
                PAGE.format("AND (updated_at, id) < (%s, %s)"), (middle_at, middle_id)
            ).fetchall(),
            "deep": lambda n: acme.conversations(before=middle.cursor),
        }
        kinds = ("tenant", "user", "deep")
        for kind in kinds:
            assert [row[0] for row in calls[f"bare_{kind}"](0)] == [each.id for each in calls[kind](0)]
        pages = {}
        for active in ACTIVE:
            for id in ids[:active]:
                acme.append(id, [])
            ms = medians(calls, COUNT)
            ratios = {f"{kind}_over_bare": ratio(ms[kind], ms[f"bare_{kind}"]) for kind in kinds}
            pages[f"{active}_active"] = {**ratios, "milliseconds": ms}
        while tf.run(listing.list_idle(0)):
            pass
        shares = {
            "resumed_chats_of_10": _share_in_place(acme, url, ids[-CHATS:], 10),
            "new_chats_of_20": _share_in_place(acme, url, [f"short-{n}" for n in range(CHATS)], 20),
            "new_chats_of_100": _share_in_place(acme, url, [f"long-{n}" for n in range(CHATS // 5)], 100),
        }
    return {"conversations": size, "pages": pages, "appends_in_place": shares}


def _share_in_place(client: Turnfold, url: str, ids: list[str], appends: int) -> float:
    """The chats are interleaved, and each append commits by itself."""
    order = random.Random(0).sample(ids * appends, len(ids) * appends)
    updates = in_place = 0
    with psycopg.connect(url, options=UNSYNCED) as connection:
        for n, id in enumerate(order):
            [before] = connection.execute(UPDATES)
            client.append(id, message(n), connection=connection)
            [after] = connection.execute(UPDATES)
            connection.commit()
            updates, in_place = updates + after[0] - before[0], in_place + after[1] - before[1]
    return round(in_place / updates, 3)


if __name__ == "__main__":
    with servers() as own:
        print(json.dumps(run(own, *map(int, sys.argv[1:])), indent=2))
