from datetime import UTC, datetime, timedelta
from uuid import uuid4

import psycopg
import pytest

from turnfold.recall.outline import day_number
from turnfold.recall.packing import Quoting, choose
from turnfold.recall.query import parse
from turnfold.storage import finding, index
from turnfold.storage.database import drive

START = datetime(2024, 3, 1, 9, tzinfo=UTC)


class Indexer:
    """Stands where the worker does: it holds a lease and runs the index's programs."""

    def __init__(self, tf, connection):
        self.tf, self.connection, self.statements = tf, connection, []

    def run(self, program):
        def execute(statement):
            self.statements.append(statement)
            return self.connection.execute(
                statement.sql, statement.params, binary=statement.binary
            ).fetchall()

        return drive(program, execute)

    def write(self, id, texts, day=0):
        messages = [{"role": "user", "content": text} if isinstance(text, str) else text for text in texts]
        for at in range(0, len(messages), 500):
            last = self.tf.append(id, messages[at : at + 500], at=START + timedelta(day))
        return last

    def lease(self, id):
        lease = uuid4()
        self.connection.execute("UPDATE turnfold.conversations SET lease = %s WHERE id = %s", (lease, id))
        return lease

    def index(self, id, through, step=None):
        lease = self.lease(id)
        for stop in [*range(step or through, through, step or through), through]:
            self.run(index.index_turns(id, lease, stop))

    def load(self, id, texts, step=None):
        self.index(id, self.write(id, texts), step)

    def recall(self, id, query, room=200, **options):
        asked, quoting = parse(query, is_message=True), Quoting(day_number(START) + 2, **options)
        chosen = choose(self.run(finding.rank(id, asked, room)).candidates, room)
        return self.run(finding.quote_turns(id, chosen, room, quoting, asked))

    def through(self, id):
        return self.connection.execute("SELECT turnfold.indexed_through(%s)", (id,)).fetchone()[0]

    def contents(self, id):
        """The outline, and every pair of term and posting, wherever it is stored."""

        def rows(columns, table):
            query = f"SELECT {columns} FROM turnfold.{table} WHERE conversation_id = %s ORDER BY 1"
            return self.connection.execute(query, (id,)).fetchall()

        pairs = [
            data[at : at + 8] for (data,) in rows("entries", "index_batches") for at in range(0, len(data), 8)
        ]
        for term, data in rows("term, postings", "index_postings"):
            assert data, "an empty row still tells which term was used"
            pairs += [term + data[at : at + 4] for at in range(0, len(data), 4)]
        return rows("page, records", "index_outlines"), sorted(pairs)


@pytest.fixture
def indexer(tf, database_url):
    with psycopg.connect(database_url, autocommit=True, prepare_threshold=None) as connection:
        yield Indexer(tf, connection)
