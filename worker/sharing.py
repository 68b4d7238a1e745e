"""How the sweep divides its places in the queue among lanes. Pure functions."""

from collections import Counter
from collections.abc import Iterable, Sequence

from turnfold.storage.lanes import Lane


def share_out(
    lanes: Sequence[Lane], room: int, queued: Iterable[str], *, without_calls: bool = False
) -> dict[Lane, int]:
    """One place for each tenant in turn, as far as slots and quotas allow.

    `queued` has the tenant of each message that is in the queue already.
    """
    by_tenant = Counter(queued)
    endpoint_of = {lane.tenant: lane.endpoint for lane in lanes}
    by_endpoint = Counter(endpoint_of.get(tenant) for tenant in by_tenant.elements())

    def has_room(lane: Lane) -> bool:
        limits = [(lane.free_slots, by_tenant[lane.tenant])]
        if not without_calls:
            limits += [(lane.calls, by_tenant[lane.tenant]), (lane.shared_calls, by_endpoint[lane.endpoint])]
        return all(limit is None or used < limit for limit, used in limits)

    places: Counter[Lane] = Counter()
    while room > 0 and (lanes := [lane for lane in lanes if has_room(lane)]):
        served = set()
        for lane in sorted(lanes, key=places.__getitem__):
            if room > 0 and lane.tenant not in served and has_room(lane):
                served.add(lane.tenant)
                places[lane] += 1
                by_tenant[lane.tenant] += 1
                by_endpoint[lane.endpoint] += 1
                room -= 1
    return dict(places)


def waits_for_a_slot(lane: Lane) -> bool:
    """Whether its tenant's own limit may be all that holds it back, which the end of any fold can change."""
    return lane.free_slots is not None and lane.running + lane.free_slots > 0 and lane.calls != 0
