"""When to try again, and whose fault a failure is. Pure functions."""

from turnfold.errors import ModelError, TurnfoldError
from turnfold.settings import Settings
from turnfold.storage.folds import Lease, Setback

PROVIDER_KINDS = ("unavailable", "rate_limited", "setup")
_LONGEST = 30  # times the first delay
_LONGEST_RETRY_AFTER = 3600


def backoff(failures: int, first: float, chance: float, retry_after: float | None = None) -> float:
    """Doubles up to a cap. `chance`, from 0 to 1, spreads the retries; none comes before `retry_after`."""
    delay = first * min(2.0 ** min(failures, 32), _LONGEST) * (0.5 + chance / 2)
    return max(delay, asked_delay(retry_after) * (1 + chance / 10))


def asked_delay(retry_after: float | None) -> float:
    return min(retry_after or 0, _LONGEST_RETRY_AFTER)


def blames_provider(kind: str, lease: Lease) -> bool:
    """Errors that only one conversation gets, while others fold, must not pause the pool."""
    if kind != "unavailable":
        return kind in PROVIDER_KINDS
    return lease.attempts == 0 or (lease.pool_pauses > 0 and not lease.others_succeeded)


def setback(error: TurnfoldError, refused: int, lease: Lease, settings: Settings, chance: float) -> Setback:
    """`refused` counts the replies that this fold had refused before `error` ended it."""
    kind: str = error.kind if isinstance(error, ModelError) else "step"
    if kind == "unavailable":
        own_fault = lease.others_succeeded and lease.pool_pauses == 0
    else:
        own_fault = kind not in (*PROVIDER_KINDS, "adapted")
    strikes = refused + own_fault
    parked = strikes > 0 and lease.strikes + strikes >= settings.max_attempts
    # While the pool is paused, it sets the pace; a long delay of one's own would only slow the recovery.
    failures = 0 if kind in ("setup", "rate_limited") else lease.attempts
    delay = backoff(failures, settings.retry_seconds, chance, getattr(error, "retry_after", None))
    return Setback(settings.parked_seconds if parked else delay, kind, str(error), True, strikes, parked)
