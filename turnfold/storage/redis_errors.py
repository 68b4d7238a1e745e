"""Why Redis failed, and the way out. The library's own words are left out, since they may quote the URL."""

import re

_OLDEST_FOR_WORKERS = (6, 1)  # kombu refuses an earlier redis-py

NO_PERMISSION = "refused this user a key or a command. Its ACL must allow ~QUEUE* and ~_kombu.*"
NO_MONITORING = (
    "does not let this user use channels, or Celery's keys. Folds need neither, but Flower sees no worker. "
    "Add &* and ~*celery* to its ACL, and restart the workers."
)
# Each is looked for in the error's type and words, in this order.
_CAUSES = {
    r"certificate verify failed": (
        "has a certificate that is not trusted, or is for another host. "
        "Check the host in TURNFOLD_REDIS_URL, or add ?ssl_ca_certs=FILE."
    ),
    r"\[SSL|handshake": "failed the TLS handshake. Check the scheme and port in TURNFOLD_REDIS_URL.",
    r"MasterNotFound": (
        "has no master that a sentinel names. "
        "Check the sentinels, and master_name and sentinel_password in TURNFOLD_REDIS_URL."
    ),
    r"^Authentication|WRONGPASS": "refused the password. Check the one in TURNFOLD_REDIS_URL.",
    r"^NoPermission": NO_PERMISSION,
    r"^(Cluster|Moved|Ask)|CROSSSLOT|CLUSTERDOWN|MOVED|cluster mode": (
        "is a Redis Cluster, which Celery cannot use. Point TURNFOLD_REDIS_URL at one server, or at Sentinel."
    ),
    r"^(ReadOnly|MasterDown)|UNBLOCKED": (
        "is a read-only replica. If no failover is under way, point TURNFOLD_REDIS_URL at the primary."
    ),
    r"^OutOfMemory|OOM command": "is out of memory. Free some, or raise its maxmemory.",
    r"^ResponseError": "refused a command. Check TURNFOLD_QUEUE, and the number in TURNFOLD_REDIS_URL.",
    r"^TypeError": "was not asked: TURNFOLD_REDIS_URL has an unknown parameter, or ssl_ ones without rediss://.",
}
_UNREACHABLE = "cannot be reached. Check that it is running, and TURNFOLD_REDIS_URL."


def cause_of(error: BaseException) -> str:
    """The rest of a sentence that begins with "Redis"."""
    said = f"{type(error).__name__}: {error}"
    return next((cause for sign, cause in _CAUSES.items() if re.search(sign, said)), _UNREACHABLE)


def too_old_for_workers() -> str | None:
    import redis

    if redis.VERSION[:2] >= _OLDEST_FOR_WORKERS:
        return None
    advice = "Run `pip install -U redis` where one runs."
    return f"redis-py is {redis.__version__}, and a worker needs 6.1 or later. {advice}"
