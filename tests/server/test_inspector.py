"""The inspector's routes. test_inspector_page.py has the page."""

import pytest

from tests.integrations.scripting import assistant, calling, chat, tool_call, user
from tests.server.support_chat import SUMMARY, TURNS, play
from turnfold import Policy
from turnfold.messages.text import plain_text
from turnfold.storage import finding

READINGS = [
    {},
    {"max_tokens": 150},
    {"query": "Where did the courier leave the box?"},
    {"query": "my phone number", "max_tokens": 400, "recall_tokens": 120},
]


@pytest.fixture
def acme(tf):
    return tf.tenant("acme")


@pytest.fixture
def worker(model, start_worker):
    model.script = lambda request: SUMMARY
    return start_worker()


@pytest.fixture
def ask(server):
    http = server.http("acme", read_only=True)

    def ask(route, id="c", **body):
        response = http.post(f"/v1/inspector/{route}", json={"id": id, **body})
        assert response.status_code == 200, response.text
        return response.json()

    return ask


def texts(context):
    return [message["text"] for message in context["messages"]]


def test_the_context_of_an_earlier_turn_is_the_one_that_was_read_then(acme, worker, ask, sql, monkeypatch):
    then = {}

    def read(seq):
        # A fold that this very turn made due came too late for its read.
        if seq in (20, 31, 35, 38):
            then[seq] = [acme.context("c", **reading) for reading in READINGS]
        if seq == 27:
            acme.remember("c", "She works night shifts.")

    play(acme, "c", read)
    assert then[35][2].report.recalled and then[31][1].report.steps and not then[20][0].summary
    tables = (
        "SELECT (SELECT array_agg(c::text) FROM turnfold.conversations c), count(*) FROM turnfold.summaries"
    )
    before = sql(tables)
    for seq, contexts in then.items():
        for reading, context in zip(READINGS, contexts, strict=True):
            replayed = ask("context", at_seq=seq, **reading)
            assert texts(replayed) == list(map(plain_text, context.messages)), (seq, reading)
            assert replayed["tokens"] == context.tokens
            assert replayed["report"]["recalled"] == list(context.report.recalled)
    assert [texts(ask("context", **each)) for each in READINGS] == [
        list(map(plain_text, context.messages)) for context in then[38]
    ]
    assert ask("context", at_seq=21)["summarized_through"] == 0
    assert sql(tables) == before

    # Nothing said later shows, also where recall ranks only some pages of the index.
    for most in (finding.WHOLE_TURNS, 16, 4):
        monkeypatch.setattr(finding, "WHOLE_TURNS", most)
        early = ask("context", at_seq=23, query="greenhouse, cable trays, monitor arms, motor warranty")
        assert 10 in early["report"]["recalled"] and max(early["report"]["recalled"]) < 23
    assert not [fact for fact in ask("facts", at_seq=18)["facts"] if fact["reason"] or fact["seq"] > 18]


def test_the_past_honours_what_was_erased_since(acme, worker, ask):
    play(acme, "c")
    (allergy,) = (fact for fact in acme.facts("c") if "linseed" in fact.text)
    acme.forget(allergy.id)
    acme.redact("c", 3)
    acme.wait("c")
    for seq in (4, 12, 25, 36):
        for route in ("context", "facts"):
            shown = str(ask(route, at_seq=seq, query="order number KD-48213, allergic to linseed"))
            assert "48213" not in shown and "linseed" not in shown, (seq, route)
    late = ask("context", at_seq=38)
    assert late["after_redaction"] and late["summary_is_later"] and late["summarized_through"] >= 20

    order = ask("why", find="KD-48213")
    assert (order["verdict"], order["findings"]) == ("redacted", [])
    assert "Turn 3 was redacted" in order["notes"][0]
    assert ask("why", find="linseed")["findings"][0]["standing"] == "withdrawn"


def test_an_added_fact_is_not_taken_for_a_redaction(acme, worker, ask):
    acme.append("c", TURNS * 2)  # so that no turn came after a summary
    acme.wait("c")
    before = ask("context", at_seq=76)
    acme.remember("c", "She works night shifts.")
    assert ask("context", at_seq=76) == before and not before["after_redaction"]


def test_one_search_says_where_a_thing_stands(acme, worker, ask):
    play(acme, "c")
    acme.remember("c", "She works night shifts.")

    def best(find, **reading):
        found = ask("why", find=find, **reading)["findings"][0]
        assert found["sentence"] and found["advice"]
        return found["seq"], found["standing"]

    assert best("order number") == (3, "fact")
    assert best("order number", at_seq=10) == (3, "verbatim")
    assert best("order number", max_tokens=45) == (3, "over_budget")
    assert best("night shifts") == (38, "fact")
    assert best("white tray") == (37, "verbatim")
    assert best("drilled holes", max_tokens=60) == (32, "over_budget")
    assert best("0142") == (7, "replaced")
    assert best("scratched") == (5, "summary")
    assert best("greenhouse") == (10, "recallable")
    assert best("greenhouse", query="Where did the courier leave the box?") == (10, "recalled")
    # The question has all of these words too, but the statement comes first.
    assert best("courier box") == (10, "recallable")

    (lost,) = ask("why", find="greenhouse")["findings"]
    assert "does recall it" in lost["sentence"] and "`query`" in lost["advice"] and not lost["is_sent"]
    assert "scratched top" in ask("why", find="scratched")["findings"][0]["evidence"]
    assert ask("why", find="submarine")["verdict"] == "never_said"
    later = ask("why", find="monitor arms", at_seq=10)
    assert (later["verdict"], later["findings"]) == ("said_later", [])


def test_one_search_also_finds_what_the_user_said_in_another_conversation(acme, tf, ask, server):
    acme.append("asks", user("Hello."), user="ada")
    acme.append("old", [user("My locker number is 9914."), assistant("Noted.")], user="ada")
    acme.fork("old", "copy")
    acme.append("bobs", user("My locker number is 1111."), user="bob")
    tf.append("theirs", user("My locker number is 2222."), user="ada")
    acme.append("asks", [assistant("I have no locker number."), user("You forgot my locker number!")])

    found = ask("why", "asks", find="locker number")
    assert [(each["seq"], each["standing"]) for each in found["findings"]] == [
        (3, "verbatim"),
        (2, "verbatim"),
        (1, "elsewhere"),
    ]
    assert found["findings"][2]["conversation"] in ("old", "copy")
    assert "But turn 1 of another conversation matches as well" in found["sentence"]
    assert ask("why", "asks", find="9914", at_seq=1)["verdict"] == "never_said"
    assert len(ask("why", "old", find="9914")["findings"]) == 1

    get = server.http("acme").get
    entries = get("/v1/inspector/conversations", params={"user": "ada"}).json()["entries"]
    assert [each["opening"] for each in entries] == ["Hello.", *["My locker number is 9914."] * 2]
    for id, branches in (("old", ["copy"]), ("copy", ["old"]), ("asks", [])):
        overview = get("/v1/inspector/conversation", params={"id": id}).json()
        assert [each["id"] for each in overview["branches"]] == branches


def test_it_tells_a_full_cap_a_trim_and_a_withdrawal_apart(acme, worker, ask):
    acme.set_policy(Policy(name="tight", facts_tokens=60))
    acme.append("capped", TURNS, policy="tight")
    asked = [
        user("I am diabetic."),
        assistant("Noted."),
        user("Please forget that I am diabetic."),
        assistant("OK."),
    ]
    acme.append("withdrawn", asked + chat(20))
    acme.set_policy(Policy(name="trims", token_threshold=300, keep=2, steps=["clear_tool_results"]))
    for number in range(5):
        call = {"role": "assistant", **calling(tool_call(f"t{number}")).message}
        result = {"role": "tool", "tool_call_id": f"t{number}", "content": f"parcel{number} " + "row " * 200}
        acme.append("trimmed", [user("Look."), call, result, assistant("Done.")], policy="trims")
    for id in ("capped", "withdrawn", "trimmed"):
        acme.wait(id)

    def standings(id, find):
        return {finding["standing"] for finding in ask("why", id, find=find)["findings"]}

    capped = [fact for fact in ask("facts", "capped")["facts"] if "cap" in (fact["reason"] or "")]
    assert "over_cap" in standings("capped", capped[0]["text"])
    assert standings("withdrawn", "diabetic") == {"withdrawn"}
    assert ask("why", "trimmed", find="parcel0")["findings"][0]["standing"] == "trimmed"


def test_with_no_worker_the_past_is_bounded_and_says_what_it_left_out(acme, ask):
    acme.set_policy(Policy(name="short", max_read_turns=40))
    acme.append("c", {"role": "system", "content": "Be kind."}, policy="short")
    acme.append("c", [*chat(150), user("My locker is 9914."), *chat(100)])
    past = ask("context", at_seq=240)
    assert texts(past)[0] == "Be kind." and len(texts(past)) <= 41
    assert past["report"]["left_out"][0][0] == 2 and past["report"]["seqs"][-1] == 240
    (found,) = ask("why", find="9914")["findings"]
    assert found["standing"] == "left_out" and "worker" in found["advice"]


def test_a_key_sees_only_its_tenant_and_bad_input_is_named(acme, tf, server):
    acme.append("..", user("Hello."))
    tf.append("theirs", user("Hello."))
    own, other, nobody = server.http("acme"), server.http("globex", operator=True), server.http(key="")
    for route, more in (("context", {}), ("facts", {"at_seq": 1}), ("why", {"find": "hello"})):
        path = f"/v1/inspector/{route}"
        statuses = [http.post(path, json={"id": "..", **more}).status_code for http in (own, other, nobody)]
        assert statuses == [200, 404, 401]
        assert other.post(path, json={"id": "\x1facme\x1f..", **more}).status_code == 404
    for http, turns in ((own, 1), (other, 0)):
        assert len(http.get("/v1/inspector/timeline", params={"id": ".."}).json()["turns"]) == turns
    assert other.get("/v1/inspector/conversation", params={"id": "theirs"}).status_code == 404
    assert [http.get("/v1/inspector/pool").status_code for http in (own, other, nobody)] == [403, 200, 401]

    for body, cause in (
        ({"at_seq": 2}, "ends at turn 1"),
        ({"at_seq": 0}, "at_seq"),
        ({"max_tokens": 1}, "the budget is 1"),
        ({"max_tokens": 2**40}, "max_tokens"),
        ({"find": "the"}, "only very common words"),
        ({"id": ""}, "conversation id"),
    ):
        response = own.post("/v1/inspector/why", json={"id": "..", "find": "hello", **body})
        assert response.status_code in (404, 422) and cause in response.json()["error"]["message"]

    page = nobody.get("/", follow_redirects=True)
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert [nobody.get(f"/inspector/{name}").status_code for name in ("app.js", "..%2Fpage.py")] == [200, 404]
    paths = nobody.get("/openapi.json").json()["paths"]
    for path in (path for path in paths if "inspector" in path):
        (operation,) = paths[path].values()
        assert "$ref" in operation["responses"]["200"]["content"]["application/json"]["schema"]
