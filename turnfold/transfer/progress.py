"""Progress on standard error: one line that is redrawn on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from turnfold.transfer.files import Progress

LOG_SECONDS = 5.0

_REDRAW_SECONDS = 0.1
_WIDTH = 16


@contextmanager
def show_progress(label: str, unit: str) -> Iterator[Progress]:
    on_terminal = sys.stderr.isatty()
    pause = _REDRAW_SECONDS if on_terminal else LOG_SECONDS
    start = shown = time.monotonic()

    def show(done: int, total: int) -> None:
        nonlocal shown
        if (now := time.monotonic()) - shown < pause or not done or not total:
            return
        shown, share = now, min(done / total, 1)
        minutes, seconds = divmod(round((now - start) * (1 - share) / share), 60)
        state = f"{share:4.0%}, {done:,} of {total:,} {unit}, {minutes}:{seconds:02} left"
        if on_terminal:
            sys.stderr.write(f"\r{label} [{'#' * round(share * _WIDTH):{_WIDTH}}] {state}\x1b[K")
        else:
            sys.stderr.write(f"{label} {state}\n")
        sys.stderr.flush()

    try:
        yield show
    finally:
        if on_terminal:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
