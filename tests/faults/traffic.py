"""Writers and readers. They write into the ledger all that they are told."""

import json
import random
import threading
import time
import traceback
from collections import Counter
from contextlib import contextmanager, suppress

import psycopg

from tests.faults.ledger import TENANTS, Edited, Reading, Shared, spelled
from turnfold import ConversationExists, StorageUnavailable, Turnfold

_PLACES = ("harbour", "station", "airport", "market", "library", "bakery")
_BLANK = "[redacted]"
_RETRY_FOR = 90
_READS_PER_SECOND = 25
_USERS = 5  # in each tenant
_MOST_FORKS = 6  # that are still written to


class Sql:
    """A connection that reconnects, as a service in another language would have."""

    def __init__(self, url):
        self._url, self._connection = url, None

    def __call__(self, query, parameters=None):
        if self._connection is None or self._connection.closed:
            self._connection = psycopg.connect(self._url, autocommit=True, connect_timeout=10)
        try:
            cursor = self._connection.execute(query, parameters)
        except psycopg.errors.ReadOnlySqlTransaction as error:
            self._connection.close()
            raise psycopg.OperationalError(str(error)) from error
        return cursor.fetchall() if cursor.description else []

    def close(self):
        if self._connection is not None:
            self._connection.close()


class Traffic:
    def __init__(self, ledger, database_url, redis_url, *, seed, conversations, rate):
        self.ledger, self._url, self._seed, self._rate = ledger, database_url, seed, rate
        self.client = Turnfold(database_url, redis_url)
        # Gives up on a frozen server, and so does not learn whether its append was stored.
        self._impatient = Turnfold(database_url, redis_url, statement_seconds=0.3)
        # Every name, of a conversation or of a user, is in both tenants.
        self.shared, self.edited, self._forks = [], [], []
        for _ in range(max(1, conversations // 2)):
            self.shared += [first := ledger.open(Shared, "shared"), ledger.twin(first, TENANTS[1])]
        for number in range(max(2, conversations // 20)):
            first = ledger.open(Edited, "edited", user=f"user-{number % _USERS}")
            self.edited += [first, ledger.twin(first, TENANTS[1])]
        self.counts = Counter()
        self._counting = threading.Lock()
        self._postgres_changes = 0  # odd during a fault of Postgres
        self._stop = threading.Event()
        self._threads = []

    def start(self):
        writers = [self._with_key, self._with_key, self._without_key, self._through_sql, self._edit]
        paces = [(role, len(writers) / self._rate) for role in writers]
        paces += [(role, 1 / _READS_PER_SECOND) for role in (self._read, self._read_through_sql)]
        for index, (role, pace) in enumerate(paces):
            chance = random.Random(f"{self._seed} client {index}")
            self._threads.append(threading.Thread(target=self._play, args=(role, pace, chance), daemon=True))
            self._threads[-1].start()

    def stop(self):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def close(self):
        self.stop()
        self.client.close()
        self._impatient.close()

    @contextmanager
    def postgres_fault(self):
        """At any other time, a client that raises has broken the promise that nobody waits."""
        self._postgres_changes += 1
        try:
            yield
        finally:
            self._postgres_changes += 1

    def append(self, conversation, size, extras=()):
        """This and the edits below are for a conversation with one writer. `extras` end the first turns."""
        batch, before = self._batch(conversation, size), conversation.versions[-1]
        for message, extra in zip(batch, extras, strict=False):
            message["content"] += f" {extra}"
        key = self.ledger.marker(conversation)
        after = before + tuple(map(spelled, batch))
        conversation.is_erased = False
        last = self._change(
            conversation,
            after,
            lambda tf: tf.append(conversation.name, batch, key=key, user=conversation.user),
        )
        if last != len(after):
            self.ledger.problems.append(f"append: {conversation.id} ends at {last}, not {len(after)}")
        self._count("turns", size)

    def rewind(self, conversation, to_seq):
        after = conversation.versions[-1][:to_seq]
        self._change(conversation, after, lambda tf: tf.rewind(conversation.name, to_seq))
        self._count("rewinds")

    def redact(self, conversation, seq):
        turns = list(conversation.versions[-1])
        turns[seq - 1] = spelled({"role": json.loads(turns[seq - 1])["role"], "content": _BLANK})
        self._change(conversation, tuple(turns), lambda tf: tf.redact(conversation.name, seq))
        self._count("redactions")

    def delete(self, conversation):
        self._erase([conversation], lambda tf: tf.delete(conversation.name))
        self._count("deletes")

    def fork(self, conversation, at_seq):
        branch = self.ledger.open(Edited, "fork", conversation.tenant, conversation.user)

        def fork(tf):
            with suppress(ConversationExists):  # an earlier try was stored, and its answer lost
                tf.fork(conversation.name, branch.name, at_seq)

        self._change(branch, conversation.versions[-1][:at_seq], fork)
        self._count("forks")
        return branch

    def erase_user(self, tenant, user):
        theirs = [each for each in self._of(tenant) if each.user == user]
        self._erase(theirs, lambda tf: tf.delete_user(user))
        self._count("users erased")

    def erase_tenant(self, tenant):
        self._erase(self._of(tenant), lambda tf: tf.delete_tenant())
        self._count("tenants erased")

    def _of(self, tenant):
        return [each for each in list(self.ledger.conversations.values()) if each.tenant == tenant]

    def _erase(self, conversations, call):
        for each in conversations:
            each.versions.append(())
        self._until_answered(lambda: call(self.client.tenant(conversations[0].tenant)))
        for each in conversations:
            each.floor, each.is_erased = len(each.versions) - 1, True

    def _change(self, conversation, version, call):
        conversation.versions.append(version)
        result = self._until_answered(lambda: call(self.client.tenant(conversation.tenant)))
        conversation.floor = len(conversation.versions) - 1
        return result

    def _play(self, role, pace, chance):
        """`role` returns how much it did. Time lost to a fault is made up for, but not in one burst."""
        sql, due = Sql(self._url), time.monotonic()
        try:
            while not self._stop.wait(max(0, due - time.monotonic())):
                due = max(due, time.monotonic() - 1) + role(chance, sql) * pace
        except Exception:
            self.ledger.problems.append(f"client: {traceback.format_exc()}")
        finally:
            sql.close()

    def _until_answered(self, call, excused=False):
        deadline = time.monotonic() + _RETRY_FOR
        while True:
            changes = self._postgres_changes
            try:
                return call()
            except (StorageUnavailable, psycopg.OperationalError) as error:
                self._count("calls repeated")
                in_fault = changes % 2 or changes != self._postgres_changes
                if isinstance(error, StorageUnavailable) and not (in_fault or excused):
                    self.ledger.problems.append(f"client: raised while Postgres was up: {error}")
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def _count(self, name, amount=1):
        with self._counting:
            self.counts[name] += amount

    def _batch(self, conversation, size):
        batch = []
        for index in range(size):
            marker, place = self.ledger.marker(conversation), _PLACES[index % len(_PLACES)]
            text = f"Parcel {marker} must go to the {place} office, and the courier should ring twice."
            batch.append({"content": text, "role": ("user", "assistant")[index % 2]})
        return batch

    def _next_write(self, chance):
        # Squared, so that writers meet in a few busy conversations.
        conversation = self.shared[int(chance.random() ** 2 * len(self.shared))]
        batch = self._batch(conversation, chance.choice((1, 1, 2, 2, 2, 4, 6)))
        if chance.random() < 0.1:
            call, result = self.ledger.marker(conversation), self.ledger.marker(conversation)
            function = {"name": "track", "arguments": json.dumps({"parcel": call})}
            calls = [{"id": "call", "type": "function", "function": function}]
            batch.append({"role": "assistant", "content": None, "tool_calls": calls})
            batch.append({"role": "tool", "tool_call_id": "call", "content": f"Parcel {result} has left."})
        return conversation, batch

    def _acknowledged(self, conversation, last_seq, batch):
        conversation.acknowledged.append((last_seq, tuple(map(spelled, batch))))
        conversation.floor = max(conversation.floor, last_seq)
        self._count("turns", len(batch))
        return len(batch)

    def _with_key(self, chance, sql):
        conversation, batch = self._next_write(chance)
        key, client = self.ledger.marker(conversation), chance.choice((self.client, self._impatient))

        def append():
            return client.tenant(conversation.tenant).append(conversation.name, batch, key=key)

        last_seq = self._until_answered(append, excused=client is self._impatient)
        if chance.random() < 0.1 and self._until_answered(append, excused=True) != last_seq:
            self.ledger.problems.append(f"append: a repeated key got another number in {conversation.id}")
        return self._acknowledged(conversation, last_seq, batch)

    def _without_key(self, chance, sql):
        conversation, batch = self._next_write(chance)
        try:
            last_seq = self._impatient.tenant(conversation.tenant).append(conversation.name, batch)
            return self._acknowledged(conversation, last_seq, batch)
        except StorageUnavailable:
            conversation.in_doubt.append(tuple(map(spelled, batch)))
            self._count("appends in doubt")
            return len(batch)

    def _through_sql(self, chance, sql):
        conversation, batch = self._next_write(chance)
        query = "SELECT turnfold.append(%s, %s::json, %s, tenant => %s)"
        arguments = (
            conversation.name,
            json.dumps(batch),
            self.ledger.marker(conversation),
            conversation.tenant,
        )
        rows = self._until_answered(lambda: sql(query, arguments))
        return self._acknowledged(conversation, rows[0][0], batch)

    def _edit(self, chance, sql):
        # A fork that was erased is not written to again, so that the checker can look for its remains.
        self._forks = [each for each in self._forks[-_MOST_FORKS:] if not each.is_erased]
        conversation, roll = chance.choice(self.edited + self._forks), chance.random()
        length = len(conversation.versions[-1])
        if length > 150 or roll < 0.02:
            self.delete(conversation)
        elif roll < 0.03:
            self.erase_user(conversation.tenant, conversation.user)
        elif length and roll < 0.14:
            self.rewind(conversation, chance.choice((length - 1, chance.randrange(length))))
        elif length and roll < 0.22:
            self.redact(conversation, chance.randint(1, length))
        elif length and roll < 0.26:
            self._forks.append(self.fork(conversation, chance.choice((length, chance.randint(1, length)))))
        else:
            self.append(conversation, size := chance.randint(1, 8))
            return size
        return 1

    def _read(self, chance, sql):
        def read(tenant, name):
            context = self.client.tenant(tenant).context(name)
            report = context.report
            return (
                report.last_seq,
                context.summarized_through,
                context.summary,
                context.messages,
                report.left_out,
            )

        return self._record(chance, read)

    def _read_through_sql(self, chance, sql):
        def read(tenant, name):
            [(got,)] = sql("SELECT turnfold.context(%s, tenant => %s)", (name, tenant))
            left_out = [seq for first, last in got["left_out"] for seq in range(first, last + 1)]
            return got["last_seq"], got["summarized_through"], got["summary"], got["messages"], left_out

        return self._record(chance, read)

    def _record(self, chance, read):
        newest = list(self.ledger.conversations.values())[-3:]  # those that faults are aimed at
        conversation = chance.choice(
            chance.choice((self.shared, self.shared[:3], self.edited + self._forks, newest))
        )
        floor = conversation.floor
        *head, messages, left_out = self._until_answered(lambda: read(conversation.tenant, conversation.name))
        versions = len(conversation.versions) if isinstance(conversation, Edited) else 0
        seen = tuple(map(spelled, messages)), frozenset(left_out)
        self.ledger.readings.append(Reading(conversation.id, floor, versions, *head, *seen))
        return 1
