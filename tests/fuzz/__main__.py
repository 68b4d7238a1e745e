"""Runs new cases until the time is up. Prints each that crashes, or whose cost grows faster than its size."""

import argparse
import gc
import itertools
import random
import signal
import sys
import time
import traceback
from collections import Counter

from tests.fuzz.cases import FAMILIES

SIZES = (50, 500, 2000)
SLACK = 2.5  # times the growth in size
NOTICEABLE, ENDLESS = 0.03, 10  # seconds


def give_up(*_):
    raise TimeoutError


def seconds(case):
    """Of the processor, so that other processes do not count."""
    signal.setitimer(signal.ITIMER_VIRTUAL, ENDLESS)
    start = time.process_time()
    case.run()
    return time.process_time() - start


def slowness(make, seed):
    """A case is slow only if it grows too fast twice in a row, or at the largest size."""
    cases = [make(seed, size) for size in SIZES[:2]]
    small, large = map(seconds, cases)
    if large < NOTICEABLE or large / max(small, 1e-4) < 1.5 * cases[1].size / cases[0].size:
        return None
    largest = make(seed, SIZES[2])
    took = seconds(largest)
    if took / min(large, seconds(cases[1])) < SLACK * largest.size / cases[1].size:
        return None
    return f"{cases[1].size:,} bytes took {large:.2f} s, and {largest.size:,} took {took:.2f} s"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("families", nargs="*", help=f"some of: {', '.join(FAMILIES)}; default: all")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="of the first case")
    parser.add_argument("--timed", type=int, default=10, metavar="N", help="time every Nth case")
    arguments = parser.parse_args()
    if unknown := set(arguments.families) - set(FAMILIES):
        parser.error(f"no family is named {unknown.pop()}")
    signal.signal(signal.SIGVTALRM, give_up)
    gc.disable()  # its pauses depend on what earlier cases left
    end, ran, found = time.monotonic() + arguments.seconds, Counter(), set()
    for number, seed in enumerate(itertools.count(arguments.seed)):
        for family in arguments.families or FAMILIES:
            make, ran[family] = FAMILIES[family], ran[family] + 1
            try:
                seconds(make(seed, 2))
                problem = slowness(make, seed) if number % arguments.timed == 0 else None
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)[-3:]
                problem = f"{type(error).__name__} at " + " > ".join(f"{f.name}:{f.lineno}" for f in frames)
            if problem and problem not in found:
                found.add(problem)
                print(f"{family} --seed {seed}: {problem}\n    {make(seed, 2).shown}", flush=True)
        gc.collect(0)
        if time.monotonic() > end:
            break
    print(f"From seed {arguments.seed}: {dict(ran)} cases, {len(found)} problems.")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
