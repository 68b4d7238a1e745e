"""A turn is dated by its speaker's clock."""

import json
import re
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from zoneinfo import ZoneInfo

import psycopg
import pytest
from click.testing import CliRunner

from tests.support.chats import chat, user
from turnfold import Policy
from turnfold.cli.main import main
from turnfold.errors import InvalidPolicy
from turnfold.messages.checks import new_turns
from turnfold.storage.batches import Batch
from turnfold.storage.verify import verify

PACIFIC = "America/Los_Angeles"
EVENING = datetime.fromisoformat("2024-03-03T18:30:00-08:00")
FLIGHT = user("My flight QX7-4418 leaves tomorrow.")


@pytest.fixture(autouse=True)
def _far_from_utc(monkeypatch):
    monkeypatch.setenv("PGTZ", "Pacific/Kiritimati")


@pytest.fixture
def command(database_url, redis_url):
    def run(*arguments):
        env = {"TURNFOLD_DATABASE_URL": database_url, "TURNFOLD_REDIS_URL": redis_url}
        done = CliRunner().invoke(main, arguments, env=env, catch_exceptions=False)
        assert done.exit_code == 0, done.output

    return run


def times(tf, id="c"):
    return [turn.created_at.isoformat() for turn in tf.history(id)]


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("2024-03-03T18:30:00-08:00", "2024-03-03T18:30:00-08:00"),
        ("2024-03-03T00:10:00.000001+05:45", "2024-03-03T00:10:00.000001+05:45"),
        ("2024-03-03T00:10:00+23:59", "2024-03-03T00:10:00+23:59"),
        ("1850-03-03T12:00:00-07:52:58", "1850-03-03T12:00:58-07:52"),
        ("0002-01-01T00:00:00+14:00", "0002-01-01T00:00:00+14:00"),
        ("2024-03-03T18:30:00", "2024-03-03T18:30:00+00:00"),
    ],
)
def test_history_and_search_give_the_same_instant_in_the_same_offset(tf, given, stored):
    tf.append("c", FLIGHT, at=datetime.fromisoformat(given))
    assert times(tf) == [turn.created_at.isoformat() for turn in tf.search("c", "flight")] == [stored]


def test_a_replaced_tail_keeps_its_offset(tf):
    tf.append("c", chat(2))
    tf.run(tf.operations.replace_tail("c", new_turns([FLIGHT], tf.settings, pinned=False, at=EVENING), 1, 2))
    assert times(tf)[1:] == [EVENING.isoformat()]


@pytest.mark.parametrize(("at", "day"), [(EVENING, "2024-03-03"), (EVENING.astimezone(UTC), "2024-03-04")])
def test_a_fold_and_recall_date_a_turn_by_its_offset_and_not_by_the_workers_zone(
    tf, start_worker, model, at, day
):
    start_worker(fresh=True, TZ="Pacific/Honolulu")
    tf.append("c", [FLIGHT, *chat(24)[1:]], at=at)
    tf.wait("c")
    assert day in model.requests[0].text
    assert f"{day}:\n#1 " in tf.context("c").summary
    recalled = tf.context("c", query="Which flight?")
    assert 1 in recalled.report.recalled
    assert re.search(
        f"\n{day} {at:%a}, .* ago\n1 user: My flight", "".join(m["content"] for m in recalled.messages)
    )
    assert [found.faults for found in verify(tf.settings, [Batch("", None)])] == [[]]


def test_yesterday_in_a_query_is_the_askers_yesterday(tf, start_worker):
    start_worker()
    # Whichever of the two is on another day than UTC.
    now = datetime.now(timezone(timedelta(hours=20 if datetime.now(UTC).hour >= 12 else -20)))
    for days in range(40, 0, -1):
        tf.append("c", user(f"I cooked dish number {days + 100}."), at=now - timedelta(days))
    tf.append("c", chat(30), at=now + timedelta(30))
    tf.wait("c")
    tf.set_policy(Policy(recall_tokens=60))
    assert 40 in tf.context("c", query="What did I cook yesterday?").report.recalled


def test_a_budgeted_read_dates_its_facts_by_the_speaker(tf):
    tf.append("c", [FLIGHT, *chat(200)[1:]], at=EVENING)
    summary = tf.context("c", max_tokens=700).summary
    assert "2024-03-03" in summary
    assert "2024-03-04" not in summary


def test_the_policys_zone_dates_appends_that_give_no_offset(tf, database_url):
    tf.set_policy(Policy(timezone=PACIFIC))
    tf.append("c", FLIGHT)
    tf.append("c", FLIGHT, at=datetime(2024, 3, 4, 2, 30, tzinfo=UTC))
    with psycopg.connect(database_url) as connection:
        for at in ("2024-03-04 02:30Z", "2024-07-04 02:30Z", None):
            connection.execute("SELECT turnfold.append('c', %s, at => %s)", (json.dumps(FLIGHT), at))
    first, *_, last = (turn.created_at for turn in tf.history("c"))
    assert [at.utcoffset() for at in (first, last)] == [first.astimezone(ZoneInfo(PACIFIC)).utcoffset()] * 2
    assert times(tf)[1:4] == ["2024-03-04T02:30:00+00:00", EVENING.isoformat(), "2024-07-03T19:30:00-07:00"]
    assert tf.get_policy().timezone == PACIFIC


def test_without_a_zone_turns_are_utc_whatever_the_sessions_zone(tf, database_url, sql):
    tf.append("c", FLIGHT)
    sql("SELECT turnfold.append('c', %s, at => '2024-03-03 18:30-08')", (json.dumps(FLIGHT),))
    assert [at[-6:] for at in times(tf)] == ["+00:00"] * 2
    assert sql("SELECT DISTINCT utc_offset FROM turnfold.turns") == [(None,)]


@pytest.mark.parametrize("zone", ["America/Los Angeles", "PST", "CET", "UTC-8", "", 8])
def test_a_zone_that_postgres_would_refuse_or_misread_is_not_stored(tf, zone):
    with pytest.raises(InvalidPolicy, match="timezone is"):
        tf.set_policy(Policy(timezone=zone))
    assert tf.get_policy().timezone is None


def test_offsets_survive_import_export_and_import(tf, command):
    given = [
        EVENING.isoformat(),
        "",
        "2024-03-04T03:00:00Z",
        "04/03/2024 09:00 +05:30",
        "25/03/2024 09:00 PDT",
    ]
    Path("in.csv").write_text(
        "conversation,role,content,time\n" + "".join(f"c,user,Hi {at},{at}\n" for at in given)
    )
    command("import", "in.csv")
    expected = [EVENING.isoformat()] * 2
    expected += ["2024-03-04T03:00:00+00:00", "2024-03-04T09:00:00+05:30", "2024-03-25T09:00:00-07:00"]
    assert times(tf) == expected
    tf.set_policy(Policy(timezone="Asia/Tokyo"))
    command("export", "out.jsonl")
    command("import", "out.jsonl", "--prefix", "again-")
    assert times(tf, "again-c") == expected


def test_an_imports_zone_goes_to_times_that_name_no_place(tf, command):
    given = [
        "2024-03-03 18:30",
        int(EVENING.timestamp()),
        "2024-03-04T02:30:00Z",
        "2024-03-04T03:30:00+01:00",
    ]
    rows = [{"role": "user", "content": f"Hi {at}", "created_at": at} for at in given]
    Path("c.json").write_text(json.dumps({"id": "c", "messages": rows}))
    command("import", "c.json", "--timezone", PACIFIC)
    assert times(tf) == [EVENING.isoformat()] * 3 + given[3:]
