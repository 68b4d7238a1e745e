"""Joins a file's added and forgotten facts to those that a conversation has. Nothing forgotten comes back."""

from functools import reduce

from turnfold.policy.correcting import with_added, with_forgotten, without
from turnfold.policy.view import Summary
from turnfold.steps.corrections import Corrections, Forgotten, check_items
from turnfold.storage import corrections as stored
from turnfold.storage.corrections import Change, Holder, Source
from turnfold.storage.statement import Program


def read_corrections(items: object, size: int) -> Corrections:
    """They meet the limits of `remember` and `forget`, and name no turn past the last, which is `size`."""
    given = check_items(items)
    forgotten = {
        each.id: each._replace(seq=each.seq if each.seq <= size else 0, through=min(each.through, size))
        for each in given.forgotten
    }
    added = (each._replace(seq=min(each.seq, size)) for each in given.added)
    return reduce(with_added, added, Corrections(forgotten=tuple(forgotten.values())))


def joined(own: Corrections, given: Corrections) -> Corrections:
    """What only one side has forgotten goes from the other's added facts too."""
    own, given = (
        reduce(with_forgotten, _forgotten_only_in(given, own), own),
        reduce(with_forgotten, _forgotten_only_in(own, given), given),
    )
    known = {each.id for each in own.added}
    return reduce(with_added, (each for each in given.added if each.id not in known), own)


def restore_corrections(key: str, given: Corrections) -> Program[None]:
    for_one = Source(key)
    while holders := (yield from stored.holders(for_one)):
        [holder] = holders
        if (corrections := joined(holder.corrections, given)) == holder.corrections:
            return
        new = _forgotten_only_in(given, holder.corrections)
        summaries = (yield from _rewritten(holder, new)) if new else None
        if (yield from stored.store(for_one, [Change(holder, corrections, summaries)])) is not None:
            return


def _forgotten_only_in(these: Corrections, others: Corrections) -> list[Forgotten]:
    known = {each.id for each in others.forgotten}
    return [each for each in these.forgotten if each.id not in known]


def _rewritten(holder: Holder, forgotten: list[Forgotten]) -> Program[list[Summary]]:
    changed: list[Summary] = []
    last_read = 0
    while page := (yield from stored.summaries_after(holder.conversation_id, last_read)):
        changed += (left for each in page if (left := without(each, forgotten, holder.policy)) is not each)
        last_read = page[-1].number
    return changed
