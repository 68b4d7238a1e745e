"""What the tests share besides fixtures."""

import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def eventually(predicate, timeout=30, message=None):
    """Polls until `predicate()` is true, and gives its value."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(message or f"Still {value!r} after {timeout} s.")
        time.sleep(pause := min(pause * 1.3, 0.1))
    return value
