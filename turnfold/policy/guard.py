"""Keeps a handler within what it declared: its calls and its time."""

import contextlib
import contextvars
import threading
import traceback
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

from turnfold.errors import ModelError, QuotaExceeded, StepFailed, StorageUnavailable
from turnfold.formats import Message
from turnfold.steps.model import Model, Reply

T = TypeVar("T")

_MOST_FRAMES = 50


class Observer:
    """Is told what handlers do. This one ignores it; a worker sets its own for each fold."""

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Entered by a handler's own thread."""
        return contextlib.nullcontext()

    def calling_model(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def raised(self, error: BaseException) -> None:
        pass


_NOBODY = Observer()
observer = contextvars.ContextVar("observer", default=_NOBODY)


class Metered:
    """The model as one handler sees it."""

    def __init__(self, model: Model | None, owner: str, max_calls: int) -> None:
        self._model = model
        self._owner = owner
        self._observer = observer.get()
        self._max_calls = max_calls
        self._lock = threading.Lock()
        self._closed = False
        self.calls = 0

    @property
    def name(self) -> str:
        return self._model.name if self._model else "none"

    @property
    def window(self) -> int:
        return self._model.window if self._model else 0

    def complete(
        self, messages: Sequence[Message], *, max_tokens: int, schema: dict[str, Any] | None = None
    ) -> Reply:
        with self._lock:
            if self._closed or self.calls >= self._max_calls:
                raise StepFailed(
                    f"{self._owner} asked for more than the {self._max_calls} model calls that it declared; "
                    "raise its max_calls."
                )
            if self._model is None:
                raise StepFailed(f"{self._owner} needs a model, and TURNFOLD_MODEL is local.")
            self.calls += 1
        with self._observer.calling_model():
            return self._model.complete(messages, max_tokens=max_tokens, schema=schema)

    def close(self) -> None:
        """A handler that outlives its deadline can spend nothing more."""
        with self._lock:
            self._closed = True


def run_guarded(owner: str, handler: Callable[[], T], seconds: float) -> T:
    """Runs an application's handler in a thread of its own, since Python cannot interrupt one that hangs."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            with observer.get().running():
                outcome.set_result(handler())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True, name=owner)
    thread.start()
    thread.join(seconds)
    if not outcome.done():
        raise StepFailed(f"{owner} did not return within {seconds:g} s (TURNFOLD_STEP_SECONDS).")
    error = outcome.exception()
    if error is None:
        return outcome.result()
    if isinstance(error, ModelError | QuotaExceeded | StepFailed | StorageUnavailable):
        raise error
    observer.get().raised(error)
    raise StepFailed(f"{owner} raised {describe(error)}.") from error


def describe(error: BaseException) -> str:
    """An exception's type and place. Its own words are left out, since they may quote a message."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}"


def frames_of(error: BaseException) -> list[str]:
    """A traceback without values: each exception of the chain follows its frames, the first cause first."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and not any(link is seen for seen in chain):
        chain.append(link)
        link = link.__cause__ or link.__context__
    return [
        line
        for each in reversed(chain)
        for line in (*places(traceback.walk_tb(each.__traceback__))[-_MOST_FRAMES:], type(each).__name__)
    ]


def places(stack: Iterable[tuple[FrameType, int]]) -> list[str]:
    return [f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in stack]
