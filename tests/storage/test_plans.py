"""One huge conversation makes sorts and parallel workers look cheap to the planner, for every other too."""

import psycopg

from tests.support.chats import chat

# With these, 30,000 turns look as a million do by default.
MISLEADING = """
SET random_page_cost = 1000; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = '256kB'; SET min_parallel_index_scan_size = '64kB';
"""
EXPLAINING = """
LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0; SET auto_explain.log_nested_statements = on;
SET auto_explain.log_level = notice
"""


def test_turns_are_read_along_their_index_beside_a_huge_conversation(tf, database_url):
    for _ in range(10):
        tf.append("c", chat(3000))
    plans = []
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("ANALYZE turnfold.turns")
        connection.execute(MISLEADING + EXPLAINING)
        connection.add_notice_handler(lambda notice: plans.append(notice.message_primary))
        connection.execute("SELECT FROM turnfold.read_view('c', false)")
        connection.execute("SELECT FROM turnfold.read_turns('c', 0, 0, 3000, 1000)")
    assert [plan for plan in plans if "Seq Scan" in plan] == []  # its cost would have the plan compiled
    reads = [plan for plan in plans if " on turns" in plan]
    assert len(reads) > 3
    assert [plan for plan in reads if "Bitmap" in plan or "Gather" in plan] == []


def test_a_users_page_does_not_read_the_chats_that_others_have_in_progress(tf, database_url):
    fill = "INSERT INTO turnfold.conversations (id, user_id, listed_at) SELECT %s || n, 'user-' || n / 20, %s"
    plans = []
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(f"{fill} FROM generate_series(1, 5000) n", ("idle-", "2020-01-01"))
        connection.execute(
            "VACUUM ANALYZE turnfold.conversations"
        )  # the planner now expects none to be active
        connection.execute(f"{fill} FROM generate_series(100, 400) n", ("active-", None))
        connection.execute(f"{EXPLAINING}; SET auto_explain.log_analyze = on")
        connection.add_notice_handler(lambda notice: plans.append(notice.message_primary))
        page = connection.execute(
            "SELECT id FROM turnfold.list_conversations('default', 'user-1', 'infinity', '', 50)"
        )
        assert len(page.fetchall()) == 20
    assert plans
    assert [plan for plan in plans if "Rows Removed by Filter" in plan] == []
