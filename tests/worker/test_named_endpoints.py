import pytest
from click.testing import CliRunner

from tests.support import eventually
from tests.support.model import Reply, ScriptedModel
from turnfold import InvalidPolicy, InvalidSettings, Limits, Policy
from turnfold.cli.main import main
from turnfold.settings import Settings
from turnfold.summarizers.declared import declared_endpoints
from turnfold.tenants import Tenant


@pytest.fixture
def second():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def declared(second):
    own = {"URL": second.url, "KEY": "sk-acme", "MODEL": "acme-1", "TENANTS": "acme"}
    shared = {"URL": second.url, "MODEL": "open-1", "TENANTS": "*", "CALLS_PER_MINUTE": "1"}
    return {f"TURNFOLD_ENDPOINT_ACME_{field}": value for field, value in own.items()} | {
        f"TURNFOLD_ENDPOINT_OPEN_WEIGHTS_{field}": value for field, value in shared.items()
    }


def test_text_and_keys_go_only_to_the_endpoint_that_a_tenant_may_use(
    tf, chat, count, model, second, declared, start_worker, sql
):
    acme, globex = tf.tenant("acme"), tf.tenant("globex")
    tf.set_limits("acme", Limits(endpoint="acme"))
    ambient = {"OPENAI_ORG_ID": "org-ours", "OPENAI_CUSTOM_HEADERS": "X-Gateway: ours\nAuthorization: ours"}
    start_worker(**declared, **ambient)
    refused = [(globex, "acme"), (globex, "missing"), (acme, "default")]
    for client, name in [*refused, (globex, "open_weights")]:
        client.set_policy(Policy(f"via-{name}", endpoint=name))
        client.append(name, chat(f"via-{name}"), policy=f"via-{name}")
    for client in (acme, globex):
        client.append("plain", chat("plain"))
        client.wait("plain")
    globex.wait("open_weights")
    globex.append("again", chat("again"), policy="via-open_weights")
    eventually(lambda: count("error_kind = 'endpoint'") == 3 and count("error_kind = 'quota'") == 1)

    for client, name in refused:
        with pytest.raises(TimeoutError, match=f"no endpoint named '{name}' that this tenant may use"):
            client.wait(name, timeout=0)
    with pytest.raises(TimeoutError, match="TURNFOLD_ENDPOINT_OPEN_WEIGHTS_CALLS_PER_MINUTE"):
        globex.wait("again", timeout=0)
    assert count("summary IS NOT NULL") == 3
    assert ["plain" in request.text for request in model.requests] == [True]
    sent = {request.body["model"]: request.headers for request in second.requests}
    assert {name: headers["authorization"] for name, headers in sent.items()} == {
        "acme-1": "Bearer sk-acme",
        "open-1": "Bearer none",
    }
    assert "ours" not in str(sent)
    assert [(each.model, each.calls) for each in globex.usage()] == [("open-1", 1), ("scripted", 1)]
    assert "sk-acme" not in str(sql("SELECT w::text FROM turnfold.workers w"))


@pytest.mark.parametrize(
    "refusal",
    [Reply.error(401, "Incorrect API key.", code="invalid_api_key"), Reply.error(429)],
    ids=["key", "429"],
)
def test_a_failing_endpoint_pauses_only_its_users(
    refusal, tf, chat, model, second, declared, start_worker, sql, database_url, redis_url
):
    tf.set_limits("acme", Limits(endpoint="acme"))
    second.script = lambda request: refusal if request.body["model"] == "acme-1" else "OK"
    worker = start_worker(**declared)
    tf.tenant("acme").append("chat", chat("tea"))
    eventually(lambda: sql("SELECT name FROM turnfold.endpoints WHERE pauses > 0") == [("acme",)])
    tf.append("chat", chat("coffee"))
    tf.wait("chat")
    assert sql("SELECT failures, paused_until FROM turnfold.pool") == [(0, None)]

    if refusal.status == 401:
        tf.set_limits("globex", Limits(endpoint="gone"))
        env = {"TURNFOLD_DATABASE_URL": database_url, "TURNFOLD_REDIS_URL": redis_url, "COLUMNS": "300"}
        status, doctor = (
            CliRunner().invoke(main, [command], env=env | model.env | declared).output
            for command in ("status", "doctor")
        )
        assert "failing (setup)" in status and "0 of 1" in status
        assert "Check TURNFOLD_ENDPOINT_ACME_KEY" in status
        assert "fail  endpoint  acme: " in doctor and "ok    endpoint  open_weights: " in doctor
        assert "tenant 'globex' names gone, which is unknown to 1 of 1 workers" in doctor
        assert "sk-acme" not in status + doctor + worker.log

    second.script = None
    tf.tenant("acme").wait("chat")
    assert [each["endpoint"] for each in worker.events("provider_recovered")] == ["acme"]
    assert not any("about tea" in request.text for request in model.requests)


def test_a_worker_of_the_release_gets_no_fold_that_it_would_get_wrong(tf, chat, sql):
    tf.set_limits("acme", Limits(endpoint="acme"))
    tf.set_policy(Policy("routed", endpoint="other"))
    taken = []
    for tenant, policy in (("acme", None), ("default", "routed"), ("corrected", None), ("globex", None)):
        tf.tenant(tenant).append("c", chat("tea"), policy=policy)
        if tenant == "corrected":
            tf.tenant(tenant).remember("c", "I take no sugar.")
        query = "SELECT turnfold.take_lease(%s, 'old', 30, NULL) IS NOT NULL"
        taken += sql(query, [Tenant(tenant).key("c")])[0]
    assert taken == [False, False, False, True]


def test_an_endpoint_with_no_list_of_tenants_is_for_those_that_were_given_it():
    settings = Settings(model_window=4000, calls_per_minute=5, call_seconds=7, openai_api_key="sk-ours")
    _, own = declared_endpoints(settings, {"TURNFOLD_ENDPOINT_X_MODEL": "local"})
    assert [own.admits(*each) for each in [("a", "x"), ("a", None), ("default", None)]] == [True, False, True]
    assert own.settings == Settings(model="local", call_seconds=7)


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"X_KEY": "sk-secret"}, "TURNFOLD_ENDPOINT_X_MODEL is not set"),
        ({"X_MODEL": "m"}, "TURNFOLD_ENDPOINT_X_URL is not set"),
        ({"X_MODEL": "m", "X_URL": "sk-secret"}, "TURNFOLD_ENDPOINT_X_URL is not a URL"),
        ({"X_MODEL": "m", "X_KEY": "k", "X_WINDOW": "8k"}, "TURNFOLD_ENDPOINT_X_WINDOW is '8k'"),
        ({"X_TENANT": "acme"}, "TURNFOLD_ENDPOINT_X_TENANT is not a setting"),
        ({"DEFAULT_MODEL": "m"}, "reserved name"),
    ],
)
def test_a_bad_declaration_names_its_variable(variables, advice):
    with pytest.raises(InvalidSettings, match=advice) as raised:
        declared_endpoints(
            Settings(), {f"TURNFOLD_ENDPOINT_{name}": each for name, each in variables.items()}
        )
    assert "sk-secret" not in str(raised.value)


def test_a_policy_holds_a_name_and_never_an_address():
    with pytest.raises(InvalidPolicy, match="workers' environment") as raised:
        Policy(endpoint="http://user:hunter2@127.0.0.1/v1")
    assert "hunter2" not in str(raised.value)
