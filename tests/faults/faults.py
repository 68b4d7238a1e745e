"""The faults. Each one also ends what it began, so that recovery can be timed from its return."""

import time

from tests.faults.ledger import TENANTS, Edited
from tests.support import eventually
from turnfold.storage.broker import Broker

DUE = 22  # turns
# Long runs of what makes a careless pass over text quadratic.
_HOSTILE = (
    "\u0301\u0316",
    "a",
    "1.",
    " \t",
    "((",
    "<a ",
    "a@",
    "\u200d\U0001f469",
    "\\",
    '"',
    "\u4e00",
    "-\n",
)
_HOSTILE_CHARACTERS = 250_000


class Faults:
    def __init__(self, cluster, traffic, model, chance, patience):
        self.cluster, self.traffic, self.model = cluster, traffic, model
        self.chance, self.patience = chance, patience

    def kill_worker(self):
        _, held, worker = self._fold_in_flight()
        worker.kill()
        held.gate.release()
        worker.start(wait=False)

    def stop_worker(self):
        _, held, worker = self._fold_in_flight()
        worker.terminate()
        if (code := worker.wait(self.patience)) != 0:
            self.traffic.ledger.problems.append(f"worker: exit code {code} after SIGTERM")
            worker.kill()
        held.gate.release()
        worker.start(wait=False)

    def freeze_worker(self):
        """Until another worker has taken its fold over. Its reply then comes first, and must be dropped."""
        conversation, held, worker = self._fold_in_flight()
        worker.freeze()
        try:
            successor = self.model.hold(conversation)
            successor.gate.wait(timeout=self.patience)
        finally:
            worker.thaw()
        self._release_late(conversation, held, successor)

    def delete_in_flight(self):
        """The id is used again, so only the lease tells the old fold from a new one."""

        def edit(conversation):
            self.traffic.delete(conversation)
            self.traffic.append(conversation, DUE)

        self._edit_in_flight(edit)

    def rewind_in_flight(self):
        def edit(conversation):
            self.traffic.rewind(conversation, 5)
            self.traffic.append(conversation, DUE)

        self._edit_in_flight(edit)

    def redact_in_flight(self):
        self._edit_in_flight(lambda conversation: self.traffic.redact(conversation, 3))

    def fork_in_flight(self):
        """The fork needs a fold of its own, and a redaction in it must not touch the source's."""
        conversation, held, _ = self._fold_in_flight()
        self.traffic.redact(self.traffic.fork(conversation, DUE), 3)
        held.gate.release()

    def erase_user_in_flight(self):
        self._erase_in_flight(self.chance.choice(TENANTS), self.traffic.erase_user)

    def erase_tenant_in_flight(self):
        tenant = f"leaving-{self.chance.getrandbits(32)}"
        self._erase_in_flight(tenant, lambda tenant, user: self.traffic.erase_tenant(tenant))

    def kill_redis(self):
        self.cluster.redis.kill()
        self._last(0.1, 1)
        self.cluster.redis.start()

    def freeze_redis(self):
        self.cluster.redis.freeze()
        self._last(0.5, 2)
        self.cluster.redis.thaw()

    def flush_redis(self):
        """With the workers held still, so that there are messages to lose."""
        for worker in self.cluster.workers:
            worker.freeze()
        # Redis hands one message to each worker that was waiting when it froze.
        for _ in range(len(self.cluster.workers) + 1):
            self.new_conversation()
        self._last(0.1, 0.2)
        self.cluster.redis.flush()
        for worker in self.cluster.workers:
            worker.thaw()

    def fail_over_redis(self):
        """Sentinel promotes a replica. The old primary either dies, or hangs with its sockets open."""
        cluster = self.cluster
        replica = cluster.add_replica()
        self.chance.choice((cluster.redis.kill, cluster.redis.freeze))()
        cluster.sentinel.await_promotion(replica, self.patience)
        self._last(0, 1)
        cluster.redis.kill()
        cluster.redis = replica

    def duplicate_messages(self):
        conversation, held, _ = self._fold_in_flight()
        others = [each.id for each in self.traffic.shared[:10] + self.traffic.edited[:2]]
        ids = [conversation.id, *others] * 5
        self.chance.shuffle(ids)
        broker = Broker(self.traffic.client.settings)
        broker.publish(ids)
        broker.close()
        held.gate.release()

    def restart_postgres(self):
        with self.traffic.postgres_fault():
            self.cluster.postgres.restart()

    def kill_postgres(self):
        with self.traffic.postgres_fault():
            self.cluster.postgres.kill()
            self._last(0.1, 0.5)
            self.cluster.start_postgres()

    def freeze_postgres(self):
        with self.traffic.postgres_fault():
            self.cluster.postgres.freeze()
            self._last(1, 2.5)
            self.cluster.postgres.thaw()

    def promote_standby(self):
        standby = self.cluster.add_standby()
        _, held, _ = self._fold_in_flight()
        with self.traffic.postgres_fault():
            self.cluster.promote(standby)
        held.gate.release()

    def read_only_spell(self):
        """Sessions that begin during it stay read-only after it."""
        with self.traffic.postgres_fault():
            self.cluster.set_default("default_transaction_read_only", "on")
            self.cluster.end_sessions()
            self._last(0.5, 1.5)
            self.cluster.set_default("default_transaction_read_only", "off")

    def read_committed(self):
        self._isolate("read committed")

    def repeatable_read(self):
        self._isolate("repeatable read")

    def serializable(self):
        self._isolate("serializable")

    def hostile_text(self):
        """One huge turn, and a smaller one of every kind. No worker may stall on them."""
        huge = self.chance.choice((_HOSTILE[0], self.chance.choice(_HOSTILE)))
        extras = [f"e{huge * (_HOSTILE_CHARACTERS // len(huge))}", *(f"e{run * 1000}" for run in _HOSTILE)]
        self.traffic.append(self.traffic.ledger.open(Edited, "hostile"), DUE + len(extras), extras)

    def provider_outage(self):
        self.model.down = True
        self.new_conversation()
        self._last(0.5, 2)
        self.model.down = False

    def kill_everything(self):
        with self.traffic.postgres_fault():
            for process in (*self.cluster.workers, self.cluster.redis, self.cluster.postgres):
                process.kill()
            for worker in self.cluster.workers:
                worker.start(wait=False)
            self._last(0.1, 0.5)
            self.cluster.redis.start()
            self.cluster.start_postgres()

    def new_conversation(self):
        conversation = self.traffic.ledger.open(Edited, "staged")
        self.traffic.append(conversation, DUE)
        return conversation

    def _isolate(self, level):
        """The level stays the default for the faults that follow."""
        with self.traffic.postgres_fault():
            self.cluster.set_default("default_transaction_isolation", level)
            self.cluster.end_sessions()
            self._last(0.1, 0.2)  # for the old sessions to end
        self.redact_in_flight()

    def _last(self, shortest, longest):
        time.sleep(self.chance.uniform(shortest, longest))

    def _fold_in_flight(self, tenant=None):
        user = f"visitor-{self.chance.getrandbits(32)}"
        conversation = self.traffic.ledger.open(Edited, "staged", tenant or self.chance.choice(TENANTS), user)
        held = self.model.hold(conversation)
        self.traffic.append(conversation, DUE)
        held.gate.wait(timeout=self.patience)
        query = "SELECT split_part(worker, '@', 1) FROM turnfold.conversations WHERE id = %s"
        [(name,)] = self.cluster.ask(query, (conversation.id,))
        # On a stalled machine the call may have run out of time already.
        workers = self.cluster.workers
        return conversation, held, next((worker for worker in workers if worker.name == name), workers[0])

    def _erase_in_flight(self, tenant, erase):
        """Its fork must go with it, and its namesake in another tenant must stay."""

        def edit(conversation):
            elsewhere = next(other for other in TENANTS if other != tenant)
            self.traffic.append(self.traffic.ledger.twin(conversation, elsewhere), 4)
            self.traffic.fork(conversation, 5)
            erase(tenant, conversation.user)
            self.traffic.append(conversation, DUE)

        self._edit_in_flight(edit, tenant)

    def _edit_in_flight(self, edit, tenant=None):
        conversation, held, _ = self._fold_in_flight(tenant)
        successor = self.model.hold(conversation)
        edit(conversation)
        successor.gate.wait(timeout=self.patience)
        self._release_late(conversation, held, successor)

    def _release_late(self, conversation, held, successor):
        self.traffic.ledger.overtaken.add(held.reply)
        held.gate.release()
        ended = f'{conversation.name}"'
        message = f"The overtaken fold of {conversation.name} did not end."
        eventually(lambda: any(ended in each.log for each in self.cluster.workers), self.patience, message)
        successor.gate.release()


NAMES = (
    "kill_worker",
    "stop_worker",
    "freeze_worker",
    "kill_redis",
    "freeze_redis",
    "flush_redis",
    "fail_over_redis",
    "duplicate_messages",
    "restart_postgres",
    "kill_postgres",
    "freeze_postgres",
    "promote_standby",
    "read_only_spell",
    "read_committed",
    "repeatable_read",
    "serializable",
    "hostile_text",
    "provider_outage",
    "delete_in_flight",
    "rewind_in_flight",
    "redact_in_flight",
    "fork_in_flight",
    "erase_user_in_flight",
    "erase_tenant_in_flight",
    "kill_everything",
)
