"""Conversations, turns, summaries, facts, policies and the pool."""

from alembic import op

from turnfold.migrations.scripts import run_script

revision = "0001"
down_revision = None

_FUNCTIONS = (
    "append, context, check_limit, store_turns, read_context, is_over_threshold, claim, read_turns, "
    "running_tokens, reschedule, with_summary, finish_fold, forget_after, rewind, redact, "
    "delete_conversation, rebuild, calls_this_minute, take_call, "
    "inspect, estimate_tokens, pair, whole_groups, without_thinking"
)
_TABLES = "workers, recent_calls, pool, facts, summaries, turns, conversations, policies"


def upgrade() -> None:
    for part in ("tables", "request_path", "public_append", "public_context", "folds", "edits", "pool"):
        run_script(f"0001_{part}.sql")


def downgrade() -> None:
    for kind, names in (("FUNCTION", _FUNCTIONS), ("TABLE", _TABLES)):
        for name in names.split(", "):
            op.execute(f"DROP {kind} turnfold.{name}")
