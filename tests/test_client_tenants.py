"""Tenants with colliding names run every public method. Each must get what it gets when it is alone."""

import asyncio
import inspect
import json
import random
import re
from collections import Counter
from dataclasses import asdict, is_dataclass
from datetime import UTC, datetime
from functools import partial
from zlib import crc32

from tests.support.chats import assistant, user
from turnfold import AsyncTurnfold, Limits, Policy, Turnfold, TurnfoldError
from turnfold.tenants import MARK

SEED = 14
# Each name is the start of the next, as text or as a pattern. No tenant may ever see another's word.
WORDS = {"default": "heron", "a": "walrus", "a%": "ocelot"}
IDS = ["c", "c%", "_", f"{MARK}a{MARK}c", f"{MARK * 3}a{MARK}c", f"%{MARK}c"]
USERS = ["u", "%", f"{MARK}a{MARK}u"]
NOT_CALLED = {"run", "close", "tenant"}  # they reach no data of their own
AT = datetime(2024, 3, 15, tzinfo=UTC)
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
NOW = re.compile(r'(?!2024)\d{4}-\d\d-\d\d([T ][^"]*)?|(?<="cursor": ")[^"]+')


class Session:
    """One tenant's calls. They depend only on the seed and on the answers that it has had."""

    def __init__(self, root, name, finish, foreign):
        self.root, self.name, self.finish, self.foreign = root, name, finish, foreign
        self.client, self.word = root.tenant(name), WORDS[name]
        self.random = random.Random(f"{SEED} {name}")
        self.answers, self.succeeded = [], Counter()
        self.fact_ids, self.cursors = [], []

    def call(self, method, *arguments, client=None, **options):
        try:
            answer = self.finish(getattr(client or self.client, method)(*arguments, **options))
            self.succeeded[method] += 1
            self.answers.append((method, arguments, options, answer))
            return answer
        except TurnfoldError as error:
            self.answers.append((method, arguments, options, repr(error)))
            return None

    def write(self, method, id, *arguments, **options):
        """Each fold ends before the next call, or the answers would depend on timing."""
        answer = self.call(method, id, *arguments, **options)
        for each in self.finish(self.client.conversations()):
            self.finish(self.client.wait(each.id))
        return answer

    def messages(self, pairs):
        codes = [f"{self.word}-{self.random.randrange(1000, 10_000)}" for _ in range(pairs)]
        said = ((user(f"My locker code is {code}."), assistant(f"Noted, {self.word}.")) for code in codes)
        return [message for pair in said for message in pair]

    def steps(self):
        """It stops after each step, so that another tenant can take one."""
        pick = self.random.choice
        self.set_policy("own")
        yield
        for number, id in enumerate(IDS[:4]):
            options = {"user": USERS[number // 3 * 2], "policy": "own", "metadata": {"of": self.word}}
            self.write("append", id, self.messages(4), key="k", at=AT, **options)
            yield
        for _ in range(2):
            for step in self.random.sample(self.choices(), len(self.choices())):
                step(pick(IDS[:4]))
                yield
        self.cross_over()
        yield
        self.look()
        for erase in (partial(self.call, "delete", IDS[0]), partial(self.call, "delete_user", pick(USERS))):
            erase()
            yield
            self.look()
        self.call("delete_tenant")
        yield
        self.look()

    def choices(self):
        pick, call, write, own = self.random.choice, self.call, self.write, {"of": self.word}
        scope = partial(pick, ["conversation", "user"])
        return [
            lambda id: write("append", id, self.messages(1), key=pick("kl"), at=AT),
            lambda _: write("append", pick(IDS), self.messages(2), user=pick(USERS), at=AT),
            lambda id: call("context", id, max_tokens=pick([None, 150]), query="locker", scope=scope()),
            lambda id: call("search", id, "locker code", scope=scope()),
            lambda id: call("history", id, before=5, limit=2),
            lambda id: (write("compact", id), call("wait", id)),
            lambda id: write("rewind", id, 6),
            lambda id: write("redact", id, pick([1, 3]), copies=pick([True, False])),
            lambda id: call("update", id, title=self.word, metadata=own, merge=pick([True, False])),
            lambda id: call("update_turn", id, 2, metadata={self.word: 1}, merge=pick([True, False])),
            lambda id: (write("fork", id, pick(IDS[4:]), pick([None, 6])), call("copies", id, 1)),
            self.sync,
            lambda id: write("remember", id, f"The user keeps a {self.word}."),
            self.forget,
            self.page,
            lambda _: self.set_policy(pick(["own", "default", self.word])),
            self.set_limits,
        ]

    def set_policy(self, name):
        # The default tenant's policies are shared by design, so it sets only those that the others cover.
        name = "own" if self.name == "default" else name
        self.call(
            "set_policy", Policy(name, threshold=6, keep=2, max_tokens=1000 + crc32(self.word.encode()) % 99)
        )

    def set_limits(self, _):
        self.call("set_limits", "a", Limits(slots=0))
        self.call("set_limits", self.name, Limits(slots=self.random.randrange(2, 99)), client=self.root)

    def sync(self, id):
        kept = [turn.message for turn in self.call("history", id)[:6]]
        self.write("sync", id, kept + self.messages(1), keep_replaced_as=self.random.choice([None, IDS[5]]))

    def forget(self, id):
        found = self.call("facts", id)
        self.fact_ids += [fact.id for fact in found]
        if found:
            self.write("forget", self.random.choice(found).id)

    def page(self, _):
        cursor = self.call("conversations", limit=2)[-1].cursor
        self.cursors.append(cursor)
        self.answers.append(("next page", self.finish(self.client.conversations(before=cursor))))

    def cross_over(self):
        """What another tenant was given, and names that are shaped like its keys, are all refused."""
        attempts = [partial(self.client.tenant, "a")]
        for other in self.foreign:
            attempts += [partial(self.client.forget, id) for id in other.fact_ids]
            attempts += [partial(self.client.conversations, before=cursor) for cursor in other.cursors]
            for name in (other.word, f"{MARK}{other.name}{MARK}own"):
                attempts.append(partial(self.client.get_policy, name))
                attempts.append(partial(self.client.append, "c", user("Hello."), policy=name))
        for attempt in attempts:
            try:
                self.finish(attempt())
            except TurnfoldError:
                continue
            raise AssertionError(f"the tenant {self.name!r} was allowed {attempt}")

    def look(self):
        for id in IDS:
            self.call("conversation", id)
            self.call("context", id, query="locker", scope="user")
        for name in USERS:
            self.call("conversations", user=name)
            self.call("facts", user=name)
            self.call("export_user", name)
        for method in ("conversations", "usage", "limits", "get_policy"):
            self.call(method)

    def transcript(self):
        """Less what differs between any two runs: the clock, and random ids, which are numbered instead."""
        numbers = {}
        lines = (json.dumps(answer, default=_plain) for answer in self.answers)
        number = lambda found: str(numbers.setdefault(found[0], len(numbers)))  # noqa: E731
        return [UUID.sub(number, NOW.sub("now", line)) for line in lines]


def _plain(value):
    return asdict(value) if is_dataclass(value) else str(value)


def public_methods(client):
    return {name for name, _ in inspect.getmembers(client, inspect.isfunction) if not name.startswith("_")}


def interleave(sessions):
    order, running = random.Random(SEED), [session.steps() for session in sessions]
    while running:
        steps = order.choice(running)
        if next(steps, StopIteration):
            running.remove(steps)


def test_each_tenant_gets_what_it_gets_alone(database_url, redis_url, sql, start_worker, model):
    # A summary shows whose turns the model was given.
    model.script = lambda request: f"About {[word for word in WORDS.values() if word in request.text]}."
    start_worker()

    def play(root, names, finish=lambda answer: answer, earlier=()):
        sessions = [Session(root, n, finish, [each for each in earlier if each.name != n]) for n in names]
        interleave(sessions)
        finish(root.close())
        sql("DELETE FROM turnfold.usage; DELETE FROM turnfold.policies WHERE name <> 'default'")
        return sessions

    alone = [each for name in WORDS for each in play(Turnfold(database_url, redis_url), [name])]
    together = play(Turnfold(database_url, redis_url), WORDS, earlier=alone)
    with asyncio.Runner() as loop:
        awaited = play(AsyncTurnfold(database_url, redis_url), WORDS, loop.run, alone)

    for expected, *others in zip(alone, together, awaited, strict=True):
        assert set(expected.succeeded) == public_methods(Turnfold) - NOT_CALLED, "Add it to `choices`."
        assert set(expected.succeeded) == public_methods(AsyncTurnfold) - NOT_CALLED
        transcript = expected.transcript()
        for sign in (f"About ['{expected.word}'].", '"kind": "fact"', '"model": "scripted"'):
            assert sign in "".join(transcript)
        for session in others:
            for got, wanted in zip(session.transcript(), transcript, strict=True):
                assert got == wanted
    assert all(sum(word in request.text for word in WORDS.values()) == 1 for request in model.requests)
