"""The real app under real uvicorn on loopback, in a thread of this process."""

import threading
from contextlib import ExitStack, closing

import httpx

from tests.support import eventually
from turnfold import AsyncTurnfold
from turnfold.server.app import create_app
from turnfold.server.running import listen, server_for, url_of
from turnfold.storage import api_keys
from turnfold.storage.database import Database
from turnfold.tenants import Tenant


class Served:
    """Has `.url`, `.app` and `.settings`. `settings` are those of `AsyncTurnfold`."""

    def __init__(self, database_url, redis_url=None, **settings):
        client = AsyncTurnfold(database_url, redis_url, **settings)
        self.settings, self.app = client.settings, create_app(client)
        self._stack = ExitStack()

    def key(self, tenant="default", **options):
        """A new key. The options are `read_only`, `operator` and `label`."""
        with closing(Database(self.settings)) as database:
            return database.run(api_keys.create(Tenant(tenant), **options))

    def http(self, tenant="default", *, key=None, **options):
        """An httpx client with a new key of that tenant, or with `key`. With `key=""` it sends none."""
        key = self.key(tenant, **options) if key is None else key
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        # Loading the certificates takes longer than most tests.
        client = httpx.Client(base_url=self.url, headers=headers, timeout=60, verify=False, trust_env=False)
        return self._stack.enter_context(client)

    def __enter__(self):
        listener = self._stack.enter_context(listen("127.0.0.1", 0))
        self.url = url_of(listener)
        self._server = server_for(self.app, self.settings)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join(30)
        self._stack.close()
