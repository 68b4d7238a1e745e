"""Reads the turns that a fold may take."""

from dataclasses import replace

from turnfold.memory.digests import is_by_digests
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy
from turnfold.policy.fold import Backlog, plan
from turnfold.steps.corrections import load_corrections
from turnfold.storage.folds import Lease
from turnfold.storage.statement import Program, Statement
from turnfold.storage.turns import OFFSET_COLUMN, to_turns
from turnfold.storage.views import read_withdrawals

_CHUNK_TURNS, _CHUNK_BYTES = 400, 16 * 2**20
_READ = f"""
SELECT seq, tokens, pinned, at, body, {OFFSET_COLUMN} FROM turnfold.read_turns(
    %(id)s, %(after)s, %(from)s,
    least(%(through)s, turnfold.first_beyond(%(id)s, %(from)s, %(through)s, %(bytes)s) + 1), %(tokens)s
) f
"""


def read_backlog(lease: Lease, policy: Policy, window: int) -> Program[Backlog]:
    """Reads about one window of turns, and more only if that holds no place to cut."""
    summary = replace(lease.summary, corrections=load_corrections(lease.corrections))
    turns, tokens = policy.threshold + _CHUNK_TURNS, max(window, 2 * policy.token_threshold)
    compresses, size = policy.compresses, _CHUNK_BYTES
    withdrawals = (yield from read_withdrawals(lease.conversation_id)) if lease.rebuilding else ()
    withdrawals = tuple(each for each in withdrawals if not is_by_digests(each))  # no summary stores those

    def read(after: int, count_from: int) -> Program[list[Turn]]:
        params = {"id": lease.conversation_id, "after": after, "from": count_from, "tokens": tokens}
        params |= {"through": min(count_from + turns, lease.last_seq), "bytes": size}
        return to_turns((yield Statement(_READ, params, binary=True)))

    while True:
        loaded = yield from read(summary.start_after, summary.read_through)
        dropped = []
        if compresses and summary.covered_through < summary.start_after:
            dropped = yield from read(
                summary.covered_through, summary.resume.seq if summary.resume else summary.covered_through
            )
        backlog = Backlog(
            policy, summary, loaded, lease.last_seq, lease.newest_user, lease.unfolded, dropped, withdrawals
        )
        read_all = all(part[-1].seq == lease.last_seq for part in (loaded, dropped) if part)
        # The second test ends the loop when a rewind has taken turns away since the claim.
        if read_all or turns > 2**40:
            return backlog
        planned = plan(backlog)
        if planned and (planned[1].has_unread(summary) or not compresses):
            return backlog
        turns, tokens, size = turns * 4, min(tokens * 4, 2**60), min(size * 4, 2**60)
