"""The Celery queue in Redis. Only this speaks Celery's message protocol, so a web backend needs no Celery."""

import base64
import json
import uuid
from collections.abc import Iterable
from typing import Any

from turnfold.errors import InvalidSettings
from turnfold.settings import Settings

TASK_NAME = "turnfold.fold"


class BrokerUnavailable(Exception):
    """Never reaches a caller: the sweep makes up for any message."""


class Broker:
    def __init__(self, settings: Settings) -> None:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._queue = settings.queue
        self._errors = (redis.RedisError, OSError)
        try:
            self._redis: Any = redis.Redis.from_url(
                settings.require("redis_url"),
                socket_timeout=1,
                socket_connect_timeout=1,
                retry=Retry(NoBackoff(), 1),
            )
        except ValueError:
            raise InvalidSettings(
                "TURNFOLD_REDIS_URL cannot be parsed. Percent-encode special characters in the password."
            ) from None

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

    def close(self) -> None:
        self._redis.close()

    def _call(self, *command: Any) -> Any:
        try:
            return self._redis.execute_command(*command)
        except self._errors as error:
            raise BrokerUnavailable(type(error).__name__) from None

    def _message(self, conversation_id: str) -> str:
        task_id = str(uuid.uuid4())
        body = json.dumps([[conversation_id], {}, {}]).encode()
        headers = {"lang": "py", "task": TASK_NAME, "id": task_id, "root_id": task_id, "ignore_result": True}
        return json.dumps(
            {
                "body": base64.b64encode(body).decode(),
                "content-encoding": "utf-8",
                "content-type": "application/json",
                "headers": {**headers, "argsrepr": repr((conversation_id,)), "kwargsrepr": "{}"},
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


def _conversation(message: bytes) -> str | None:
    try:
        return str(json.loads(base64.b64decode(json.loads(message)["body"]))[0][0])
    except (ValueError, LookupError, TypeError):
        return None
