"""Chooses a pod's devices on its node, and writes them down as the API has them, or explains an error."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from green_api.objects import devices as api
from green_api.objects.meta import Expression
from green_api.objects.node import NodeSelector, NodeSelectorTerm
from green_scheduler.core.model.devices import MAX_DEVICES, DeviceClaim, DeviceClass, DeviceSlice
from green_scheduler.core.model.reasons import NotAllocated, Reason
from green_scheduler.core.plugins.devices.search import AllocationError, Choice, Search, positions
from green_scheduler.core.plugins.devices.survey import Survey


class NodeAllocator:
    """Repeats the search behind one node's verdict, to learn what the survey does not keep."""

    def __init__(self, survey: Survey, row: int, claims: Sequence[DeviceClaim]) -> None:
        offered = survey.offers_on(row)
        self._survey, self._claims = survey, claims
        self._pools = [pool for pool, _ in offered]
        self._devices = [(pool, device) for pool in self._pools for device in pool.devices]
        self._search = Search(survey.wanted, [offer for _, offer in offered])

    def allocate(
        self, classes: Mapping[str, DeviceClass], ranks: Mapping[str, float]
    ) -> list[api.Allocation]:
        """An allocation for each claim, on a node that fits. `ranks` has its best devices lowest, by name."""
        found = self._search.run()
        assert found is not None
        choices = self._search.refine(found, self._preference(ranks))
        return [
            self._allocation(claim, [each for each in choices if each.way.claim == number], classes)
            for number, claim in enumerate(self._claims)
        ]

    def _preference(self, ranks: Mapping[str, float]) -> Callable[[int], int]:
        """Of equal devices we take the last. kube-scheduler takes the first, so the two seldom collide.

        The node's own devices go before those that other nodes could use too.
        """
        tiers: dict[tuple[bool, float], int] = {}
        for position, (pool, device) in enumerate(self._devices):
            tier = not pool.is_local, ranks.get(device.id.device, 0.0) if pool.is_local else 0.0
            tiers[tier] = tiers.get(tier, 0) | 1 << position
        best_first = [devices for _, devices in sorted(tiers.items())]
        return lambda among: 1 << next(among & each for each in best_first if among & each).bit_length() - 1

    def _allocation(
        self, claim: DeviceClaim, choices: Sequence[Choice], classes: Mapping[str, DeviceClass]
    ) -> api.Allocation:
        requests = [choice.way.request for choice in choices]
        chosen = [
            (way.request, *self._devices[each]) for way, devices in choices for each in positions(devices)
        ]
        results = (
            api.AllocatedDevice(each.name, *device.id, each.admin_access) for each, _, device in chosen
        )
        config = [
            api.Configuration(
                "FromClass", tuple(each.name for each in requests if each.device_class == name), own.opaque
            )
            for name in dict.fromkeys(each.device_class for each in requests)
            for own in classes[name].config
        ]
        config += (
            replace(own, source="FromClaim")
            for own in claim.config
            if not own.requests or any(each.is_among(own.requests) for each in requests)
        )
        nodes = _reaching([pool.slice_of(device) for _, pool, device in chosen])
        return api.Allocation(api.AllocatedDevices(tuple(results), tuple(config)), nodes)

    def why_error(self) -> Reason:
        """Explains the verdict of a node on which the search fails with an error."""
        try:
            self._search.run()
        except AllocationError as error:
            return self._explain(error)
        raise AssertionError("the search gave another verdict the second time")

    def _explain(self, error: AllocationError) -> Reason:
        claim, request = self._claims[error.way.claim].name, error.way.request
        if error.cause == "count":
            return NotAllocated.TOO_MANY(claim, error.position, MAX_DEVICES)
        if error.cause == "pool":
            pool = self._pools[error.position]
            if pool.duplicate:
                return NotAllocated.INVALID_POOL(str(pool), pool.duplicate)
            return NotAllocated.INCOMPLETE_POOL(claim, request.name, str(pool))
        _, device = self._devices[error.position]
        if error.cause == "constraint":
            return NotAllocated.CONSTRAINT(claim, request.name, str(device.id))
        number, message = self._survey.selector_error(error.way, device)
        own_from = len(self._survey.selectors[error.way.number]) - len(request.selectors)
        if number < own_from:
            return NotAllocated.SELECTOR_ERROR(
                f"class {request.device_class}", number, message, str(device.id)
            )
        where = f"claim {claim}, request {request.name}"
        return NotAllocated.SELECTOR_ERROR(where, number - own_from, message, str(device.id))


def _reaching(slices: Sequence[DeviceSlice]) -> NodeSelector | None:
    """The nodes that can reach all of the slices. None if all nodes can."""
    if node := next((each.node for each in slices if each.node), ""):
        return NodeSelector((NodeSelectorTerm(match_fields=(Expression("metadata.name", "In", (node,)),)),))
    terms = [
        term for each in slices if each.node_selector for term in each.node_selector.node_selector_terms or ()
    ]
    joined = NodeSelectorTerm(
        _distinct(each for term in terms for each in term.match_expressions),
        _distinct(each for term in terms for each in term.match_fields),
    )
    return NodeSelector((joined,)) if joined.match_expressions or joined.match_fields else None


def _distinct(requirements: Iterable[Expression]) -> tuple[Expression, ...]:
    return tuple({(each.key, each.operator, frozenset(each.values)): each for each in requirements}.values())
