"""Ends a worker that makes no progress. Python cannot stop a thread, so the supervisor must restart it."""

import contextlib
import faulthandler
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import NamedTuple

from turnfold.policy.guard import places

_STDERR = 2


class _Work(NamedTuple):
    conversation_id: str
    clock: int  # of its thread's processor time, which stands still while it waits or is frozen
    began: float


class Progress:
    def __init__(self, seconds: float, stalled: Callable[[str, list[str]], None]) -> None:
        """`stalled` gets the conversation and its thread's frames, and ends the process."""
        self._seconds, self._stalled = seconds, stalled
        self._work: dict[int, _Work] = {}

    def start(self, until: threading.Event) -> None:
        threading.Thread(target=self._watch, args=(until,), name="turnfold-progress", daemon=True).start()

    @contextlib.contextmanager
    def working_on(self, conversation_id: str) -> Iterator[None]:
        """Counts this thread's processor time against the conversation, where the system can tell it."""
        thread = threading.get_ident()
        if hasattr(time, "pthread_getcpuclockid"):
            clock = time.pthread_getcpuclockid(thread)
            self._work[thread] = _Work(conversation_id, clock, time.clock_gettime(clock))
        try:
            yield
        finally:
            self._work.pop(thread, None)

    def _watch(self, until: threading.Event) -> None:
        tick = min(1, self._seconds / 8)
        while not until.is_set():
            # This timer needs no interpreter. It prints every thread's frames, and exits with 1.
            faulthandler.dump_traceback_later(self._seconds + tick, exit=True, file=_STDERR)
            for thread, work in self._work.copy().items():
                if _spent(work) > self._seconds and (frame := sys._current_frames().get(thread)):
                    self._stalled(work.conversation_id, places(traceback.walk_stack(frame))[::-1])
            until.wait(tick)
        faulthandler.cancel_dump_traceback_later()


def _spent(work: _Work) -> float:
    try:
        return time.clock_gettime(work.clock) - work.began
    except OSError:  # the thread has just ended
        return 0
