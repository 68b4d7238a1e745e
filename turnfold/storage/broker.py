"""The Celery queue in Redis. Only this speaks Celery's message protocol, so a web backend needs no Celery."""

import base64
import contextlib
import json
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from turnfold.settings import Settings
from turnfold.storage.redis_errors import NO_MONITORING, NO_PERMISSION, cause_of
from turnfold.storage.redis_url import RedisAddress, read_redis_url
from turnfold.tenants import DEFAULT_NAME, split_key

TASK_NAME = "turnfold.fold"
_SECONDS = 1


class BrokerUnavailable(Exception):
    """Never reaches a caller: the sweep makes up for any message. Its words follow "Redis"."""


class Broker:
    def __init__(self, settings: Settings) -> None:
        import redis

        self.address = read_redis_url(settings.require("redis_url"))
        self._queue = settings.queue
        # redis-py meets an unknown parameter of the URL only when it connects.
        self._errors = (redis.RedisError, OSError, TypeError)
        self._redis, self._sentinels = _clients(self.address)

    def publish(self, conversation_ids: Iterable[str]) -> None:
        if messages := [self._message(conversation_id) for conversation_id in conversation_ids]:
            self._call("LPUSH", self._queue, *messages)

    def length(self) -> int:
        return int(self._call("LLEN", self._queue))

    def waiting(self, limit: int) -> list[str | None]:
        """The conversations of up to `limit` queued messages; None for one that is not ours."""
        return [_conversation(message) for message in self._call("LRANGE", self._queue, 0, limit - 1)]

    def trim(self, keep: int) -> None:
        """Drops all but the newest messages."""
        self._call("LTRIM", self._queue, 0, keep - 1)

    def check(self) -> None:
        """Raises if a worker would be refused something. It changes nothing."""
        # A worker waits on several keys at once, which a cluster refuses.
        self._call("EXISTS", self._queue, f"{self._queue}\x06\x163", f"_kombu.binding.{self._queue}")
        self._call("LTRIM", self._queue, 0, -1)
        try:
            self._call("EXISTS", "worker.celery.pidbox")
            with self._explained(), self._redis.pubsub() as channels:
                channels.psubscribe(f"/{self.address.options['db']}.celery.pidbox")
                channels.get_message(timeout=_SECONDS)
        except BrokerUnavailable as error:
            raise BrokerUnavailable(NO_MONITORING if str(error) == NO_PERMISSION else str(error)) from None

    def close(self) -> None:
        for client in (self._redis, *self._sentinels):
            client.connection_pool.disconnect()

    def _call(self, *command: Any) -> Any:
        with self._explained():
            return self._redis.execute_command(*command)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            # After a failover, the same name may lead a new connection to the new primary.
            self._redis.connection_pool.disconnect(inuse_connections=False)
            raise BrokerUnavailable(cause_of(error)) from None

    def _message(self, conversation_id: str) -> str:
        task_id = str(uuid.uuid4())
        body = json.dumps([[conversation_id], {}, {}]).encode()
        tenant, name = split_key(conversation_id)
        shown = {} if tenant == DEFAULT_NAME else {"tenant": tenant}  # in Flower
        headers = {"lang": "py", "task": TASK_NAME, "id": task_id, "root_id": task_id, "ignore_result": True}
        return json.dumps(
            {
                "body": base64.b64encode(body).decode(),
                "content-encoding": "utf-8",
                "content-type": "application/json",
                "headers": {**headers, "argsrepr": repr((name,)), "kwargsrepr": repr(shown)},
                "properties": {
                    "correlation_id": task_id,
                    "delivery_tag": task_id,
                    "delivery_mode": 2,
                    "delivery_info": {"exchange": "", "routing_key": self._queue},
                    "priority": 0,
                    "body_encoding": "base64",
                },
            }
        )


def _clients(address: RedisAddress) -> tuple[Any, list[Any]]:
    """The server's client, and those of its sentinels. None has connected yet."""
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    patience = {
        "socket_timeout": _SECONDS,
        "socket_connect_timeout": _SECONDS,
        "retry": Retry(NoBackoff(), 1),
    }
    options: dict[str, Any] = patience | address.options | address.tls
    if address.master_name:
        asking = {**address.sentinel_options(_SECONDS), "retry": Retry(NoBackoff(), 0)}
        sentinel: Any = redis.Sentinel(address.hosts, sentinel_kwargs=asking)
        return sentinel.master_for(address.master_name, ssl=bool(address.tls), **options), sentinel.sentinels
    [(host, port)] = address.hosts
    kind = redis.SSLConnection if address.tls else redis.Connection
    pool = redis.ConnectionPool(connection_class=kind, host=host, port=port, **options)
    return redis.Redis(connection_pool=pool), []


def _conversation(message: bytes) -> str | None:
    try:
        return str(json.loads(base64.b64decode(json.loads(message)["body"]))[0][0])
    except (ValueError, LookupError, TypeError):
        return None
