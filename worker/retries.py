"""When to try again, and whose fault a failure is. Pure functions."""

from turnfold.errors import ModelError, StorageUnavailable, TurnfoldError
from turnfold.settings import Settings
from turnfold.storage.folds import Lease, Retry

PROVIDER_KINDS = ("unavailable", "rate_limited", "setup")
# A 500 or a 403 can be the provider's state, or its answer to one conversation's text.
_EITHER_KINDS = ("unavailable", "setup")
_LONGEST = 30  # times the first delay
_LONGEST_RETRY_AFTER = 3600


def backoff(failures: int, first: float, chance: float, retry_after: float | None = None) -> float:
    """Doubles up to a cap. `chance`, from 0 to 1, spreads the retries; none comes before `retry_after`."""
    delay = first * min(2.0 ** min(failures, 32), _LONGEST) * (0.5 + chance / 2)
    return max(delay, asked_delay(retry_after) * (1 + chance / 10))


def asked_delay(retry_after: float | None) -> float:
    return min(retry_after or 0, _LONGEST_RETRY_AFTER)


def blames_provider(kind: str, lease: Lease) -> bool:
    """Errors that only one conversation gets, while others fold, must not keep pausing the pool."""
    if kind == "rate_limited":
        # A further 429 is the pool's only while other conversations get them too, and none gets through.
        return lease.attempts == 0 or (lease.provider_failures > 1 and not lease.others_succeeded)
    if kind not in _EITHER_KINDS:
        return False
    if lease.others_succeeded:
        # Once more it may be a second outage. After that it is this conversation.
        return lease.strikes == 0
    return kind == "setup" or lease.attempts == 0 or lease.provider_pauses > 0


def after_failure(
    error: TurnfoldError, refused: int, lease: Lease, settings: Settings, chance: float, paid: bool = False
) -> Retry:
    """`refused` counts the replies that this fold had refused before `error` ended it.

    `paid` is whether it called the model.
    """
    kind = _kind(error)
    if kind == "storage":
        # This is only recorded if Postgres takes other writes. Once, and at no cost, may still be chance.
        own_fault = paid or lease.error_kind == "storage"
    elif kind in _EITHER_KINDS:
        own_fault = lease.others_succeeded and lease.provider_failures == 0
    else:
        own_fault = kind not in ("rate_limited", "adapted")
    strikes = refused + own_fault
    parks = strikes > 0 and lease.strikes + strikes >= settings.max_attempts
    # While the pool is paused, it sets the pace; a long delay of one's own would only slow the recovery.
    paced = kind in ("rate_limited", "setup") and blames_provider(kind, lease)
    asked = getattr(error, "retry_after", None)
    delay = backoff(0 if paced else lease.attempts, settings.retry_seconds, chance, asked)
    if parks:
        delay = max(settings.parked_seconds, asked_delay(asked))
    return Retry(delay, kind, str(error), True, strikes, parks or lease.parked)


def _kind(error: TurnfoldError) -> str:
    if isinstance(error, ModelError):
        return error.kind
    return "storage" if isinstance(error, StorageUnavailable) else "step"
