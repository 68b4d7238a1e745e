"""What folds store. `turnfold.policy.view.Summary` explains the marks."""

import sqlalchemy as sa

from turnfold.models.base import Id, Time, metadata, required

summaries = sa.Table(
    "summaries",
    metadata,
    sa.Column("conversation_id", Id, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    required("generation", sa.Integer),
    sa.Column("parent", sa.Integer),
    # The range that this fold took.
    required("first_seq", sa.Integer),
    required("last_seq", sa.Integer),
    required("through", sa.Integer),  # covered_through
    required("start_after", sa.Integer),
    required("reach", sa.Integer),  # read_through
    sa.Column("resume_seq", sa.Integer),
    sa.Column("resume_offset", sa.Integer),
    required("seen_seq", sa.Integer),
    sa.Column("anchor", sa.Integer),
    required("held", sa.ARRAY(sa.Integer)),
    required("anthropic", sa.Boolean),
    sa.Column("text", sa.Text),
    required("facts_text", sa.Text),
    required("facts", sa.JSON),
    required("tokens", sa.Integer),
    sa.Column("changes", sa.JSON),  # [[seq, how, tokens saved, message], ...]
    required("trimmed_chars", sa.BigInteger),
    required("settled_seq", sa.Integer),
    required("settled_tokens", sa.BigInteger),
    required("step", sa.Text),
    required("decision", sa.JSON),
    sa.Column("model", sa.Text),
    sa.Column("prompt_version", sa.Text),
    required("calls", sa.Integer),
    required("prompt_tokens", sa.Integer),
    required("completion_tokens", sa.Integer),
    required("seconds", sa.Double),
    required("worker", sa.Text),
    required("created_at", Time),
    # Unset in what release 1 stored. `anthropic` and `seen_seq` are there for that release.
    sa.Column("format", sa.Text),
    sa.Column("reader", sa.SmallInteger),
    sa.Column("state_items", sa.JSON),
    sa.Column("notes", sa.Text),  # `turnfold.steps.facts.Notes` as JSON, which few reads parse
)

# Every fact ever found. A summary carries only those that compete for a place in the context.
facts = sa.Table(
    "facts",
    metadata,
    sa.Column("conversation_id", Id, primary_key=True),
    sa.Column("generation", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("digest", sa.LargeBinary, primary_key=True),
    required("text", sa.Text),
    required("speaker", sa.Text),
    sa.Column("date", sa.Text),
    required("kind", sa.Text),
    required("summary", sa.Integer),  # the one that found it
    sa.Column("replaced_by", sa.Integer),  # a turn
    sa.Column("replaced_in", sa.Integer),  # a summary
)
