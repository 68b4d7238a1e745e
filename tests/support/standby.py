"""A streaming standby that can be promoted, and URLs that name several servers."""

import subprocess

import psycopg

from tests.support import eventually
from tests.support.servers import Postgres
from turnfold.stack.accounts import as_server_account, hand_over, write_private
from turnfold.stack.process import HOST
from turnfold.stack.programs import postgres_folder


class Standby(Postgres):
    """Copies the running `primary` into an empty `folder` at first start, and follows it.

    With `synchronous`, `start` returns once every commit on the primary waits for this server, so that a
    promotion loses nothing. Those commits then also wait while this server is down. A promoted standby can
    be the primary of another, which may take the `port` of the server that died.
    """

    def __init__(self, folder, primary, *, synchronous=False, port=None):
        inherited = {name: value for name, value in primary._settings.items() if name != "port"}
        super().__init__(folder, port=port, settings={**inherited, "synchronous_commit": "on"})
        if synchronous and inherited.get("synchronous_commit") == "off":
            raise ValueError('Start the primary with settings={"synchronous_commit": "on"}.')
        self.primary, self.password = primary, primary.password
        self._synchronous = synchronous
        self._name = f"standby_{self.port}"
        write_private(self.folder / "password", self.password)

    def initialize(self):
        hand_over(self.folder)
        if self._data.exists():
            return
        major = int((self.primary._data / "PG_VERSION").read_text())
        command = [postgres_folder(major) / "pg_basebackup", "--pgdata", self._data, "--checkpoint=fast"]
        command += ["--no-sync", "--no-manifest", "--dbname", self.primary.url]
        subprocess.run(command, check=True, cwd=self.folder, timeout=300, **as_server_account())
        # Replaces the primary's own, in which it may wait for a standby that this server will never have.
        (self._data / "postgresql.auto.conf").write_text(
            f"primary_conninfo = '{self.primary.url}?application_name={self._name}'\n"
            "wal_retrieve_retry_interval = 100\n"
        )
        (self._data / "standby.signal").touch()

    def start(self, **options):
        first = not self._data.exists()
        super().start(**options)
        if first:
            self._await_state("state = 'streaming'")
        if first and self._synchronous:
            _ask(self.primary, f"ALTER SYSTEM SET synchronous_standby_names = '{self._name}'")
            _ask(self.primary, "SELECT pg_reload_conf()")
            self._await_state("sync_state = 'sync'")
        return self

    def catch_up(self):
        """Waits until all that the primary has committed can be read here."""
        [(written,)] = _ask(self.primary, "SELECT pg_current_wal_flush_lsn()")
        eventually(lambda: _ask(self, f"SELECT pg_last_wal_replay_lsn() >= '{written}'")[0][0])

    def promote(self):
        """Returns once this server takes writes. Stop or kill the primary first, or both will."""
        assert _ask(self, "SELECT pg_promote()") == [(True,)], self.log

    def _await_state(self, condition):
        query = f"SELECT 1 FROM pg_stat_replication WHERE application_name = '{self._name}' AND {condition}"
        eventually(lambda: _ask(self.primary, query), message=f"The standby never had {condition}.")


def multi_host_url(*servers, database="postgres", target="read-write"):
    """libpq tries the servers in this order. With `target=None` the URL does not say which kind it wants."""
    hosts = ",".join(f"{HOST}:{server.port}" for server in servers)
    query = f"?target_session_attrs={target}" if target else ""
    return f"postgresql://turnfold:{servers[0].password}@{hosts}/{database}{query}"


def _ask(server, query):
    with psycopg.connect(server.url, autocommit=True) as connection:
        cursor = connection.execute(query)
        return cursor.fetchall() if cursor.description else []
