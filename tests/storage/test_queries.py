import asyncio
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import func, select
from sqlalchemy.exc import InvalidRequestError

from turnfold.models import conversations
from turnfold.settings import Settings
from turnfold.storage import coordination, queries, requeue, status
from turnfold.storage.database import AsyncDatabase, Database

c = conversations.c
NAMED = select(c.id, (c.last_seq % 2).label("odd")).where(c.id == queries.ID, c.policy.in_(["default", "b"]))


def test_both_databases_give_rows_with_named_columns(tf, database_url):
    tf.append("100%s", {"role": "user", "content": "Hello."})
    settings = Settings(database_url=database_url)
    with closing(Database(settings)) as database, closing(AsyncDatabase(settings)) as awaited:
        row = database.run(queries.one(NAMED, conversation="100%s"))
        assert (row.id, row.odd) == ("100%s", 1)
        assert asyncio.run(awaited.run(queries.rows(NAMED, conversation="100%s"))) == [row]
        assert database.run(queries.scalar(select(func.length("50%")))) == 3


def test_a_forgotten_parameter_is_not_taken_for_null():
    with pytest.raises(InvalidRequestError, match="conversation"):
        queries.to_statement(NAMED)


@pytest.mark.parametrize("program", [status.activity, coordination.load, requeue.failing])
def test_the_backlog_is_read_through_the_partial_index(program, database_url, sql):
    sql("INSERT INTO turnfold.conversations (id) SELECT generate_series(1, 5000)")
    sql("ANALYZE turnfold.conversations")
    statement = next(program())
    with psycopg.connect(database_url) as connection:
        plan = str(connection.execute(f"EXPLAIN {statement.sql}", statement.params).fetchall())
    assert "conversations_sweep" in plan
    assert "Seq Scan on conversations" not in plan
