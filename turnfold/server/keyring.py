"""Verifies keys, and remembers them so that a request costs no second round trip."""

import asyncio
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from turnfold.async_client import AsyncTurnfold
from turnfold.errors import StorageUnavailable, TurnfoldError
from turnfold.server.errors import Refused, too_many
from turnfold.server.rates import Rate
from turnfold.storage import api_keys
from turnfold.storage.database import AsyncDatabase

_LATELY_SECONDS = 3600  # how long a verified key is still recognized while Postgres is down
_BRIEF_SECONDS = 1  # how long such a key waits for Postgres
_CONNECTIONS = 2  # of its own, so that a revocation never queues behind slow reads


@dataclass(frozen=True, slots=True)
class Caller:
    client: AsyncTurnfold  # confined to the key's tenant
    tenant: str
    key_id: str
    read_only: bool
    operator: bool
    storage_is_down: bool = False  # the key was verified lately, and cannot be now


class _Verified(NamedTuple):
    caller: Caller
    at: float


class _Lookup(NamedTuple):
    task: "asyncio.Task[Caller | TurnfoldError | None]"
    began: float


def unauthorized(message: str) -> Refused:
    return Refused(401, "Unauthorized", message, {"WWW-Authenticate": "Bearer"})


class Keyring:
    def __init__(self, client: AsyncTurnfold) -> None:
        self._client, self._settings = client, client.settings
        self._database = AsyncDatabase(client.settings, _CONNECTIONS)
        self._failures = Rate(client.settings.failed_keys_per_minute)
        self._refused = Rate(1)  # a key that Postgres did not know is looked up once a minute
        self._verified: dict[bytes, _Verified] = {}
        self._lookups: dict[bytes, _Lookup] = {}

    async def verify(self, secret: str, address: str, *, even_lately: bool = False) -> Caller:
        """With `even_lately`, a key that was verified lately passes when Postgres does not answer."""
        hash, now = api_keys.hash_of(secret), time.monotonic()
        known = self._verified.get(hash)
        if known and now - known.at < self._settings.key_cache_seconds:
            return known.caller
        is_wrong = not api_keys.id_in(secret) or self._refused.wait(hash, now) > 0
        # Counted apart, so that a client that repeats a revoked key does not shut out a new one.
        if not known and (wait := self._failures.wait((address, is_wrong), now)):
            limit = f"{self._settings.failed_keys_per_minute:,} a minute (TURNFOLD_FAILED_KEYS_PER_MINUTE)"
            raise too_many(f"too many wrong keys came from this address; the limit is {limit}.", wait)
        lately = known.caller if even_lately and known and now - known.at < _LATELY_SECONDS else None
        found = None if is_wrong else await self._ask(hash, now, is_brief=bool(lately))
        if isinstance(found, Caller):
            return found
        if found is None:
            # Requests that shared a lookup count as repeats, but for the first.
            is_repeat = is_wrong or self._refused.wait(hash, now) > 0
            self._failures.spend((address, is_repeat), now)
            if not is_repeat:
                self._refused.spend(hash, now)
            raise unauthorized("the key is unknown or revoked. `turnfold key create` makes a new one.")
        if lately:
            return replace(lately, storage_is_down=True)
        raise type(found)(*found.args)

    def forget(self, tenant: str) -> None:
        """After its keys were removed."""
        self._verified = {hash: was for hash, was in self._verified.items() if was.caller.tenant != tenant}

    def close(self) -> None:
        for lookup in self._lookups.values():
            lookup.task.cancel()
        self._database.close()

    async def _ask(self, hash: bytes, now: float, *, is_brief: bool) -> Caller | TurnfoldError | None:
        """Requests with one key share a lookup, and its deadline: only the first wait for a frozen server."""
        if hash not in self._lookups:
            self._lookups[hash] = _Lookup(asyncio.create_task(self._look_up(hash, now)), now)
        task, began = self._lookups[hash]
        seconds = _BRIEF_SECONDS if is_brief else self._settings.connect_seconds
        if (left := began + seconds - now) > 0:
            await asyncio.wait([task], timeout=left)
        if task.done():
            return task.result()
        return StorageUnavailable(
            f"Postgres did not confirm the key within {seconds:g} s. Check that it runs, and its load."
        )

    async def _look_up(self, hash: bytes, began: float) -> Caller | TurnfoldError | None:
        """An error is returned, since nobody may be waiting for it any more."""
        try:
            key = await self._database.run(api_keys.find(hash))
        except TurnfoldError as error:
            return error
        finally:
            del self._lookups[hash]
        if key is None:
            self._verified.pop(hash, None)
            return None
        caller = Caller(self._client.tenant(key.tenant), key.tenant, key.id, key.read_only, key.operator)
        self._verified[hash] = _Verified(caller, began)
        return caller
