import inspect
import json
import logging
import os
import re
import shutil
import subprocess
from urllib.parse import quote

import pytest

from tests.integrations.scripting import assistant, chat, doc_blocks, user
from tests.support import ROOT
from turnfold import AsyncTurnfold, Policy
from turnfold.policy import registry
from turnfold.server.api import conversations

C = "/v1/conversations/c"


def ok(response):
    assert response.status_code in (200, 204), response.text
    return response.json() if response.content else None


def refusal(response):
    error = response.json()["error"]
    return response.status_code, error["type"], error["message"]


def test_every_client_method_and_argument_is_in_the_document(server):
    document = server.app.openapi()
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    by_id = {operation["operationId"]: operation for operation in operations}
    assert len(by_id) == len(operations)
    # The key chooses the tenant, and the other two have no meaning over HTTP.
    methods = {name for name in vars(AsyncTurnfold) if name[0] != "_"} - {"tenant", "run", "close"}
    assert methods - by_id.keys() == set()

    whole_bodies = {"set_policy": {"policy"}, "set_limits": {"limits"}}
    renamed = {"append": {"message_or_list"}, "facts": {"user"}}
    for name in methods:
        offered = {"self", "connection", *whole_bodies.get(name, ()), *renamed.get(name, ())}
        offered |= {parameter["name"] for parameter in by_id[name].get("parameters", ())}
        for schema, members in document["components"]["schemas"].items():
            if f'/{schema}"' in json.dumps(by_id[name].get("requestBody")):
                offered |= members["properties"].keys()
        assert inspect.signature(getattr(AsyncTurnfold, name)).parameters.keys() - offered == set(), name


def test_the_page_lists_every_route_and_its_commands_run(server):
    page = (ROOT / "docs/http.md").read_text()
    listed = re.findall(r"^\| `([A-Z]+) ?(\S*)` \| `(\w+)` \|", page, re.MULTILINE)
    actual = [
        (method.upper(), re.sub(r"^/v1(/conversations/\{id\})?", "", path), operation["operationId"])
        for path, operations in server.app.openapi()["paths"].items()
        for method, operation in operations.items()
        if not re.match("/health|/v1/(inspector|chat|models)", path)
    ]
    assert sorted(listed) == sorted(actual)

    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    [commands] = [block for block in doc_blocks("http.md", "sh") if "curl" in block]
    env = {"PATH": os.environ["PATH"], "TURNFOLD_URL": server.url, "TURNFOLD_KEY": server.key()}
    printed = subprocess.run(["sh", "-ec", commands], env=env, capture_output=True, text=True).stdout
    assert printed.startswith("".join(re.findall("^# (.*)", commands, re.MULTILINE)).removesuffix("...}"))


def test_a_conversation_from_its_first_turn_to_its_erasure(http, tf, start_worker):
    start_worker()
    acme = tf.tenant("acme")
    assert ok(http.post(f"{C}/context"))["messages"] == []
    first = {
        "messages": user("My locker code is ZX-7001, by the zebra."),
        "user": "ada",
        "metadata": {"n": 1},
    }
    assert ok(http.post(f"{C}/turns", json=first | {"at": "2026-03-01T09:30:00+01:00"})) == {"last_seq": 1}
    assert ok(http.post(f"{C}/turns", json={"messages": chat(23, start=2)})) == {"last_seq": 24}
    ok(http.post(f"{C}/wait"))

    context = ok(http.post(f"{C}/context", json={"max_tokens": 4000, "query": "zebra"}))
    expected = acme.context("c", max_tokens=4000, query="zebra")
    assert (context["messages"], context["tokens"]) == (expected.messages, expected.tokens)
    assert context["summarized_through"] > 0 and 1 in context["report"]["recalled"]
    [[low, high]] = ok(http.post(f"{C}/context", json={"max_tokens": 90}))["report"]["left_out"]
    assert list(range(low, high + 1)) == acme.context("c", max_tokens=90).report.left_out

    ok(http.patch(f"{C}/turns/1", json={"metadata": {"liked": True}, "merge": True}))
    [turn] = ok(http.post(f"{C}/search", json={"query": "zebra"}))["turns"]
    assert (turn["seq"], turn["created_at"]) == (1, "2026-03-01T09:30:00+01:00")
    assert turn["metadata"] == {"n": 1, "liked": True}
    ok(http.patch(C, json={"title": "Lockers", "metadata": {"open": True}}))
    about = ok(http.get(C))
    assert (about["user"], about["title"], about["metadata"]) == ("ada", "Lockers", {"open": True})

    fact = ok(http.post(f"{C}/facts", json={"text": "Ada is allergic to nuts."}))
    for path in (f"{C}/facts", "/v1/users/ada/facts"):
        assert fact["text"] in [each["text"] for each in ok(http.get(path))["facts"]]
    ok(http.delete(f"/v1/facts/{quote(fact['id'], safe='')}"))
    assert "nuts" not in http.post(f"{C}/context").text

    assert ok(http.post(f"{C}/fork", json={"new_id": "branch", "at_seq": 4})) == {"last_seq": 4}
    assert ok(http.get(f"{C}/turns/1/copies")) == {"conversations": ["branch"]}
    ok(http.post(f"{C}/turns/1/redact", json={"copies": True}))
    assert "zebra" not in str(acme.history("branch") + acme.history("c"))
    assert ok(http.post(f"{C}/rewind", json={"to_seq": 20})) == {"last_seq": 20}
    ok(http.post(f"{C}/compact"))
    for count in (2, 4):
        synced = http.post("/v1/conversations/s/sync", json={"messages": chat(count), "user": "ada"})
        assert ok(synced) == {"last_seq": count}

    [day, *_] = ok(http.get("/v1/usage", params={"since": "2020-01-01"}))["usage"]
    assert day["calls"] > 0 and day["model"] == "scripted"
    assert "Lockers" in json.dumps(ok(http.get("/v1/users/ada/export")))
    assert [ok(http.delete(C)) for _ in range(2)] == [{"deleted": True}, {"deleted": False}]
    assert ok(http.delete("/v1/users/ada")) == {"deleted": 2}
    assert acme.conversations() == []


def test_any_id_and_any_message_come_back_as_they_were_written(http, tf):
    ids = [
        "a/b",
        "a%2Fb",
        "/",
        "x/turns",
        "100%",
        "a b+c?d#e&f;",
        "会話🙂",
        "\x1facme\x1fc",
        "a\nb",
        "é",
        "e\u0301",
    ]
    for id in [*ids, ".", ".."]:
        path = f"/v1/conversations/{quote(id, safe='').replace('.', '%2E')}"
        assert ok(http.post(f"{path}/turns", json={"messages": [user(id)], "user": id})) == {"last_seq": 1}
        assert ok(http.get(path))["id"] == id
        assert tf.tenant("acme").context(id).messages == [user(id)]
        assert [
            each["id"] for each in ok(http.get("/v1/conversations", params={"user": id}))["conversations"]
        ] == [id]

    written = [
        r'{"z":1,"content":"NUL \u0000, half \ud83d, whole 🙂, \\ud83d","role":"user","a":{"y":null,"b":[]}}',
        r'{"role":"user","content":"Hi","n":[123456789012345678901234567890,1.0,-0.0,1e+300]}',
        '{"role":"user","content":[{"image":{"format":"png","source":{"bytes":"data:application/x-python-bytes;base64,AAE="}}}]}',
        json.dumps(user("long 🙂 " * 30_000), ensure_ascii=False, separators=(",", ":"))[:-2] + r'\udc00"}',
    ]
    for number, message in enumerate(written):
        # With the content type that `curl -d` sends.
        path, form = f"/v1/conversations/{number}", {"Content-Type": "application/x-www-form-urlencoded"}
        ok(http.post(f"{path}/turns", content=f'{{"messages": [{message}]}}', headers=form))
        assert message in http.get(f"{path}/turns").text
        assert message in http.post(f"{path}/context", content=r'{"query": "half \ud83d \u0000"}').text


def test_a_client_that_offers_http2_keeps_its_body(http):
    """Java's own does so on every plain connection."""
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    for count in (2, 4):
        assert ok(http.post(f"{C}/turns", json={"messages": chat(2)}, headers=offer)) == {"last_seq": count}


def test_pages_lead_through_everything_once(http):
    for number in range(5):
        ok(http.post(f"/v1/conversations/{number}/turns", json={"messages": chat(6)}))

    def walk(path, member, cursor, **parameters):
        while True:
            page = ok(http.get(path, params={"limit": 2, **parameters}))
            yield [each.get("seq") or each["id"] for each in page[member]]
            if page[f"next_{cursor}"] is None:
                return
            parameters[cursor] = page[f"next_{cursor}"]

    assert list(walk("/v1/conversations", "conversations", "before")) == [["4", "3"], ["2", "1"], ["0"]]
    assert list(walk("/v1/conversations/0/turns", "turns", "after")) == [[1, 2], [3, 4], [5, 6]]
    assert list(walk("/v1/conversations/0/turns", "turns", "before", before=6)) == [[4, 5], [2, 3], [1]]


def test_errors_keep_their_kind_and_advice_and_quote_no_text(http, tf, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "turnfold")
    turns, key, secret = f"{C}/turns", {"Idempotency-Key": "clé".encode()}, "my secret"
    body = {"messages": [user(secret * 30)], "user": "ada"}
    assert [ok(http.post(turns, json=body, headers=key)) for _ in range(2)] == [{"last_seq": 1}] * 2
    assert tf.tenant("acme").append("c", body["messages"], key="clé") == 1
    assert ok(http.post(turns, json=body | {"key": "clé"})) == {"last_seq": 1}
    ok(http.post("/v1/conversations/due/turns", json={"messages": chat(30)}))
    monkeypatch.setattr(AsyncTurnfold, "usage", lambda *_: int(secret))

    invalid = (422, "InvalidMessage")
    for response, *expected, advice in [
        (http.post(turns, json={"messages": [assistant(secret)]}, headers=key), 409, "KeyConflict", "key"),
        (http.post(turns, json=body | {"key": "other"}, headers=key), *invalid, "send only one"),
        (http.post(turns, json=body | {"user": "bob"}), 409, "UserConflict", "user"),
        (
            http.post(turns, json={"messages": [{"role": "asistant", "content": secret}]}),
            *invalid,
            "expected user",
        ),
        (http.post(turns, json={"messages": secret}), *invalid, "of type str"),
        (
            http.post(turns, json={"message": [user(secret)]}),
            *invalid,
            "messages in the body: field required",
        ),
        (http.post(turns, json=body | {"at": secret}), *invalid, "at in the body: expected a time"),
        (http.post(turns, json=body | {"policy": "nope"}), 422, "InvalidPolicy", "nope"),
        (http.post(turns, json=[user(secret)]), *invalid, "the body"),
        (http.post(turns), *invalid, "the body"),
        (http.post(turns, content=f'{{"messages": "{secret}'), *invalid, "line 1, column 14"),
        (http.post(turns, content=b'"\xff"'), *invalid, "not UTF-8"),
        (http.post(turns, content="[NaN]"), *invalid, "NaN"),
        (http.post(turns, content="9" * 5000), *invalid, "number too long"),
        (http.post(f"{C}/context", json={"query": [secret]}), *invalid, "query in the body"),
        (http.post(f"{C}/context", json={"max_tokens": "9"}), *invalid, "max_tokens in the body"),
        (
            http.post(f"{C}/context", json={"query": secret * 30_000}),
            422,
            "LimitExceeded",
            "TURNFOLD_MAX_QUERY",
        ),
        (http.post(f"{C}/fork", json={"new_id": "due"}), 409, "ConversationExists", "id"),
        (http.post("/v1/conversations/due/wait", json={"timeout": 0}), 409, "WaitTimeout", "turnfold worker"),
        (http.post(f"{turns}/9/redact"), 404, "UnknownTurn", "9"),
        (http.get("/v1/conversations/none"), 404, "UnknownConversation", "append"),
        (http.get("/v1/conversations/%FF"), *invalid, "UTF-8"),
        (http.get("/v1/conversations/%00"), *invalid, "NUL"),
        (http.get("/v1/conversations/a/b/turns"), 404, "UnknownRoute", "%2F"),
        (http.put(turns), 405, "UnknownRoute", "only GET, POST"),
        (http.post(f"{turns}/1/redact?copies=true"), *invalid, "in the JSON body"),
        (http.delete(f"{C}?seq=1"), *invalid, "no query string"),
        (http.post(f"{C}/sync", json={"messages": chat(2)}), 409, "UnrelatedHistory", "whole history"),
        (http.get("/v1/conversations?usr=ada"), *invalid, "usr in the query"),
        (http.get("/v1/conversations?before=x"), *invalid, "cursor"),
        (http.get(f"{turns}?limit=1001"), *invalid, "1000"),
        (http.get("/v1/usage?since=0"), *invalid, "expected a day"),
        (http.get("/v1/usage"), 500, "InternalError", "log"),
    ]:
        status, kind, message = refusal(response)
        assert [status, kind] == expected and advice in message, message
        assert secret not in response.text
    assert len(tf.tenant("acme").history("c")) == 1
    over = http.post(f"{C}/context", json={"max_tokens": 5}).json()["error"]
    assert (over["type"], over["budget"]) == ("BudgetExceeded", 5) and over["needed"] > 5

    logged = str([vars(record) for record in caplog.records if not record.name.startswith("http")])
    assert "ValueError at test_api.py" in logged
    assert secret not in logged and http.headers["Authorization"][-20:] not in logged
    monkeypatch.setattr(conversations, "MAX_WAITS", 0)
    assert refusal(http.post(f"{C}/wait"))[:2] == (429, "RateLimited")


def test_a_policy_is_the_tenants_own_and_runs_only_what_an_operator_allowed(server, http, tf, monkeypatch):
    monkeypatch.setitem(registry.STEPS, "own", registry.RegisteredStep(list, "trim", 0))
    monkeypatch.setitem(registry.SELECTORS, "own", registry.RegisteredSelector(list, 0))
    path, short = "/v1/policies/default", {"threshold": 6, "keep": 2}
    stored = ok(http.put(path, json=short))
    assert stored == ok(http.get(path)) == ok(http.put(path, json=stored))
    assert tf.tenant("acme").get_policy() == Policy(**short)
    assert tf.get_policy() == tf.tenant("other").get_policy() == Policy()

    assert refusal(server.http("default").put(path, json=short))[:2] == (403, "Forbidden")
    assert tf.get_policy() == Policy()
    ok(server.http("default", operator=True).put(path, json={"keep": 4}))
    assert tf.tenant("other").get_policy().keep == 4

    operator = server.http("acme", operator=True)
    for power in (
        {"endpoint": "other"},
        {"steps": ["own", "extract"]},
        {"selection": {"mode": "model", "selector": "own"}},
        {"max_read_turns": 10**6},
    ):
        ok(operator.put(path, json={}))
        assert refusal(http.put(path, json=power))[:2] == (403, "Forbidden")
        ok(operator.put(path, json=power))
        assert ok(http.put(path, json=power | short))["keep"] == 2

    for body, kind in [
        ({"keep": 99}, "InvalidPolicy"),
        ({"name": "other"}, "InvalidPolicy"),
        ({"steps": [{"id": "os.system", "kind": "trim"}]}, "InvalidPolicy"),
        ({"treshold": 5}, "InvalidMessage"),
        ({"steps": [{"id": "summarize", "params": {"instructions": "x" * 40_000}}]}, "LimitExceeded"),
    ]:
        assert refusal(http.put(path, json=body))[:2] == (422, kind)
    assert refusal(http.get("/v1/policies/none"))[:2] == (404, "InvalidPolicy")

    limits = "/v1/tenants/acme/limits"
    assert refusal(http.put(limits, json={"slots": 99}))[:2] == (403, "Forbidden")
    assert refusal(operator.put(limits, json={"slots": -1}))[:2] == (422, "InvalidSettings")
    ok(operator.put(limits, json={"slots": 2}))
    assert ok(http.get("/v1/limits"))["slots"] == 2
