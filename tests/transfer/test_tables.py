import csv
import io
import json
import random
from datetime import UTC, datetime

import pytest

from turnfold.errors import InvalidFile

HEADER = ["conversation_id", "role", "content", "created_at"]
ROWS = [
    ["a", "user", ' Hi; I am "Zoë",\tok?', "2024-03-05 09:15:00"],
    ["b", "user", "NULL", "2024-03-05 09:16:00"],
    ["a", "assistant", "Line one\n\n# line two", "2024-03-05 09:17:00"],
    ["b", "assistant", "007", "2024-03-14 13:00:00"],
]
WANTED = {id: [{"role": r[1], "content": r[2]} for r in ROWS if r[0] == id] for id in "ab"}


def table(rows=ROWS, header=HEADER, **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **dialect).writerows([header, *rows])
    return out.getvalue()


def texts(conversations):
    return [message["content"] for messages in conversations.values() for message in messages]


SAVED = {
    "clean": table(),
    "semicolons": "sep=;\n" + table(delimiter=";"),
    "excel unicode text": table(delimiter="\t").replace("\n", "\r\n").encode("utf-16"),
    "old mac": table().replace("\n", "\r"),
    "bom and quotes": table(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "header case": table(header=["Conversation ID", " ROLE", "Message", "Created At (UTC)"]),
    "title and blank rows": "[Export] of March,,,\n,,,\n"
    + table([[], *ROWS[:2], [""] * 4, *ROWS[2:]])
    + "(4 rows)\n",
    "human and ai": table([[a, {"user": "Human", "assistant": " AI"}[b], c, d] for a, b, c, d in ROWS]),
    "two dumps joined": table(ROWS[:2]) + "\ufeff" + table(ROWS[2:]),
    "index and extra columns": table([[n, *r, "gpt"] for n, r in enumerate(ROWS)], ["", *HEADER, "model"]),
    "newest first": table(ROWS[::-1]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    assert read(SAVED[form], "m.csv") == WANTED


def test_a_legacy_encoding_is_named_not_guessed(read):
    data = table().encode("cp1252")
    with pytest.raises(InvalidFile, match=r"line 2: .*--encoding"):
        read(data, "m.csv")
    assert read(data, "m.csv", encoding="cp1252") == WANTED


@pytest.mark.parametrize("column", ["id", "seq"])
def test_shuffled_rows_with_tied_times_are_ordered_by_their_number(read, column):
    rows = [["a", "user", f"m{n}", "2024-03-05", n] for n in range(30)]
    random.Random(1).shuffle(rows)
    assert texts(read(table(rows + rows[:3], [*HEADER, column]), "m.csv")) == [f"m{n}" for n in range(30)]


def test_a_question_goes_before_the_answer_that_shares_its_time(read):
    rows = [
        ["a", role, f"{role} {day}", f"2024-03-0{day}"] for day in (2, 1) for role in ("assistant", "user")
    ]
    assert texts(read(table(rows), "m.csv")) == ["user 1", "assistant 1", "user 2", "assistant 2"]


def test_a_shuffled_file_is_not_trusted_where_it_looks_ordered_by_chance(read):
    tied = [["a", role, role, "2024-03-01"] for role in ("assistant", "user")]
    assert texts(read(table(tied), "m.csv")) == ["assistant", "user"]
    assert texts(read(table(tied + ROWS[::-2]), "m.csv"))[:2] == ["user", "assistant"]


def test_a_tie_that_nothing_settles_needs_an_option(read):
    text = table([["a", "user", word, f"2024-03-0{day}"] for word, day in (("x", 2), ("y", 1), ("z", 1))])
    with pytest.raises(InvalidFile, match=r"line 4: .*ties with line 3"):
        read(text, "m.csv")
    assert texts(read(text, "m.csv", order="time")) == ["y", "z", "x"]
    assert texts(read(text, "m.csv", order="file")) == ["x", "y", "z"]


def test_tool_calls_and_content_parts_are_read_from_their_cells(read):
    calls = [{"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}]
    parts = [{"type": "text", "text": "look"}]
    rows = [["a", "user", json.dumps(parts), "", ""], ["a", "assistant", "NULL", json.dumps(calls), "NULL"]]
    text = table([*rows, ["a", "tool", '[{"n": 1}]', "", "c1"]], [*HEADER[:3], "tool_calls", "tool_call_id"])
    assert read(text, "m.csv")["a"] == [
        {"role": "user", "content": parts},
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "content": '[{"n": 1}]', "tool_call_id": "c1"},
    ]


def test_other_table_layouts_are_understood(read):
    pair = {"s": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]}
    stored = [
        ["s", json.dumps({"type": t, "data": {"content": c}})] for t, c in (("human", "q"), ("ai", "a"))
    ]
    assert read(table(stored, ["session_id", "message"]), "m.csv") == pair
    assert read(table([["s", "Title", json.dumps(pair["s"])]], ["id", "title", "messages"]), "m.csv") == pair
    assert read("chat_id,question,answer\ns,q,a\n", "m.csv") == pair
    assert read("role,content\nuser,q\nassistant,a\n", "s.csv") == pair
    columns = {"conversation": "Ticket", "role": "is_bot", "content": "Inhalt"}
    roles = {"f": "user", "t": "assistant"}
    assert read("ticket,is_bot,inhalt\ns,f,q\ns,t,a\n", "m.csv", columns=columns, roles=roles) == pair


def test_backslash_escapes_are_read_only_when_asked_for(read):
    text = 'chat_id\trole\tcontent\tname\na\tuser\t"one"\\ntwo \\\\n\t\\N\n'
    with pytest.raises(InvalidFile, match=r"line 2: .*--escapes"):
        read(text, "m.tsv")
    assert texts(read(text, "m.tsv", escapes=True)) == ['"one"\ntwo \\n']
    assert texts(read('role,content\nuser,"a \\"b\\" \\\\"\n', "m.csv", escapes=True)) == ['a "b" \\']


def test_a_cell_may_be_larger_than_the_csv_modules_limit(read):
    assert texts(read(table([["a", "user", "x" * 300_000, ""]]), "m.csv")) == ["x" * 300_000]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (table() + "a,user,Hello, world,2024-03-20\n", "line 8: the row has 5 fields"),
        (table() + "a,user,cut sh", "line 8: the row has 3 fields"),
        (table() + 'a,user,"open,2024-03-20\na,user,b,2024-03-21\n', "line 8: a quoted field"),
        (table() + ",user,x,2024-03-20\n", "line 8: the conversation id is empty"),
        (table() + "a,,x,2024-03-20\n", "line 8: the message has no role"),
        (table() + "a,agent,x,2024-03-20\n", "line 8: the role 'agent'.*--role"),
        (table() + "1.23457E+15,user,x,2024-03-20\n", "line 8: .*lost its last digits"),
        (table([*ROWS[::-1], ["a", "user", "x", ""]]), "line 8: the row has no time"),
        ("user_id,role,content\n1,user,x\n", "line 1: .*--column conversation"),
        ("id,role,content\nc1,user,x\nc1,assistant,y\n", "line 3: .*--column conversation"),
        ("chat_id,session_id,role,content\n", "both 'chat_id' and 'session_id'"),
        ("role,content,content\n", "Rename one"),
        ("chat_id,content\na,x\n", "line 1: .*role"),
        ("chat_id,type,content\na,incoming,x\n", "line 2: the role 'incoming'"),
        ("a,user,Hello\n", "line 1: .*needs a header row"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_broken_or_ambiguous_table_names_the_line_and_the_cause(read, text, error):
    with pytest.raises(InvalidFile, match=error):
        read(text, "m.csv")


@pytest.fixture
def times(read_turns):
    def times(*spellings, **options):
        text = table([[n, "user", "x", spelling] for n, spelling in enumerate(spellings)])
        return [turns[0].created_at for turns in read_turns(text, "m.csv", **options).values()]

    return times


def test_the_usual_spellings_of_a_time_agree(times):
    spellings = """2024-03-15T14:30:00Z | 2024-03-15 16:30:00+02 | 2024-03-15 09:30:00.000 -0500
        2024-03-15 14:30:00 UTC | 2024/03/15 14:30 | 3/15/2024 2:30 PM | 3/15/24, 2:30:00\u202fp.m.
        15 March 2024 14:30 | March 15th, 2024 at 2:30pm | 15-Mar-24 14:30 | Fri, 15 Mar 2024 14:30:00 GMT
        Fri Mar 15 2024 17:30:00 GMT+0300 (Moscow Standard Time) | Fri Mar 15 10:30:00 EDT 2024 | 1710513000
        2024-03-15 17:30 GMT+3 | 1710513000000 | 1710513000000000000 | 1.710513000E+9 | 1,710,513,000
        45366.6041666667 | 2024年3月15日 14:30 | 2024-03-15 15:30:00 +0100 CET
        20240315T143000Z | 20240315143000"""
    spellings = spellings.replace("\n", "|").split("|")
    assert times(*spellings) == [datetime(2024, 3, 15, 14, 30, tzinfo=UTC)] * len(spellings)


def test_day_and_month_are_settled_by_the_file_or_an_option_and_never_guessed(times):
    with pytest.raises(InvalidFile, match=r"line 3: .*dmy for 2024-02-01 or --date-order mdy for 2024-01-02"):
        times("03/03/2024", "01/02/2024")
    assert times("01/02/2024", "13/02/2024")[0].month == 2
    assert times("01/02/2024", "02/13/2024")[0].month == 1
    assert times("01/02/2024", date_order="mdy")[0].month == 1
    assert times("01.02.2024")[0].month == 2
    with pytest.raises(InvalidFile, match=r"line 3: .*another order than '13/02/2024' on line 2"):
        times("13/02/2024", "02/13/2024")


def test_a_time_zone_applies_only_to_times_without_one(times):
    found = times("2024-01-15 06:00", "2024-01-15 06:00 CST", "2024-01-15T12:00Z", timezone="America/Chicago")
    assert found == [datetime(2024, 1, 15, 12, tzinfo=UTC)] * 3


def test_date_and_time_columns_are_joined(read_turns):
    (turn,) = read_turns("Date,Time,Role,Text\n15.03.2024,14:30,user,x\n", "m.csv")["m"]
    assert turn.created_at == datetime(2024, 3, 15, 14, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "spelling",
    [
        "March 15",
        "14:30",
        "30:00.0",
        "2024-02-30",
        "1.71051E+12",
        "42",
        "########",
        "2024-03-15 14:30 IST",
        "15/03/24",
    ],
)
def test_a_time_that_cannot_be_known_is_refused(times, spelling):
    with pytest.raises(InvalidFile, match="line 2: "):
        times(spelling)
