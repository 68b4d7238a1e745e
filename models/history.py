"""Conversations, their turns, and the policies that they follow."""

import sqlalchemy as sa

from turnfold.models.base import Id, Time, concurrent_index, metadata, required

_TENANT = sa.text("turnfold.tenant_of(id)")

policies = sa.Table(
    "policies",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    required("definition", sa.JSON),
    # Copied from the definition for the SQL functions.
    required("threshold", sa.Integer),
    required("token_threshold", sa.Integer),
    required("read_turns", sa.Integer),
    required("summary_role", sa.Text),
    required("updated_at", Time, "now()"),
    sa.Column("additions", sa.JSON),  # the fields that release 1 would refuse in `definition`
    sa.Index("policies_by_key", "name"),  # in the collation "C", as `policy_key` compares
)

conversations = sa.Table(
    "conversations",
    metadata,
    sa.Column("id", Id, primary_key=True),
    required("policy", sa.Text, "'default'"),
    required("last_seq", sa.Integer, "0"),
    required("last_user_seq", sa.Integer, "0"),
    required("leading_turns", sa.Integer, "0"),  # system turns at the start
    required("running_tokens", sa.BigInteger, "0"),
    # The thresholds count what has come since these.
    required("settled_seq", sa.Integer, "0"),
    required("settled_tokens", sa.BigInteger, "0"),
    required("edits", sa.Integer, "0"),
    sa.Column("summary", sa.Integer),  # the one that readers get
    required("last_summary", sa.Integer, "0"),  # numbers are never used twice
    required("generation", sa.Integer, "0"),
    # The chain that a rebuild is writing.
    sa.Column("draft_summary", sa.Integer),
    sa.Column("draft_generation", sa.Integer),
    sa.Column("requested_seq", sa.Integer),  # a fold is wanted for the turns up to here, thresholds aside
    sa.Column("due_at", Time),
    sa.Column("sweep_at", Time),  # set with due_at: when the sweep should next look
    sa.Column("lease", sa.Uuid),
    sa.Column("lease_until", Time),
    sa.Column("worker", sa.Text),
    required("attempts", sa.Integer, "0"),  # failures in a row; they set the backoff
    required("strikes", sa.Integer, "0"),  # those that were this conversation's own; they park it
    sa.Column("failing_since", Time),
    sa.Column("failed_at", Time),
    sa.Column("retry_at", Time),
    required("parked", sa.Boolean, "false"),
    sa.Column("error_kind", sa.Text),
    sa.Column("error", sa.Text),
    required("calls", sa.BigInteger, "0"),
    required("prompt_tokens", sa.BigInteger, "0"),
    required("completion_tokens", sa.BigInteger, "0"),
    required("updated_at", Time, "now()"),  # the last append
    sa.Column("changed_through", sa.Integer),  # replies up to here may predate the last fold or redaction
    sa.Column("redactions", sa.Integer),
    sa.Column("large_through", sa.Integer),  # later turns are too small for a read to weigh; unset if unknown
    sa.Column("analyzer", sa.Text),  # that wrote the index; unset if unknown or mixed
    sa.Column("reindex_from", sa.Integer),  # the index is still to be replaced from this turn on
    sa.Column("stalls", sa.SmallInteger),  # workers that it has stalled; at 2 it is parked
    sa.Column("alone", sa.Boolean),  # whether its fold computes alone now; NULL unless a lease has lapsed
    sa.Column("piece_window", sa.Integer),  # tokens, after a request that was too large or too slow
    sa.Column("quiet_at", Time),  # set while a quiet fold is to come: the earliest that it can be due
    sa.Column("user_id", Id),  # a key, as the id is: see `turnfold.tenants`
    sa.Column("title", sa.Text),
    sa.Column("metadata", sa.JSON),
    sa.Column("created_at", Time),  # unset in what earlier releases stored
    sa.Column("family", sa.Uuid),  # shared by a conversation and all its forks
    sa.Column("corrections", sa.JSON),  # facts that people have added or withdrawn
    sa.Column("memory_at", Time),  # since when its row in `user_memory` is outdated
    sa.Column("listed_at", Time),  # equal to `updated_at`, or unset: whatever changes that must clear this
    sa.Column("only_indexing", sa.Boolean),  # set while it is due for `user_memory`, and for no fold
    concurrent_index("conversations_family", "family", where="family IS NOT NULL", since="0006"),
    concurrent_index(
        "conversations_user", "user_id", "listed_at", "id", where="user_id IS NOT NULL", since="0006"
    ),
    concurrent_index(
        "conversations_listed", _TENANT, "listed_at", "id", where="listed_at IS NOT NULL", since="0006"
    ),
    # Its entries die all the time, and a scan can mark one as dead only if it stands alone.
    concurrent_index(
        "conversations_active",
        _TENANT,
        "user_id",
        where="listed_at IS NULL",
        since="0006",
        postgresql_with={"deduplicate_items": "off"},
    ),
    concurrent_index(
        "conversations_lanes",
        _TENANT,
        sa.text("turnfold.lane_of(policy, only_indexing)"),
        sa.text("GREATEST(due_at, retry_at, lease_until)"),
        where="due_at IS NOT NULL",
        since="0006",
    ),
    concurrent_index(
        "conversations_leased", _TENANT, "lease_until", where="lease_until IS NOT NULL", since="0006"
    ),
    concurrent_index("conversations_memory", "memory_at", where="memory_at IS NOT NULL", since="0006"),
    sa.Index("conversations_sweep", "sweep_at", postgresql_where=sa.text("sweep_at IS NOT NULL")),
    sa.Index(
        "conversations_quiet", "quiet_at", postgresql_where=sa.text("quiet_at IS NOT NULL AND due_at IS NULL")
    ),
)

turns = sa.Table(
    "turns",
    metadata,
    sa.Column("conversation_id", Id, primary_key=True),
    sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
    required("created_at", Time),
    required("running_tokens", sa.BigInteger),  # of the unpinned turns up to this one, as first written
    required("tokens", sa.Integer),
    required("counted", sa.Boolean),  # false when `tokens` is the SQL function's estimate
    required("pinned", sa.Boolean),
    required("redacted", sa.Boolean),
    required("role", sa.Text),
    sa.Column("key", Id),  # on the last turn of its batch
    required("message", sa.JSON),  # not jsonb, which reorders keys and refuses NUL
    sa.Column("request", sa.JSON),  # on a reply with thinking: which context it was made from
    sa.Column("utc_offset", sa.SmallInteger),  # the speaker's, in minutes east; unset for UTC
    sa.Column("id", sa.Uuid),  # unset in what earlier releases stored: the SQL function `turn_id` gives one
    sa.Column("metadata", sa.JSON),
    sa.Index("turns_key", "conversation_id", "key", unique=True, postgresql_where=sa.text("key IS NOT NULL")),
    sa.Index("turns_pinned", "conversation_id", "seq", postgresql_where=sa.text("pinned")),
)
