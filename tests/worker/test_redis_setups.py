"""Redis as it is deployed: with failovers, TLS, Sentinel and ACLs."""

from contextlib import closing, suppress

import pytest

from tests.support import eventually
from tests.support.servers import Redis, Sentinel, certificate
from turnfold import Turnfold
from turnfold.settings import Settings
from turnfold.stack import Flower, free_port
from turnfold.storage.broker import Broker, BrokerUnavailable
from turnfold.storage.redis_errors import NO_MONITORING

SLOW_SWEEP = {"TURNFOLD_SWEEP_SECONDS": 600}


def refusal(url):
    with closing(Broker(Settings(redis_url=url))) as broker:
        try:
            broker.check()
        except BrokerUnavailable as error:
            return str(error)


def complaints(worker):
    return " ".join(event["error"] for event in worker.events("redis_unavailable"))


def test_a_worker_goes_on_after_its_redis_was_a_replica(tf, chat, own_redis, start_worker, tmp_path):
    worker = start_worker()
    with Redis(tmp_path / "other") as other:
        own_redis.ask("REPLICAOF", "127.0.0.1", other.port)
        tf.append("chat", chat("tea"))
        eventually(lambda: "read-only replica" in complaints(worker) and worker.events("sweep_failing"))
        own_redis.ask("REPLICAOF", "NO", "ONE")
    tf.wait("chat")
    assert worker.running


@pytest.fixture
def tls(tmp_path):
    """A URL without parameters, and the certificate to trust."""
    trusted, lines = certificate(tmp_path)
    with Redis(tmp_path / "tls", f"tls-port {(port := free_port())}", *lines) as server:
        yield f"rediss://:{server.password}@127.0.0.1:{port}/0", trusted


def test_the_publisher_verifies_the_certificate_and_the_host_unless_told_not_to(tls):
    url, trusted = tls
    for query in ("", "?ssl_cert_reqs=required", "?ssl_cert_reqs=CERT_REQUIRED"):
        assert "not trusted" in refusal(url + query)
        assert refusal(f"{url}{query or '?'}&ssl_ca_certs={trusted}") is None
    elsewhere = f"{url.replace('127.0.0.1', 'localhost')}?ssl_ca_certs={trusted}"
    assert "another host" in refusal(elsewhere)
    assert refusal(f"{elsewhere}&ssl_check_hostname=false") is None
    assert refusal(f"{url}?ssl_cert_reqs=none") is refusal(f"{url}?ssl_cert_reqs=CERT_NONE") is None


def test_the_consumer_verifies_too_and_takes_both_spellings(tls, database_url, chat, start_worker):
    url, trusted = tls
    doubting = start_worker(wait=False, TURNFOLD_REDIS_URL=url)
    eventually(lambda: "not trusted" in complaints(doubting))
    assert not doubting.events("worker_ready")
    doubting.kill()
    for query in (f"ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={trusted}", "ssl_cert_reqs=none"):
        worker = start_worker(TURNFOLD_REDIS_URL=f"{url}?{query}", **SLOW_SWEEP)
        with Turnfold(database_url, f"{url}?{query}") as tf:
            tf.append(query[:20], chat("tea"))
            tf.wait(query[:20])
        worker.kill()


def test_clients_workers_and_flower_follow_sentinel_when_the_primary_vanishes(
    database_url, chat, backlog, count, own_redis, start_worker, tmp_path
):
    with (
        own_redis.replica(tmp_path / "replica") as replica,
        Sentinel(tmp_path / "sentinel", own_redis) as sentinel,
        Sentinel(tmp_path / "lost", own_redis) as lost,
    ):
        sentinel.await_replica()
        lost.kill()
        url = f"sentinel://127.0.0.1:{lost.port};{sentinel.url}"
        flower = Flower(tmp_path / "flower", database_url, url).start(wait=False)
        worker = start_worker(TURNFOLD_REDIS_URL=url, TURNFOLD_CONNECT_SECONDS=1)
        with flower, Turnfold(database_url, url) as tf, closing(Broker(tf.settings)) as publisher:
            tf.append("before", chat("tea"))
            tf.wait("before")
            eventually(lambda: publisher.publish(["seen"]) or "seen" in str(flower.get("/api/tasks")))

            own_redis.freeze()  # unlike a kill, this closes no socket
            sentinel.await_promotion(replica)
            with suppress(BrokerUnavailable):  # one may be lost with the old connection
                publisher.publish(["lost"])
            publisher.publish(["sent"])
            backlog("swept", 1)
            eventually(lambda: count("summary IS NOT NULL") == 2)
    assert worker.running
    assert own_redis.password not in worker.log and sentinel.password not in worker.log


@pytest.mark.parametrize(
    ("rights", "monitored"), [("~*", False), ("&*", False), ("~*celery* &*", True)], ids=str
)
def test_a_user_with_few_rights_folds_and_is_told_what_flower_needs(
    rights, monitored, tf, chat, own_redis, start_worker
):
    least = "on >p@ss/word resetchannels +@all -@dangerous ~turnfold* ~_kombu.*"
    own_redis.ask("ACL SETUSER", "app", *f"{least} {rights}".split())
    url = f"redis://app:p%40ss%2Fword@127.0.0.1:{own_redis.port}"
    worker = start_worker(TURNFOLD_REDIS_URL=url)
    tf.append("chat", chat("tea"))
    tf.wait("chat")
    assert refusal(url) == (None if monitored else NO_MONITORING)
    eventually(lambda: complaints(worker) == ("" if monitored else f"Redis {NO_MONITORING}"))
    assert bool(own_redis.ask("ACL LOG")) != monitored
