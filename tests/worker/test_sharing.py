"""Tenants share the slots and the quota."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import eventually
from tests.support.model import Gate, Reply
from turnfold import Limits, Policy, Turnfold
from turnfold.storage import coordination, endpoints, lanes, user_memory
from turnfold.storage.database import Database
from turnfold.storage.lanes import Lane
from turnfold.tenants import Tenant
from turnfold.worker.sharing import share_out


@pytest.fixture
def database(tf):
    database = Database(tf.settings)
    yield database
    database.close()


@pytest.fixture
def imported(sql, chat):
    """imported(tenant, conversations) leaves that many due, with no message."""

    def append(tenant, conversations):
        query = "SELECT count(turnfold.append(n::text, %s::json, tenant => %s)) FROM generate_series(1, %s) n"
        sql(query, (json.dumps(chat(tenant)), tenant, conversations))

    return append


@pytest.mark.parametrize("announced", [True, False])
def test_a_lone_tenant_gets_every_slot_and_a_newcomer_the_next_free_one(
    announced, tf, chat, imported, model, start_worker
):
    gates = [Gate() for _ in range(5)]
    model.queue(*(Reply(gate=gate) for gate in gates))
    if announced:
        for n in range(30):
            tf.tenant("whale").append(str(n), chat("whale"))
    else:
        imported("whale", 30)
    worker = start_worker(TURNFOLD_SWEEP_SECONDS=600)
    for gate in gates[:4]:
        gate.wait()

    imported("minnow", 1)
    gates[0].release()
    gates[4].wait()
    assert ["minnow" in request.text for request in model.requests] == [False] * 4 + [True]
    gates[4].release()
    [logged] = eventually(lambda: [each for each in worker.events("fold") if each["tenant"] == "minnow"])
    assert (logged["conversation"], logged["outcome"]) == ("1", "folded")


def test_a_slot_goes_to_the_tenant_with_fewest_folds_and_then_round(tf, database, imported, chat):
    for tenant in ("a", "b", "default", "limited", "stopped"):
        imported(tenant, 4)
    for policy in ("one", "two"):  # more policies earn no more slots
        tf.set_policy(Policy(policy))
        tf.tenant("b").append(policy, chat("b"), policy=policy)
    tf.set_limits("limited", Limits(slots=1))
    tf.set_limits("stopped", Limits(slots=0))

    taken = [""]
    for n in range(10):
        named = Tenant("a").key(str(taken.count("a") + 1))
        taken.append(database.run(lanes.claim_next(named, taken[-1], {}, f"worker-{n}", 60)).tenant)
    assert taken[1:] == ["a", "b", "default", "limited", "a", "b", "default", "a", "b", "default"]
    with pytest.raises(TimeoutError, match="0 slots"):
        tf.tenant("stopped").wait("1", timeout=0)


def test_a_tenant_that_waits_for_the_quota_has_its_share_kept(database, sql):
    def calls_given(tenant):
        def take():
            return endpoints.take_call(tenant, "default", 6, begun=False, probe_seconds=1, attempts=0)

        return sum(database.run(take()) is None for _ in range(8))

    assert (calls_given("whale"), calls_given("minnow")) == (6, 0)
    database.run(endpoints.note_wait("minnow", "default", 60))
    sql("UPDATE turnfold.call_counts SET second = second - 1000")
    assert calls_given("whale") == 3

    sql("UPDATE turnfold.quota_waits SET until = now()")
    assert calls_given("whale") == 3  # what the other did not come back for
    sql("UPDATE turnfold.call_counts SET second = second - 1000")
    database.run(endpoints.forget_old_calls())
    assert sql("SELECT FROM turnfold.call_counts UNION ALL SELECT FROM turnfold.quota_waits") == []


def test_a_tenants_own_limits_hold_across_workers_and_stop_no_other(
    tf, database_url, chat, imported, count, model, start_worker, sql
):
    tf.set_limits("narrow", Limits(slots=2))
    tf.set_limits("metered", Limits(calls_per_minute=2))
    tf.set_limits("capped", Limits(slots=1, tokens_per_day=10))
    gate = Gate()
    model.script = lambda request: Reply(gate=gate if "narrow" in request.text else None)
    for tenant in ("narrow", "metered", "capped"):
        imported(tenant, 4)
    start_worker()
    start_worker()
    gate.wait(2)
    eventually(lambda: count("error_kind = 'quota'") == 5 and count("summary IS NOT NULL") == 3)
    tf.append("free", chat("tea"))
    tf.wait("free")
    assert gate.count == 2
    assert sql(
        "SELECT turnfold.tenant_of(id), substring(error, 'tenant''s (\\w+)'), count(*) "
        "FROM turnfold.conversations WHERE error_kind = 'quota' GROUP BY 1, 2 ORDER BY 1"
    ) == [("capped", "tokens_per_day", 3), ("metered", "calls_per_minute", 2)]

    gate.release()
    with Turnfold(database_url) as operator:
        operator.set_limits("metered", Limits())
    sql("UPDATE turnfold.usage SET day = day - 1")
    eventually(lambda: count("summary IS NOT NULL") == 1 + 4 + 4 + 2)


def test_indexing_for_a_user_takes_turns_and_starts_no_fold(tf, database, chat, count, model, start_worker):
    tf.set_policy(Policy("lowered", threshold=100))
    whale = tf.tenant("whale")
    for n in range(6):
        whale.append(str(n), chat("whale"), user="ada", policy="lowered")
    tf.set_policy(Policy("lowered"))
    database.run(user_memory.mark_due())
    tf.tenant("minnow").append("c", chat("minnow"))
    taken = database.run(lanes.claim_next(Tenant("whale").key("0"), "whale", {}, "gone", 0))
    assert (count("due_at IS NOT NULL"), taken.tenant) == (7, "minnow")

    whale.append("0", chat("more", 2))
    whale.compact("1")
    start_worker()
    eventually(lambda: count("due_at IS NOT NULL OR memory_at <= now()") == 0)
    assert [bool(whale.context(str(n)).summarized_through) for n in range(6)] == [True] * 2 + [False] * 4
    assert len(model.requests) == 3


def test_a_tenants_folds_and_its_indexing_never_queue_behind_each_other(tf, database, chat, sql):
    tf.set_limits("default", Limits(calls_per_minute=1))
    sql("""SELECT count(turnfold.append(n::text, '{"role": "user", "content": "Hi."}', user_id => 'ada'))
        FROM generate_series(1, 50) n""")
    database.run(user_memory.mark_due())
    tf.wait("1", timeout=0)  # no fold is due
    assert tf.context("1").report.lag == 0

    def ready():
        return {lane.policy: lane for lane in database.run(lanes.survey(("", ""), 9, 9, {}))}

    tf.append("1", chat("tea"))
    tf.compact("2")
    assert {id for _, id in database.run(lanes.sweep({ready()["default"]: 9}, [], 0))} == {"1", "2"}
    # Each draw is even, and the queue holds nothing but indexing.
    taken = [database.run(lanes.claim_next(str(n), "", {}, "worker", 60)) for n in range(3, 45)]
    assert {each.conversation_id for each in taken if not each.only_indexing} == {"1", "2"}

    tf.compact("50")
    database.run(endpoints.take_call("default", "default", None, begun=False, probe_seconds=1, attempts=0))
    assert {name: lane.calls for name, lane in ready().items()} == {"": None, "default": 0}
    assert [lane.policy for lane in share_out(list(ready().values()), 8, [])] == [""]


def test_waiting_for_the_index_does_not_keep_the_sweep_from_it(tf, database):
    database.run(coordination.heartbeat("worker", "local", 1, None, 60, [], None, {}))
    tf.append("c", {"role": "user", "content": "Hi."}, user="ada")
    for _ in range(2):
        assert database.run(user_memory.hurry("c")) == (True, True)
        [lane] = database.run(lanes.survey(("", ""), 9, 9, {}))
        assert database.run(lanes.sweep({lane: 1}, [], -2)) == [(lane, "c")]


limits = st.none() | st.integers(0, 6)


@given(
    st.dictionaries(st.sampled_from("abcd"), st.tuples(limits, limits, st.integers(1, 3))),
    limits,
    st.integers(0, 20),
    st.lists(st.sampled_from("abcd"), max_size=4),
)
def test_the_sweeps_places_go_round_within_every_limit(tenants, shared, room, queued):
    ready = [
        Lane(tenant, str(policy), "default", 0, slots, calls, shared)
        for tenant, (slots, calls, policies) in tenants.items()
        for policy in range(policies)
    ]
    given = Counter()
    for lane, places in share_out(ready, room, queued).items():
        given[lane.tenant] += places
    most = {
        tenant: max(min(99 if n is None else n for n in each[:2]) - queued.count(tenant), 0)
        for tenant, each in tenants.items()
    }
    left = 99 if shared is None else max(shared - sum(tenant in tenants for tenant in queued), 0)
    assert given.total() == min(room, left, sum(most.values()))
    for tenant in tenants:
        assert (
            given[tenant] == most[tenant]
            or max(given.values(), default=0) - 1 <= given[tenant] < most[tenant]
        )
