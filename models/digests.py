"""What the proxy recognizes a history by. `server/proxy/history.py` says how the digests are made."""

import sqlalchemy as sa

from turnfold.models.base import Id, Time, metadata, required

turn_digests = sa.Table(
    "turn_digests",
    metadata,
    sa.Column("conversation_id", Id, primary_key=True),
    sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
    required("is_last", sa.Boolean),  # the proxy has stored nothing after it
    required("written_at", Time),
    required("message", sa.Uuid),
    required("history", sa.Uuid),
    sa.Column("pair", sa.Uuid),
    # So that whatever removes a turn, in any release, removes its digests.
    sa.ForeignKeyConstraint(
        ["conversation_id", "seq"],
        ["turnfold.turns.conversation_id", "turnfold.turns.seq"],
        name="turn_digests_turn",
        ondelete="CASCADE",
    ),
    sa.Index("turn_digests_history", "history", "is_last", "written_at"),
    sa.Index("turn_digests_pair", "pair", "written_at", postgresql_where=sa.text("pair IS NOT NULL")),
)
