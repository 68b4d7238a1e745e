from dataclasses import replace

from tests.faults.faults import NAMES
from tests.faults.model import FAILURES
from tests.faults.run import Plan, run

# The first is the slowest, and has a test of its own. The second is what the run starts with.
KINDS = tuple(name for name in NAMES if name not in ("fail_over_redis", "read_committed"))
SHORT = Plan(turns=2000, kinds=KINDS, faults=len(KINDS), rate=150, conversations=20, failure_seconds=0.3)
FEW = replace(SHORT, turns=0, rate=50, failures=(), call_seconds=120)


def subjects(result):
    return {problem.partition(":")[0] for problem in result.problems}


def test_nothing_is_lost_under_every_fault_and_model_failure():
    result = run(SHORT)
    assert result.problems == []
    assert set(result.faults) == set(KINDS)
    assert set(result.failures) >= set(FAILURES)
    assert result.counts["turns"] >= SHORT.turns
    assert min(result.counts["contexts checked"], result.counts["summaries stored"]) >= 50
    assert min(result.counts[name] for name in ("forks", "users erased", "tenants erased")) >= 1


def test_the_run_fails_without_the_lease_check():
    result = run(replace(FEW, without="lease", kinds=("freeze_worker", "delete_in_flight"), faults=2))
    # Late replies were stored, and one brought a deleted conversation's summary back.
    assert subjects(result) >= {"overtaken", "summary"}


def test_the_run_fails_without_the_sweep():
    result = run(replace(FEW, without="sweep", kinds=("kill_worker",), faults=1, patience=2))
    assert "unfolded" in subjects(result)
