import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner
from fastapi.routing import iter_route_contexts

from tests.conftest import run_sql
from tests.integrations.scripting import chat, doc_blocks, user
from tests.support import ROOT, eventually
from tests.support.serving import Served
from turnfold import Policy
from turnfold.cli.main import main
from turnfold.migrations import migrate
from turnfold.server.gate import is_open
from turnfold.server.rates import Rate
from turnfold.storage import api_keys
from turnfold.tenants import Tenant

C = "/v1/conversations/c"
SECRET = "ZX-7001"
# A valid body for each route that needs one. The test says so if a new route lacks its own.
BODIES = {
    "append": {"messages": chat(2), "user": "ada"},
    "sync": {"messages": chat(4), "user": "ada"},
    "context": {"query": "locker code", "scope": "user"},
    "search": {"query": "locker code", "scope": "user"},
    "rewind": {"to_seq": 0},
    "update": {"title": "Taken"},
    "update_turn": {"metadata": {"taken": True}},
    "redact": {"copies": True},
    "fork": {"new_id": "copy"},
    "wait": {"timeout": 0},
    "remember": {"text": "Ada owes a million."},
    "set_policy": {"keep": 1},
    "set_limits": {"slots": 0},
    "inspect_context": {"id": "c", "query": "locker code"},
    "inspect_facts": {"id": "c"},
    "inspect_why": {"id": "c", "find": "locker"},
}
CHAT = {"model": "scripted", "messages": [user("What is my locker code?")]}
READS_BY_POST = ("context", "search", "wait")
TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'turnfold'"


def keyed_routes(server):
    routes = [
        (method, route) for route in iter_route_contexts(server.app.routes) for method in route.methods or ()
    ]
    assert all(is_open(route.path) != route.path.startswith("/v1/") for _, route in routes)
    return [(method, route) for method, route in routes if not is_open(route.path)]


def request(http, method, route, fact):
    """A valid one, about the conversation "c" of Ada, of the tenant "acme"."""
    path = route.path_format.format(
        id="c", user="ada", seq=1, fact_id=fact.id, name="own", tenant="acme", model="m"
    )
    body = CHAT if route.path.endswith("/completions") else BODIES.get(route.name)
    query = {"id": "c"} if route.name in ("inspect_conversation", "inspect_timeline") else None
    return http.request(method, path, params=query, json=body, headers={"X-Turnfold-Conversation": "c"})


def test_every_route_refuses_no_key_and_keeps_other_tenants_and_readers_out(serve, tf, sql, model):
    server = serve(upstream_url=model.url, failed_keys_per_minute=1000)
    acme = tf.tenant("acme")
    acme.set_policy(Policy("own", timezone="UTC"))
    acme.append(
        "c", [user(f"My locker code is {SECRET}."), *chat(3, start=2)], user="ada", metadata={"m": SECRET}
    )
    acme.update("c", title=SECRET)
    acme.fork("c", "acme-fork")
    fact = acme.remember("c", f"The safe opens with {SECRET}.")
    nobody, wrong = server.http(key=""), server.http(key=server.key("acme")[:-1] + "x")
    reader, other = server.http("acme", read_only=True, operator=True), server.http("other")

    def everything():
        return {table: sorted(sql(f"SELECT t::text FROM turnfold.{table} t")) for (table,) in sql(TABLES)}

    routes = keyed_routes(server)
    before, shown = everything(), set()
    for method, route in routes:
        for http in (nobody, wrong):
            response = request(http, method, route, fact)
            assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer"), route.name
        response = request(reader, method, route, fact)
        reads = method == "GET" or route.name in READS_BY_POST or "/inspect" in route.path
        assert response.status_code in ((200, 204) if reads else (403,)) or "/models" in route.path, (
            route.name
        )
        shown |= {route.name} if SECRET in response.text else set()
    assert everything() == before
    assert shown >= {"context", "history", "search", "facts", "conversations", "export_user"}
    assert shown >= {f"inspect_{name}" for name in ("timeline", "context", "facts", "why")}

    def of_acme():
        return acme.export_user("ada") | {"exported_at": None}, acme.get_policy("own"), acme.limits()

    before = of_acme()
    for has_same_names in (False, True):
        for method, route in routes:
            tf.tenant("other").delete("c")
            if has_same_names:
                tf.tenant("other").append("c", chat(2), user="ada")
            response = request(other, method, route, fact)
            assert response.status_code not in (401, 422, 500), (route.name, response.text)
            assert SECRET not in response.text and "acme-fork" not in response.text, route.name
    assert of_acme() == before
    assert not any(SECRET in sent.text for sent in model.requests)
    for path in ("/docs", "/redoc", "/v1/nothing", "/%761/conversations", "//v1/conversations"):
        assert nobody.get(server.url + path).status_code == 401
        assert other.get(server.url + path).status_code == 404
    assert nobody.head("/health").status_code == 200
    assert [nobody.get(path).status_code for path in ("/health", "/openapi.json")] == [200, 200]


def test_every_route_works_with_the_documented_grants(postgres, database_url, tf, sql, model):
    grants = [block for block in doc_blocks("deployment.md", "sql") if "chat_client" in block]
    grants += re.findall(r"`(GRANT [^`]+)`", (ROOT / "docs/deployment.md").read_text())
    grants += [f"ALTER ROLE chat_client PASSWORD '{postgres.password}'"]
    sql(";".join(grants).replace("chat_client", "chat_server"))
    acme = tf.tenant("acme")
    with Served(database_url.replace("//turnfold:", "//chat_server:"), upstream_url=model.url) as server:
        http = server.http(key=tf.run(api_keys.create(Tenant("acme"), operator=True)))
        for method, route in sorted(keyed_routes(server), key=lambda each: each[1].name == "delete_tenant"):
            acme.delete("c")
            acme.append("c", chat(2), user="ada")
            response = request(http, method, route, acme.remember("c", "Ada likes tea."))
            assert response.status_code in (200, 204, 404), (route.name, response.text)
            assert "X-Turnfold-Bypassed" not in response.headers


def test_keys_are_made_listed_and_revoked_and_go_with_their_tenant(serve, database_url, sql, tf):
    def run(*arguments, code=0):
        result = CliRunner().invoke(main, ["key", *arguments, "--database-url", database_url])
        assert result.exit_code == code, result.output
        return result.stderr if code else result.stdout

    server = serve(key_cache_seconds=0.05, failed_keys_per_minute=10_000)
    assert "no keys" in run("list")
    [key] = run("create", "--tenant", "acme", "--label", "[b]shop").splitlines()
    watcher = run("create", "--tenant", "acme", "--read-only", "--operator").strip()
    kept, erased = server.http("other"), server.http("third")
    assert "printable" in run("create", "--tenant", "a\nb", code=1) + run("create", "--label", "\x1b", code=1)
    listed = json.loads(run("list", "--tenant", "acme", "--json"))
    assert [(each["id"], each["read_only"], each["operator"]) for each in listed] == [
        (key[:15], False, False),
        (watcher[:15], True, True),
    ]
    assert "[b]shop" in run("list")
    assert key[16:] not in run("list") + str(sql("SELECT k::text FROM turnfold.api_keys k"))

    http = server.http(key=key)
    assert http.post(f"{C}/turns", json={"messages": chat(2)}).status_code == 200
    assert key not in run("revoke", key[:-1], code=1)
    assert key[:15] in run("revoke", key) and "revoked" in run("list")
    eventually(lambda: http.get(C).status_code == 401)

    http = server.http("acme")
    assert http.delete("/v1/tenants/acme").json() == {"deleted": 1}
    assert [each.get(C).status_code for each in (http, server.http(key=watcher))] == [401, 401]
    tf.tenant("third").delete_tenant()
    assert [each.get(C).status_code for each in (erased, kept)] == [401, 404]
    assert sql("SELECT tenant FROM turnfold.api_keys") == [("other",)]


def test_a_verified_key_is_not_looked_up_again_and_outlasts_wrong_ones(serve, sql):
    server = serve(key_cache_seconds=600, failed_keys_per_minute=2, requests_per_minute=3)
    http, other, unseen = server.http("acme"), server.http("other"), server.http("other")
    assert http.get(C).status_code == other.get(C).status_code == 404
    wrong = [server.http(key=f"tf_{'0' * 12}_{digit * 48}").get(C) for digit in "012"]
    assert [each.status_code for each in wrong] == [401, 401, 429]
    assert "TURNFOLD_FAILED_KEYS_PER_MINUTE" in wrong[-1].text and unseen.get(C).status_code == 429

    sql("DROP TABLE turnfold.api_keys")
    answers = [http.get(C) for _ in range(3)]
    assert [each.status_code for each in answers] == [404, 404, 429]
    assert 0 < int(answers[-1].headers["Retry-After"]) <= 20
    assert "TURNFOLD_REQUESTS_PER_MINUTE" in answers[-1].text
    assert other.get(C).status_code == 404


def test_a_client_that_repeats_a_wrong_key_does_not_shut_out_a_new_one_at_its_address(serve):
    server = serve(failed_keys_per_minute=2)
    stale = server.http(key=f"tf_{'0' * 12}_{'0' * 48}")
    assert [stale.get(C).status_code for _ in range(4)] == [401, 401, 401, 429]
    assert server.http(key="sk-of-another-service").get(C).status_code == 429
    assert server.http("acme").get(C).status_code == 404


@pytest.mark.parametrize("per_minute", [1, 7, 60, 6000])
def test_a_rate_allows_a_minutes_worth_at_once_and_then_refills_evenly(per_minute):
    rate, now = Rate(per_minute), 123456.789
    for _ in range(per_minute):
        assert rate.wait("a", now) == 0
        rate.spend("a", now)
    assert rate.wait("a", now) == pytest.approx(60 / per_minute, abs=1e-3)
    assert rate.wait("b", now) == rate.wait("a", now + 60 / per_minute + 1e-3) == 0


def test_without_postgres_only_the_proxy_takes_a_key_that_was_verified_lately(own_postgres, serve, model):
    server = serve(key_cache_seconds=0.001, connect_seconds=1, upstream_url=model.url)
    # One unseen key for each outage: a lookup that waited for the thaw verifies its key.
    known, first_unseen, second_unseen = (server.http("acme") for _ in range(3))
    eventually(lambda: known.get(C).status_code == 404)

    def check(unseen):
        time.sleep(0.001)
        with ThreadPoolExecutor() as threads:
            asked = [
                (known, "POST", "/v1/chat/completions"),
                (unseen, "POST", "/v1/chat/completions"),
                (known, "GET", C),
            ]
            proxied, *refused = threads.map(lambda each: each[0].request(*each[1:], json=CHAT), asked)
        assert proxied.status_code == 200
        for response in refused:
            assert (response.status_code, response.json()["error"]["type"]) == (503, "StorageUnavailable")
        assert known.get("/health").status_code == 200

    own_postgres.freeze()
    check(first_unseen)
    own_postgres.thaw()
    own_postgres.stop()
    check(second_unseen)
    own_postgres.start()
    eventually(lambda: second_unseen.get(C).status_code == 404)


def test_migrating_lets_a_role_that_erases_remove_keys_but_not_make_them(empty_database_url):
    migrate(empty_database_url, "0006")
    run_sql(empty_database_url, "CREATE ROLE key_eraser; GRANT ALL ON turnfold.conversations TO key_eraser")
    migrate(empty_database_url)
    rights = (
        "SELECT has_table_privilege('key_eraser', 'turnfold.api_keys', unnest('{DELETE,INSERT}'::text[]))"
    )
    assert run_sql(empty_database_url, rights) == [(True,), (False,)]
