import gzip
import io
import json
import zipfile
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.files import read_conversations
from turnfold.errors import InvalidFile
from turnfold.text.decoding import decode_text
from turnfold.transfer import archives, files
from turnfold.transfer.jsonstream import JsonStream

ASK = {"role": "user", "content": "Où est 東京?"}
ANSWER = {"role": "assistant", "content": "Au Japon.\r\n"}
PAIR = [ASK, ANSWER]
CHAT = {"id": "a", "messages": PAIR}


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in members.items():
            archive.writestr(name, value if isinstance(value, bytes) else json.dumps(value))
    return data.getvalue()


@pytest.mark.parametrize(
    ("content", "name", "ids"),
    [
        (PAIR, "chats.json", ["chats"]),
        (PAIR, "chats.jsonl", ["chats"]),
        ({"model": "m", "messages": PAIR}, "chats.json", ["chats"]),
        ([{"messages": PAIR}] * 2, "chats.jsonl", ["chats-1", "chats-2"]),
        ([PAIR, PAIR], "chats.json", ["chats-1", "chats-2"]),
        ([CHAT, {"messages": PAIR, "id": 7}], "chats.json", ["a", "7"]),
        ({"version": 2, "conversations": [CHAT]}, "chats.json", ["a"]),
        ({"a": PAIR, "b": PAIR}, "chats.json", ["a", "b"]),
        ([{"thread_id": "t", "history": PAIR}], "chats.jsonl", ["t"]),
        ([{"id": "a", "turns": [{"message": m} for m in PAIR], "questions": [{}]}], "chats.jsonl", ["a"]),
        ([{"sessionId": s, "id": 1, **m} for m in PAIR for s in "xy"], "chats.jsonl", ["x", "y"]),
        ([CHAT, CHAT, {"id": "empty", "messages": []}], "chats.jsonl", ["a"]),
        ([CHAT], "renamed.csv", ["a"]),
    ],
)
def test_conversations_are_found_whatever_wraps_them(read, content, name, ids):
    assert read(content, name) == dict.fromkeys(ids, PAIR)


def test_an_option_names_a_bare_list_and_a_prefix_goes_before_every_id(read):
    assert read(PAIR, id="mine", prefix="old:") == {"old:mine": PAIR}
    with pytest.raises(InvalidFile, match="--prefix instead of --id"):
        read([CHAT], id="mine")


def test_a_message_keeps_its_keys_in_order_and_loses_only_its_time(read_turns):
    message = {"content": "\0\ud800", "x": [1e300, 10**30], "role": "user"}
    (turn,) = read_turns([message | {"timestamp": 1_700_000_000}])["chats"]
    assert json.dumps(turn.message) == json.dumps(message)
    assert turn.created_at == datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)


def test_other_spellings_become_chat_messages(read):
    rows = [
        {"Sender": "Human", "Text": ASK["content"]},
        {
            "type": "ai",
            "data": {"content": ANSWER["content"], "type": "ai", "tool_calls": [], "example": False},
        },
        {"role": "Ada", "parts": [{"text": "ok"}]},
    ]
    assert read(rows, roles={"ada": "user"}) == {"chats": [*PAIR, {"role": "user", "content": "ok"}]}


def test_a_turn_without_a_time_takes_its_neighbours(read_turns):
    turns = read_turns([ASK, ANSWER | {"at": "2024-03-15T10:00:00Z"}, ASK])["chats"]
    assert {turn.created_at for turn in turns} == {datetime(2024, 3, 15, 10, tzinfo=UTC)}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"])
def test_any_unicode_encoding_with_a_title_and_crlf_reads_the_same(read, encoding):
    text = f"Chat export, March\n\n```json\n{json.dumps([CHAT], indent=2, ensure_ascii=False)}\n```\n"
    data = text.replace("\n", "\r\n").encode(encoding)
    assert read(data) == {"a": PAIR}
    assert decode_text(data, "chats.json") == text


def test_text_in_another_encoding_is_refused_with_its_line():
    with pytest.raises(InvalidFile, match=r"\.env, line 2: this is not UTF-8"):
        decode_text("A=1\nB=é".encode("cp1252"), ".env")


def test_archives_are_read_without_unpacking(read):
    assert read(gzip.compress(json.dumps(PAIR).encode()), "chats.json.gz") == {"chats": PAIR}
    members = {
        "user.json": {},
        "x/conversations-000.json": [CHAT],
        "x/conversations-001.json": [CHAT | {"id": "b"}],
    }
    assert read(zipped(members), "export.zip") == {"a": PAIR, "b": PAIR}


def test_an_archive_inside_an_archive_is_read(read):
    portal = {
        "Profile/account.csv": b"name",
        "Activity/Conversations_1.zip": zipped({"conversations-000.json": [CHAT], "user.json": {}}),
        "Activity/Conversations_2.zip": zipped({"conversations-001.json": [CHAT | {"id": "b"}]}),
        "Activity/Files_1.zip": b"never opened",
    }
    assert read(zipped(portal), "export.zip") == {"a": PAIR, "b": PAIR}
    assert read(zipped({"a.zip": zipped({"b.zip": zipped({"c.json": CHAT})})})) == {"a": PAIR}
    assert read(zipped({"conversations.json": [CHAT], "upload.zip": b"never opened"})) == {"a": PAIR}


def test_archives_inside_an_archive_have_limits(read, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 100_000)
    small = zipped({"c.json": CHAT})
    for members, error in [
        ({"a.zip": zipped({"b.zip": zipped({"c.zip": small})})}, "deeper than the limit of 3"),
        ({f"{n}.zip": small for n in range(101)}, "more archives than the limit of 100"),
        ({"a.zip": zipped({"c.json": b" " * 1_000_000})}, "more than the limit of 100,000 bytes"),
        ({"a.zip": small[:-30]}, "damaged"),
    ]:
        with pytest.raises(InvalidFile, match=error):
            read(zipped(members))


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ('{"role": "user", "content": "a"}\n{"role": "user", "content": "b', "line 2: .*cut short"),
        ('[\n{"role": "user", "content": "a"},\n', "line 1: .*cut short"),
        ('[\n{"role": "user", "content": "a"}\n{"role": "user"}]', "line 3: not valid JSON"),
        ("\n\n{'role': 'user'}", "line 3: .*double quotes"),
        ('{"messages": [\n{"role": "user", "content": "a", "content": "b"}]}', "line 2: .*'content' twice"),
        ('{"messages": [\n\n{"role": "asistant", "content": "a"}]}', "line 3: the role 'asistant'"),
        ('{"messages": [\n{"role": "user", "content": NaN}]}', "line 2: NaN"),
        ('{"messages": [\n"hello"]}', "line 2: expected a message"),
        ('{"role": "user", "content": "a"}\n{"content": "b"}', "line 2: .*neither a message"),
        ('er", "content": "a"}\n{"role": "user", "content": "b"}', "line 1: "),
        ('{"ticket_id": 1, "role": "user", "content": "a"}', "'ticket_id'.*--column conversation"),
        (
            json.dumps(CHAT) + "\n" + json.dumps(CHAT | {"messages": [ASK]}),
            "line 2: the id 'a' also .* line 1",
        ),
        (json.dumps(CHAT | {"history": PAIR}), "both 'messages' and 'history'"),
        (json.dumps(CHAT | {"id": "\ud800"}), "must be plain text"),
        ('{"turnfold": 2, "id": "a", "turns": []}', "Upgrade Turnfold"),
        ('{"messages": [' + "[" * 100_000, "nested too deeply"),
        ('[{"type": "product", "price": 3}]', "neither a message"),
        ("", "holds no messages"),
        (zipped({"xl/workbook.xml": ""}), "Save the sheet as CSV"),
        (zipped({"a.json": PAIR, "b.json": PAIR}), "name the file"),
        (zipped({"conversations.json": PAIR})[:-30], "damaged"),
        (gzip.compress(json.dumps(PAIR).encode())[:-9], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_broken_file_names_the_line_and_the_cause_before_yielding_anything(save, content, error):
    with pytest.raises(InvalidFile, match=error):
        next(read_conversations(save(content)))


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(InvalidFile, match="cannot be read: No such file"):
        next(read_conversations(tmp_path / "none.json"))
    with pytest.raises(InvalidFile, match="is a folder"):
        next(read_conversations(tmp_path))


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(VALUES, max_size=6), st.integers(1, 40), st.booleans())
def test_values_and_lines_do_not_depend_on_where_chunks_end(values, size, escape):
    texts = [json.dumps(value, indent=1, ensure_ascii=escape) for value in values]
    data = io.BytesIO(("[\n" + ",\n".join(texts) + "]").encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_CHUNK", size)
        stream = JsonStream(files.Source("x", data, None, lambda: None))
        found = [(stream.line, stream.value()) for _ in stream.items()]
    lines = [2 + sum(text.count("\n") + 1 for text in texts[:n]) for n in range(len(texts))]
    assert found == list(zip(lines, values, strict=True))


def test_real_transcripts_are_read_exactly(shared_data):
    paths = [*shared_data.glob("transcripts/*.jsonl"), *shared_data.glob("recall/*.jsonl")]
    assert paths
    for path in paths:
        records = map(json.loads, path.read_bytes().splitlines())
        wanted = {r["id"]: r.get("messages") or [t["message"] for t in r["turns"]] for r in records}
        found = {c.id: [t.message for t in c.turns] for c in read_conversations(path)}
        assert json.dumps(found) == json.dumps(wanted)
