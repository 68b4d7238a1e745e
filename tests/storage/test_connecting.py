"""TLS, roles, and errors that name their real cause."""

import asyncio
import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import psycopg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import ROOT
from tests.support.chats import chat, user
from turnfold import AsyncTurnfold, Limits, Policy, StorageUnavailable, Turnfold
from turnfold.stack.accounts import hand_over, write_private


def refusal(url, **settings):
    with Turnfold(url, **settings) as tf, pytest.raises(StorageUnavailable) as raised:
        tf.context("c")
    return str(raised.value)


def self_signed(path):
    """Writes a certificate for 127.0.0.1, and its key beside it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={path.stem}")
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem = serialization.Encoding.PEM
    path.write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(pem))
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_private(path.with_suffix(".key"), secret.decode())
    hand_over(path.with_suffix(".key"))
    return path


def test_verified_tls_works_and_a_bad_certificate_is_named(
    own_postgres, database_url, sql, start_worker, tmp_path
):
    assert re.match("TLS to Postgres failed.*does not support SSL", refusal(f"{database_url}?ssl=require"))
    trusted, other = self_signed(own_postgres.folder / "data/server.crt"), self_signed(tmp_path / "other.crt")
    sql("ALTER SYSTEM SET ssl = on")
    own_postgres.restart()

    url = f"{database_url}?ssl=verify-full&pgbouncer=true&sslrootcert={trusted}"
    start_worker(TURNFOLD_DATABASE_URL=url)
    with Turnfold(url) as tf:
        tf.append("c", chat(21))
        tf.wait("c")
        encrypted = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
        assert sql(f"{encrypted} WHERE application_name = 'turnfold'") == [(True,)]

    async def read():
        async with AsyncTurnfold(url) as tf:
            return await tf.context("c")

    assert asyncio.run(read()).summary
    for wrong, cause in {
        url.replace(str(trusted), str(other)): "certificate verify failed",
        url.replace(str(trusted), "absent.crt"): "does not exist",
        url.replace("127.0.0.1", "localhost") + "&hostaddr=127.0.0.1": "does not match host name",
    }.items():
        assert re.match(f"TLS to Postgres failed.*{cause}.*sslrootcert", refusal(wrong))


def test_a_wrong_password_or_database_is_not_called_an_outage(postgres):
    for url in (postgres.url.replace(postgres.password, "hunter2"), postgres.url_of("absent")):
        assert refusal(url).startswith("Postgres refused the connection")


def test_a_timeout_is_blamed_on_whoever_set_it(database_url):
    with psycopg.connect(database_url) as holder:
        holder.execute("LOCK turnfold.conversations")
        servers = refusal(f"{database_url}?options=-cstatement_timeout%3D200")
        ours = refusal(database_url, statement_seconds=0.1)
    assert "statement_timeout of the server" in servers and "TURNFOLD_STATEMENT_SECONDS" not in servers
    assert "ran past TURNFOLD_STATEMENT_SECONDS" in ours


def test_the_documented_grants_are_enough(own_postgres, database_url, sql, start_worker):
    page = (ROOT / "docs/deployment.md").read_text()
    service, client, editing, worker = re.findall(r"^```sql\n(.*?)^```", page, re.MULTILINE | re.DOTALL)

    def log_in(grants):
        role = re.match(r"CREATE ROLE (\w+)", grants)[1]
        sql(f"{grants} ALTER ROLE {role} PASSWORD '{own_postgres.password}'")
        return database_url.replace("//turnfold:", f"//{role}:")

    worker_url, client_url = log_in(worker), log_in(client)
    running = start_worker(TURNFOLD_DATABASE_URL=worker_url, TURNFOLD_CALLS_PER_MINUTE=1000)
    with Turnfold(client_url) as tf:
        tf.append("c", [user("My locker code is ZX-7001, by the zebra."), *chat(21)], policy=tf.get_policy())
        tf.wait("c")
        assert "by the zebra" in str(tf.context("c", query="zebra", max_tokens=4000).messages)
        assert tf.search("c", "zebra") == tf.history("c", limit=1)
        sql("SELECT turnfold.reindex('c')")
        tf.compact("c")
        tf.wait("c")
        tf.append("other", user("My bicycle is by the zebra."), user="ada")
        tf.append("mine", user("Hello."), user="ada")
        tf.wait("other")
        assert tf.context("mine", query="bicycle", scope="user").report.elsewhere
        tf.update("mine", title="Greeting")
        assert (tf.conversations()[0], tf.copies("c", 1)) == (tf.conversation("mine"), [])
        assert (tf.usage()[0].model, tf.limits()) == ("scripted", Limits())
        with pytest.raises(StorageUnavailable, match=r"lacks a right.*docs/deployment\.md"):
            tf.delete("c")

        with psycopg.connect(log_in(service), autocommit=True) as connection:
            connection.execute(
                """SELECT turnfold.append('c', '{"role": "user", "content": "Hello."}', 'key')"""
            )
            assert "[Earlier" in str(connection.execute("SELECT turnfold.context('c')").fetchall())

        sql(editing)
        tf.set_policy(Policy("short", threshold=4, keep=2))
        tf.redact("c", 2)
        tf.wait("c")
        for command in ("status", "verify"):
            env = os.environ | {"TURNFOLD_DATABASE_URL": worker_url}
            subprocess.run([sys.executable, "-m", "turnfold", command], env=env, check=True)
        assert tf.rewind("c", 5) == 5
        with psycopg.connect(
            f"{client_url}?options=-cdefault_transaction_isolation%3Dserializable"
        ) as strict:
            strict.execute("SELECT turnfold.rewind('c', 3, NULL)")
        assert tf.delete("c")

        acme = tf.tenant("acme")
        tf.set_limits("acme", Limits(calls_per_minute=100))
        acme.set_policy(Policy(threshold=4, keep=2))
        acme.sync("c", [user("My locker code is ZX-7001."), *chat(7, 2)], user="ada")
        acme.wait("c")
        acme.fork("c", "branch", 7)
        acme.update_turn("c", 1, metadata={"stars": 5})
        acme.remember("c", "The user keeps bees.")
        acme.forget(acme.facts("c")[0].id)
        acme.redact("c", 2, copies=True)
        for id in ("c", "branch"):
            acme.wait(id)
        assert len(acme.export_user("ada")["conversations"]) == 2
        assert (acme.delete_user("ada"), acme.delete_tenant()) == (2, 0)
    running.stop()
    assert own_postgres.log.count("permission denied") == 1
