import pytest

from turnfold.errors import InvalidFile
from turnfold.transfer.branches import NEWEST_BRANCH, OTHER_BRANCHES

# The first answer was retried, and the second question was edited.
TREE = [
    ("1", None, "user", "q1"),
    ("2", "1", "assistant", "first try"),
    ("3", "1", "assistant", "a1"),
    ("4", "3", "user", "typo"),
    ("5", "4", "assistant", "what?"),
    ("6", "3", "user", "q2"),
    ("7", "6", "assistant", "a2"),
]
LIVE = ["q1", "a1", "q2", "a2"]


def table(rows, header="id,parent_id,role,content"):
    return "\n".join([f"chat_id,{header}", *(",".join(["c", *(x or "" for x in row)]) for row in rows)])


def listed(rows, *keys):
    return [dict(zip(keys or ("id", "parentId", "role", "content"), row, strict=True)) for row in rows]


def texts(conversations):
    (messages,) = conversations.values()
    return [message["content"] for message in messages]


FORMS = {
    "table": table(TREE),
    "table, newest first": table(TREE[::-1]),
    "data frame": table([(id, parent and f"{parent}.0", *rest) for id, parent, *rest in TREE]),
    "two ids": table([(f"9{row[0]}", *row) for row in TREE], "id,uuid,Parent UUID,role,content"),
    "root marker": table([(id, parent or "0000", *rest) for id, parent, *rest in TREE]),
    "bare list": listed(TREE, "id", "parent_id", "role", "content"),
    "rows": [row | {"thread_id": "c"} for row in listed(TREE)],
    "conversation": {"id": "c", "messages": listed(TREE, "messageId", "parentMessageId", "sender", "text")},
    "wrapped": [{"parentId": p, "message": {"id": i, "role": r, "content": c}} for i, p, r, c in TREE],
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_that_name_their_parents_give_the_newest_branch_and_a_note(read, notes, form):
    assert texts(read(FORMS[form])) == LIVE
    found = notes(FORMS[form])
    assert (found[OTHER_BRANCHES], found[NEWEST_BRANCH]) == (3, 1)


def test_a_stated_current_message_wins_over_the_newest(read):
    assert texts(read({"messages": listed(TREE), "current_id": 5})) == ["q1", "a1", "typo", "what?"]


def test_an_edited_first_question_is_a_branch(read):
    assert texts(read(table([*TREE, ("8", None, "user", "again")]))) == ["again"]


def test_a_system_prompt_and_parallel_results_are_not_branches(read, notes):
    rows = [("0", None, "system", "rules"), *TREE[:2], ("3", "2", "tool", "x"), ("4", "2", "tool", "y")]
    text = table([*rows, ("5", "4", "assistant", "done")])
    assert texts(read(text)) == ["rules", "q1", "first try", "x", "y", "done"]
    assert OTHER_BRANCHES not in notes(text)


def test_a_row_with_a_prompt_and_a_response_stays_whole(read):
    rows = [("1", None, "q1", "a1"), ("2", "1", "old", "x"), ("3", "1", "q2", "a2")]
    assert texts(read(table(rows, "id,parent_message_id,query,answer"))) == LIVE


def test_links_can_be_ignored_or_named(read):
    assert len(texts(read(table(TREE), columns={"parent": ""}))) == len(TREE)
    assert texts(read(table(TREE, "id,after,role,content"), columns={"parent": "after"})) == LIVE


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (table([*TREE, ("8", "9", "user", "x"), ("9", "8", "user", "y")]), "loops at"),
        (table([*TREE, ("8", "8", "user", "x")]), "loops at"),
        (table(TREE[:2] + TREE[3:]), "the parent '3' is not among"),
        (table([*TREE[:2], ("3", None, "user", "q"), ("4", "3", "assistant", "a")]), "2 messages have no"),
        (table([*TREE, ("7", "6", "assistant", "other")]), "two messages have the id '7'"),
        (table(TREE, "key,parent_id,role,content"), "--column id=NAME"),
        ({"messages": listed(TREE), "currentId": "gone"}, "'gone' is missing"),
        ([{"role": "user", "content": "q", "children": listed(TREE[1:3])}], "branches in 'children'"),
        ([{"role": "user", "content": "q", "childrenIds": ["2", "3"]}], "branches in 'childrenIds'"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_links_that_leave_the_branch_in_doubt_are_refused(read, content, error):
    with pytest.raises(InvalidFile, match=error):
        read(content)


def open_webui(current, **changes):
    nodes = {m["id"]: m | {"timestamp": 1_700_000_000 + int(m["id"])} for m in listed(TREE)}
    nodes = {id: node | changes.get(node["content"], {}) for id, node in nodes.items()}
    return {"title": "T", "history": {"messages": nodes, "currentId": current}, "messages": listed(TREE[:2])}


def test_an_open_webui_chat_gives_its_current_branch(read, read_turns, notes):
    export = [{"id": "c", "user_id": "u", "chat": open_webui("5") | {"id": ""}, "created_at": 1_700_000_000}]
    assert texts(read(export)) == ["q1", "a1", "typo", "what?"]
    assert read_turns(export)["c"][0].created_at.timestamp() == 1_700_000_001
    assert notes(export) == {OTHER_BRANCHES: 3}
    assert texts(read([open_webui("7")])) == texts(read({"chat": open_webui(None)})) == LIVE
    for chat, error in [
        (open_webui("gone"), "missing message"),
        (open_webui("7", q1={"parentId": "7"}), "loops"),
    ]:
        with pytest.raises(InvalidFile, match=error):
            read([{"id": "c", "chat": chat}])


def test_an_open_webui_chat_keeps_its_prompt_and_files_and_loses_its_reasoning(read):
    thought = '<details type="reasoning" done="true">\n<summary>Thought</summary>\n> hm\n</details>\na1'
    files = [{"type": "image", "url": "data:"}, {"type": "file", "name": "n.pdf"}]
    chat = open_webui("3", q1={"files": files}, a1={"content": thought}) | {"params": {"system": "Be brief."}}
    assert texts(read([{"id": "c", "chat": chat}])) == ["Be brief.", "q1\n[image]\n[file: n.pdf]", "a1"]
