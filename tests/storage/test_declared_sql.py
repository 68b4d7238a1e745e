import psycopg
from hypothesis import given
from hypothesis import strategies as st

from tests.support.sql_functions import declared
from turnfold import Policy
from turnfold.policy.due import Unfolded

DEFINITIONS = """
SELECT oid::regprocedure::text, pg_get_functiondef(oid) FROM pg_proc
WHERE pronamespace = 'turnfold'::regnamespace
"""


def test_the_sql_files_are_the_functions_of_the_migrated_database(database_url):
    with psycopg.connect(database_url) as connection:
        migrated = dict(connection.execute(DEFINITIONS))
        connection.execute(f"DROP FUNCTION {', '.join(migrated)} CASCADE")
        connection.execute("SET check_function_bodies = off")  # the files come in no order
        for definition in declared().values():
            connection.execute(definition)
        assert dict(connection.execute(DEFINITIONS)) == migrated


def test_the_trigger_in_sql_agrees_with_the_decision_in_python(db):
    small = st.integers(0, 6)

    @given(small, small, small, small, st.integers(1, 5), st.integers(1, 5))
    def agrees(turns, tokens, folded_turns, folded_tokens, threshold, token_threshold):
        conversation = {"last_seq": folded_turns + turns, "settled_seq": folded_turns}
        conversation |= {"running_tokens": folded_tokens + tokens, "settled_tokens": folded_tokens}
        limits = {"threshold": threshold, "token_threshold": token_threshold}
        [(due,)] = db.execute(
            "SELECT turnfold.is_over_threshold("
            "json_populate_record(NULL::turnfold.conversations, %s), "
            "json_populate_record(NULL::turnfold.policies, %s))",
            [psycopg.types.json.Json(conversation), psycopg.types.json.Json(limits)],
        )
        assert due == Unfolded(turns, tokens).is_due(Policy(keep=0, **limits))

    agrees()


def test_the_time_of_a_quiet_fold_in_sql_agrees_with_python(db):
    small = st.integers(1, 5)

    @given(st.integers(0, 6), st.integers(0, 6), st.integers(0, 6), st.none() | small, small)
    def agrees(tokens, folded_tokens, idle, quiet_seconds, quiet_tokens):
        conversation = {"running_tokens": folded_tokens + tokens, "settled_tokens": folded_tokens}
        conversation["updated_at"] = "1970-01-01T00:00:00Z"
        limits = {"quiet_seconds": quiet_seconds, "quiet_tokens": quiet_tokens}
        [(at,)] = db.execute(
            "SELECT date_part('epoch', turnfold.quiet_time("
            "json_populate_record(NULL::turnfold.conversations, %s), "
            "json_populate_record(NULL::turnfold.policies, %s)))",
            [psycopg.types.json.Json(conversation), psycopg.types.json.Json({"additions": limits})],
        )
        left = None if at is None else max(at - idle, 0)
        assert left == Unfolded(1, tokens, idle_seconds=idle).quiet_in(Policy(**limits))

    agrees()
