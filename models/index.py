"""The recall index. All of it is derived from turns; turnfold.recall describes the bytes."""

from sqlalchemy import Column, Integer, LargeBinary, SmallInteger, Table, Text
from sqlalchemy.dialects.postgresql import BIT

from turnfold.models.base import Time, concurrent_index, metadata

# Six bytes for each turn, 64 turns a page. The end of the last page is how far the index reaches.
index_outlines = Table(
    "index_outlines",
    metadata,
    Column("conversation_id", Text(collation="C"), primary_key=True),
    Column("page", Integer, primary_key=True, autoincrement=False),
    Column("records", LargeBinary, nullable=False),
    # With an encoder: one vector of sign bits for each of the page's first turns.
    Column("encoder", Text),
    Column("vector_bits", SmallInteger),
    Column("vectors", BIT(varying=True)),
)

# A conversation's facts and withdrawals, as its user's other conversations read them.
user_memory = Table(
    "user_memory",
    metadata,
    Column("conversation_id", Text(collation="C"), primary_key=True),
    Column("facts", Text, nullable=False),
    Column("notes", Text, nullable=False),
    Column("changed_at", Time, nullable=False),
)

# A fold adds one row here. Every so often they are merged into index_postings.
index_batches = Table(
    "index_batches",
    metadata,
    Column("conversation_id", Text(collation="C"), primary_key=True),
    Column("first_seq", Integer, primary_key=True, autoincrement=False),
    Column("entries", LargeBinary, nullable=False),
)

# The turns that hold a term. A row spans 8,192 turns at most, so that appending to it stays cheap.
index_postings = Table(
    "index_postings",
    metadata,
    Column("conversation_id", Text(collation="C"), primary_key=True),
    Column("term", LargeBinary, primary_key=True),
    Column("block", Integer, primary_key=True, autoincrement=False),
    Column("postings", LargeBinary, nullable=False),
    Column("user_id", Text(collation="C")),
    concurrent_index("index_postings_user", "user_id", "term", where="user_id IS NOT NULL", since="0006"),
)
