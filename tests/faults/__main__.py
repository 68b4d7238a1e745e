"""The long form: `python -m tests.faults`. It exits with 1 if the checker finds a problem."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import chdir

from tests.faults.cluster import SAFEGUARDS, WORKER
from tests.faults.faults import NAMES
from tests.faults.run import Plan, run

_SHOWN = 20


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    for name, about in (
        ("seed", "fixes the faults and the clients' choices"),
        ("turns", "the least to write"),
        ("faults", "besides the model's failures"),
        ("rate", "turns a second"),
        ("workers", "processes"),
        ("patience", "seconds to wait for a recovery"),
    ):
        parser.add_argument(f"--{name}", type=int, default=getattr(Plan, name), help=f"{about} (%(default)s)")
    parser.add_argument(
        "--without", choices=SAFEGUARDS, help="take a safeguard out; the run should then fail"
    )
    parser.add_argument(
        "--kinds", nargs="+", choices=NAMES, default=NAMES, metavar="FAULT", help="only these"
    )
    plan = Plan(**vars(parser.parse_args()))
    if plan.workers < 2 or min(plan.rate, plan.patience) < 1:
        parser.error("a run needs two workers or more, and a rate and patience of 1 or more")

    # The run has its own servers, so it must see neither the developer's settings nor their .env.
    for name in [name for name in os.environ if name.startswith(("TURNFOLD_", "OPENAI_", "PG"))]:
        del os.environ[name]
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as empty, chdir(empty):
        result = run(plan, lambda line: print(line, file=sys.stderr, flush=True))
    report(plan, result, time.monotonic() - started)
    return 1 if result.problems else 0


def report(plan, result, seconds):
    counts = result.counts
    load = f"load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores"
    print(f"\nSeed {plan.seed}, {plan.workers} workers, {seconds:.0f} s, {load}")
    for name, count in sorted(counts.items()):
        print(f"  {name:<24}{count:>9,}")

    lease = WORKER["TURNFOLD_LEASE_SECONDS"]
    print(f"\n{result.faults.total()} faults. Seconds to recover, with a lease of {lease} s:")
    print(f"  {'':<24}{'times':>9}{'median':>9}{'longest':>9}")
    everything = [each for times in result.recoveries.values() for each in times]
    for name, times in [*sorted(result.recoveries.items()), ("all", everything)]:
        if times:
            print(f"  {name:<24}{len(times):>9}{statistics.median(times):>9.2f}{max(times):>9.2f}")

    print(f"\n{result.failures.total():,} model failures:")
    for name, count in sorted(result.failures.items()):
        print(f"  {name:<24}{count:>9,}")

    if calls := counts["model calls"]:
        failed, dropped = calls - counts["good replies"], counts["good replies"] - counts["summaries stored"]
        print(
            f"\nModel calls wasted: {(failed + dropped) / calls:.1%}. {failed / calls:.1%} had to fail, "
            f"and {dropped / calls:.1%} gave a good reply that a fault or an edit overtook."
        )
    print(f"\n{'FAILED' if result.problems else 'Passed'}: {len(result.problems)} problems.")
    for problem in result.problems[:_SHOWN]:
        print(f"  {problem}")


if __name__ == "__main__":
    sys.exit(main())
