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
