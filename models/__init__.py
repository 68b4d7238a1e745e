"""The tables in the schema `turnfold`, for your own queries. Write to them only through Turnfold."""

from turnfold.models import index
from turnfold.models.accounts import tenant_limits, usage
from turnfold.models.base import metadata
from turnfold.models.digests import turn_digests
from turnfold.models.folds import facts, summaries
from turnfold.models.history import conversations, policies, turns
from turnfold.models.keys import api_keys
from turnfold.models.shared import call_counts, endpoints, pool, quota_waits, recent_calls, workers

__all__ = [
    "api_keys",
    "call_counts",
    "conversations",
    "endpoints",
    "facts",
    "index",
    "metadata",
    "policies",
    "pool",
    "quota_waits",
    "recent_calls",
    "summaries",
    "tenant_limits",
    "turn_digests",
    "turns",
    "usage",
    "workers",
]
