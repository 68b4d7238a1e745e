import asyncio

import pytest

from turnfold import AsyncTurnfold, InvalidMessage, InvalidSettings, Limits


def test_only_the_operator_sets_a_tenants_limits(cli, tf, database_url):
    assert "No tenant" in cli("tenant", "list")
    cli("tenant", "set", "acme", "--slots", 4, "--endpoint", "acme")
    assert "1,200" in cli("tenant", "set", "acme", "--calls-per-minute", 1200, "--slots", "none")
    acme = tf.tenant("acme")
    assert (acme.limits(), tf.limits()) == (Limits(calls_per_minute=1200, endpoint="acme"), Limits())

    assert "slots is '-1'" in cli("tenant", "set", "acme", "--slots=-1", code=1)
    assert "Give a limit" in cli("tenant", "set", "acme", code=2)
    with pytest.raises(InvalidMessage, match="confined"):
        acme.set_limits("acme", Limits())
    with pytest.raises(InvalidMessage, match="pass a Limits"):
        tf.set_limits("acme", {"slots": 1})
    with pytest.raises(InvalidSettings, match="slots is True"):
        Limits(slots=True)
    assert [each["calls_per_minute"] for each in cli("tenant", "list", "--json")] == [1200]

    async def lift():
        async with AsyncTurnfold(database_url) as client:
            await client.set_limits("acme", Limits())
            return await client.tenant("acme").limits(), await client.usage()

    assert asyncio.run(lift()) == (Limits(), [])
    assert cli("tenant", "list", "--json") == []


def test_usage_is_summed_by_day_tenant_and_model_and_outlives_its_tenant(cli, tf, sql):
    assert cli("usage") == "No model calls.\n"
    sql("""
        INSERT INTO turnfold.usage VALUES ('acme', '2026-03-01', 'default', 'm', 0, 1, 1000, 10),
            ('acme', '2026-03-01', 'default', 'm', 1, 2, 2000, 20),
            ('acme', '2026-03-01', 'own', 'm', 0, 1, 1, 1),
            ('globex', '2026-03-02', 'default', 'm', 0, 5, 500, 50)
    """)
    tf.set_limits("acme", Limits(slots=1))
    tf.tenant("acme").delete_tenant()
    assert cli("tenant", "list", "--json") == []
    assert [(each.calls, each.prompt_tokens) for each in tf.tenant("acme").usage()] == [(4, 3001)]
    assert cli("usage").splitlines()[-1].split() == ["total", "9", "3,501", "81"]
    assert [each["calls"] for each in cli("usage", "--tenant", "acme", "--json")] == [3, 1]
    assert [each["day"] for each in cli("usage", "--since", "2026-03-02", "--json")] == ["2026-03-02"]
