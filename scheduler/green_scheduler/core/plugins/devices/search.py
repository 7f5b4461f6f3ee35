"""The search for devices that meet all of a pod's claims on one node.

It gives the verdict of kube-scheduler's allocator (`k8s.io/dynamic-resource-allocation/structured`), which
goes depth first: claims in the pod's order, then requests, then the ways to meet one, then each device.
The first complete answer wins. A selector's error counts only if the search comes to that device.

That allocator tries every permutation, so 16 of 15 equal devices take it for ever. This one leaves out what
cannot change the verdict: other orders of the same devices, a device just like one that has failed, a state
that has failed before, and a branch with too few devices left.

A set of devices is an integer with one bit for each, in the order in which kube-scheduler would try them.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Literal, NamedTuple

from green_scheduler.core.model.devices import MAX_DEVICES, DeviceClaimSpec, DeviceRequest

# A search that has taken this many steps, of a few microseconds each, gives up.
MAX_STEPS = 10_000

Flaw = Literal["", "incomplete", "invalid"]


class Offer(NamedTuple):
    """One pool's devices, as far as they matter to the claims. Equal offers lead to equal verdicts."""

    size: int
    matching: tuple[int, ...]  # for each way, the devices that pass its selectors
    erring: tuple[int, ...]  # for each way, those on which a selector fails with an error
    in_use: int
    passed_over: int  # those that we give to nobody, as they need a later Kubernetes
    values: tuple[tuple[tuple[Hashable, int], ...], ...]  # for each constraint, the devices with each value
    flaw: Flaw


class Way(NamedTuple):
    """One way to meet a request."""

    number: int  # among all the ways of all the claims
    claim: int
    request: DeviceRequest
    constraints: tuple[int, ...]  # the numbers of those that cover it


class Wanted(NamedTuple):
    """The requests of some claims, as one list."""

    steps: tuple[tuple[Way, ...], ...]  # for each request, its ways
    ways: tuple[Way, ...]
    attributes: tuple[str, ...]  # for each constraint

    @classmethod
    def of(cls, claims: Sequence[DeviceClaimSpec]) -> "Wanted":
        steps: list[tuple[Way, ...]] = []
        ways: list[Way] = []
        attributes: list[str] = []
        for claim, spec in enumerate(claims):
            constraints = list(enumerate(spec.constraints, len(attributes)))
            attributes += (each.attribute for each in spec.constraints)
            for requests in spec.requests:
                first = len(ways)
                for request in requests:
                    covering = tuple(
                        number for number, each in constraints if request.is_among(each.requests)
                    )
                    ways.append(Way(len(ways), claim, request, covering))
                steps.append(tuple(ways[first:]))
        return cls(tuple(steps), tuple(ways), tuple(attributes))


class AllocationError(Exception):
    """What makes kube-scheduler give up the pod's whole attempt, and not just this node."""

    def __init__(
        self, cause: Literal["selector", "pool", "constraint", "count"], way: Way, position: int
    ) -> None:
        self.cause, self.way = cause, way
        self.position = position  # the number of the device, or of the pool; for a count, that count


class SearchTooLongError(Exception):
    pass


class Choice(NamedTuple):
    way: Way
    devices: int


def positions(devices: int) -> Iterator[int]:
    while devices:
        yield (lowest := devices & -devices).bit_length() - 1
        devices ^= lowest


def _first(devices: int) -> int:
    return devices & -devices


class _State(NamedTuple):
    """What the choices so far leave to the later ones."""

    taken: int = 0  # by any of the claims, with admin access or without
    own: int = 0  # by the claim at hand
    allowed: tuple[int, ...] = ()  # for each constraint, the devices that can still meet it


class Search:
    def __init__(self, wanted: Wanted, offers: Sequence[Offer]) -> None:
        self.steps_taken = 0
        self._wanted, self._offers = wanted, offers
        self._matching, self._erring = [0] * len(wanted.ways), [0] * len(wanted.ways)
        self._in_use = self._passed_over = start = 0
        values: list[dict[Hashable, int]] = [{} for _ in wanted.attributes]
        for offer in offers:
            for number, (matching, erring) in enumerate(zip(offer.matching, offer.erring, strict=True)):
                self._matching[number] |= matching << start
                self._erring[number] |= erring << start
            for groups, offered in zip(values, offer.values, strict=True):
                for value, devices in offered:
                    groups[value] = groups.get(value, 0) | devices << start
            self._in_use |= offer.in_use << start
            self._passed_over |= offer.passed_over << start
            start += offer.size
        self._groups = [list(groups.values()) for groups in values]
        self._invalid = next((number for number, each in enumerate(offers) if each.flaw == "invalid"), None)
        self._steps = wanted.steps
        self._pick: Callable[[int], int] = _first
        self._failed: set[Hashable] = set()
        self._twins: dict[int, int] = {}  # for each device, those that are alike before any is taken
        # Whether taking all devices ends in an error depends on their order, so then no two are alike.
        self._order_matters = any(way.constraints and way.request.wanted is None for way in wanted.ways)
        # A hopeless branch must be searched all the same if it may hold an error.
        self._may_err = any(self._erring) or self._invalid is not None or self._order_matters

    def run(self) -> list[Choice] | None:
        """Returns the devices for each request, or None if there are none. It may raise either error."""
        self._check()
        return self._start()

    def refine(self, found: list[Choice], pick: Callable[[int], int]) -> list[Choice]:
        """Meets the requests again, with the devices that `pick` prefers.

        `pick` gets a set of devices, and returns the best of them. No request is met in a later way than it
        was by `run`. It may be met in an earlier one, if the other requests now leave a device for that.
        """
        pairs = zip(self._wanted.steps, found, strict=True)
        self._steps = tuple(ways[: ways.index(choice.way) + 1] for ways, choice in pairs)
        self._pick = pick
        self._erring, self._invalid, self._may_err = [0] * len(self._erring), None, False
        self.steps_taken = 0
        try:
            return self._start() or found
        except (AllocationError, SearchTooLongError):
            return found

    def _start(self) -> list[Choice] | None:
        self._failed.clear()
        self._twins.clear()
        return self._meet(0, _State(allowed=tuple(map(sum, self._groups))))

    def _count(self, way: Way) -> int:
        return self._matching[way.number].bit_count() if way.request.wanted is None else way.request.wanted

    def _check(self) -> None:
        """What kube-scheduler finds before it searches. To take all devices, it must know them all."""
        flawed = next((number for number, each in enumerate(self._offers) if each.flaw), None)
        least: dict[int, int] = {}
        for ways in self._steps:
            for way in ways:
                if way.request.wanted is None and flawed is not None:
                    raise AllocationError("pool", way, flawed)
                if way.request.wanted is None and (erring := self._erring[way.number]):
                    raise AllocationError("selector", way, next(positions(erring)))
            for way in ways[:1]:
                least[way.claim] = least.get(way.claim, 0) + min(map(self._count, ways))
                if least[way.claim] > MAX_DEVICES:
                    raise AllocationError("count", way, least[way.claim])

    def _meet(self, step: int, state: _State) -> list[Choice] | None:
        """Meets this request and all the later ones."""
        if step == len(self._steps):
            return []
        ways = self._steps[step]
        if step and ways and ways[0].claim != self._steps[step - 1][0].claim:
            state = state._replace(own=0)
        if (step, state) in self._failed or not (self._may_err or self._has_enough(step, state)):
            return None
        for way in ways:
            count = self._count(way)
            if not count or state.own.bit_count() + count > MAX_DEVICES:
                continue
            if way.request.wanted is None:
                outcomes = self._all(way, state)
            else:
                outcomes = self._some(way, count, self._available(way, state), state)
            for after in outcomes:
                if (rest := self._meet(step + 1, after)) is not None:
                    return [Choice(way, after.own & ~state.own), *rest]
        self._failed.add((step, state))
        return None

    def _available(self, way: Way, state: _State) -> int:
        """Admin access may take any device, but no claim gets one twice."""
        held = state.own if way.request.admin_access else self._in_use | state.taken
        return ~(held | self._passed_over)

    def _all(self, way: Way, state: _State) -> Iterator[_State]:
        available = self._available(way, state)
        for position in positions(self._matching[way.number]):
            self._step()
            if not available & (device := 1 << position):
                return
            if not self._meeting_constraints(way, device, state):
                raise AllocationError("constraint", way, position)
            state = self._with(way, device, state)
        yield state

    def _some(self, way: Way, count: int, available: int, state: _State) -> Iterator[_State]:
        """Yields the state after each choice of so many of the available devices that is worth trying."""
        if not count:
            yield state
            return
        erring = self._erring[way.number] & available
        candidates = self._meeting_constraints(way, self._matching[way.number] & available, state)
        while candidates.bit_count() >= count:
            self._step()
            device = self._pick(candidates)
            if erring & (device - 1):
                break
            yield from self._some(
                way, count - 1, (candidates | erring) & ~device, self._with(way, device, state)
            )
            candidates &= ~self._alike(device, state)
        # Before it gives up, kube-scheduler has looked at every available device, and into every pool.
        if erring:
            raise AllocationError("selector", way, next(positions(erring)))
        if self._invalid is not None:
            raise AllocationError("pool", way, self._invalid)

    def _meeting_constraints(self, way: Way, devices: int, state: _State) -> int:
        for number in way.constraints:
            devices &= state.allowed[number]
        return devices

    def _with(self, way: Way, device: int, state: _State) -> _State:
        allowed = list(state.allowed)
        for number in way.constraints:
            allowed[number] = next(group for group in self._groups[number] if group & device)
        return _State(state.taken | device, state.own | device, tuple(allowed))

    def _alike(self, device: int, state: _State) -> int:
        """The devices that no request and no constraint can tell from this one."""
        if (alike := self._twins.get(device)) is None:
            alike = device if self._order_matters else -1
            for devices in (*self._matching, *self._erring, self._in_use):
                alike &= devices if devices & device else ~devices
            for groups in self._groups:
                alike &= next((group for group in groups if group & device), 0) or ~sum(groups)
            self._twins[device] = alike
        return alike & (state.taken if state.taken & device else ~state.taken)

    def _has_enough(self, step: int, state: _State) -> bool:
        """Whether enough devices are left for each remaining request, and for all of them together."""
        free, needed, usable = ~(self._in_use | self._passed_over | state.taken), 0, 0
        for ways in self._steps[step:]:
            self._step()
            counts = []
            for way in ways:
                if way.request.admin_access:
                    counts.append(0)
                    continue
                devices = self._meeting_constraints(way, self._matching[way.number] & free, state)
                # A constraint that one of all the devices breaks is an error, and so never comes here.
                if devices.bit_count() >= self._count(way):
                    counts.append(self._count(way))
                    usable |= devices
            if not counts:
                return False
            needed += min(counts)
        return needed <= usable.bit_count()

    def _step(self) -> None:
        self.steps_taken += 1
        if self.steps_taken > MAX_STEPS:
            raise SearchTooLongError
