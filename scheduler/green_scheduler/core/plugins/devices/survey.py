"""On which nodes a pod's claims can be allocated, for all nodes at once.

A `Survey` keeps a verdict for each node, and serves every pod whose claims ask for the same. After a pod has
taken its devices only its node has changed, so the next pod costs one lookup, however many nodes there are.

The first survey for some claims may be long: a selector can be slow, and a search hard. The engine must not
stall, so all work is counted, and done in turns. `Surveys` says who gets them.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from enum import IntEnum
from itertools import islice
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from green_scheduler.core.cache.columns import Categories
from green_scheduler.core.framework.cycle_state import ClusterEvent
from green_scheduler.core.framework.plugin import Controller
from green_scheduler.core.model.devices import Attribute, Device, DeviceClaimSpec
from green_scheduler.core.model.node import Mask
from green_scheduler.core.model.reasons import NotAllocated, Reason
from green_scheduler.core.plugins.devices.inventory import DevicePool, Inventory
from green_scheduler.core.plugins.devices.search import (
    AllocationError,
    Offer,
    Search,
    SearchTooLongError,
    Wanted,
    Way,
    positions,
)
from green_scheduler.core.plugins.devices.selectors import Allowance, OutOfWorkError, Selector

_MAX_SURVEYS = 256
MAX_SURVEYS_OF_GANG = _MAX_SURVEYS // 2  # A gang needs all of its surveys at once.
_KEPT_SECONDS = 600.0  # for a survey that nobody asks for
_MAX_VERDICTS = 1024  # that a survey keeps by what the node offers
_STEPS_PER_UNIT = 2

# Amounts of work, in the units of `Allowance`.
_ATTEMPTS_WORK = 10_000  # for all the attempts of one step: enough to survey 1,000 nodes from nothing
_FREE_WORK = 100  # for any attempt after that: enough for the few nodes that have changed since the last
_TURN_WORK = 1000
_STEP_WORK = 100  # what each step adds for those turns: about as much as an attempt at one pod takes
_SHORT_WORK = 20_000  # A survey that is not done after this much makes way for newer ones.
_SLOW_TURN_WORK = 5000
_QUERY_WORK = 100_000  # for a filter, which cannot wait for turns
_PATIENCE = 1_000_000  # A survey that is not done after this much, about 10 s, is slow.
_REST_SECONDS_PER_UNIT = 0.0001  # All slow ones together then get about a tenth of the time.
# Only the oldest unfinished surveys take turns, so that none is dropped while it is half done.
_NAMESPACES_AT_ONCE = 16
_SURVEYS_PER_NAMESPACE = 2


class Question(NamedTuple):
    """All that the verdicts depend on, apart from the nodes and their devices."""

    claims: tuple[DeviceClaimSpec, ...]
    classes: tuple[tuple[str, tuple[str, ...]], ...]  # the selectors of each class that they name
    # Asks whether the node could ever serve them: as if no device were in use, and no pool being updated.
    # Errors then rule out only the device or the node on which they occur.
    is_lasting: bool


class Verdict(IntEnum):
    UNKNOWN = 0
    FITS = 1
    DOES_NOT_FIT = 2
    PASSED_OVER = 3  # it does not fit, and a device that matches needs a later Kubernetes
    TOO_LONG = 4
    ERROR = 5


_Offers = tuple[Offer, ...]


class Survey:
    def __init__(self, question: Question, inventory: Inventory, selector: Callable[[str], Selector]) -> None:
        self.wanted = Wanted.of(question.claims)
        self.work = 0  # how much has been done since it last served a pod whole
        self.used_at = -math.inf
        self._is_lasting, self._inventory = question.is_lasting, inventory
        self._cluster, self._holders = inventory.cluster, inventory.cache.devices.holders
        classes = dict(question.classes)
        # For each way, its class's selectors and then its own.
        self.selectors = [
            [selector(each) for each in classes[way.request.device_class] + way.request.selectors]
            for way in self.wanted.ways
        ]
        self.unsupported: Reason | None = None  # set by `update`, if we cannot evaluate one of those
        self._uncompiled = list(dict.fromkeys(each for way in self.selectors for each in way))
        self._work_per_node = sum(map(len, self.selectors))
        self._verdicts = self._cluster.table.column(np.int8)
        self._by_offers: dict[_Offers, Verdict] = {}
        self._local = Categories[_Offers](self._cluster.table)
        self._local_as_of = self._cluster.table.column(np.int64)
        self._shared: dict[tuple[DevicePool, ...], _Offers] = {}
        self._shared_as_of = self._complete_as_of = 0

    def nodes(self, verdict: Verdict) -> Mask:
        return np.equal(self._verdicts.values, verdict.value)

    @property
    def is_slow(self) -> bool:
        return self.work >= _PATIENCE

    @property
    def needs_local_devices(self) -> bool:
        """Whether no shared pool has anything for these claims."""
        return not any(self._shared.values())

    def update(self, allowance: Allowance) -> bool:
        """Works out the verdicts that are missing or out of date. Returns whether all are now known."""
        self._inventory.update()
        if self._complete_as_of == self._inventory.version:
            return True
        before = allowance.spent
        try:
            while self._uncompiled:
                if why := self._uncompiled[-1].compile(allowance):
                    self.unsupported = NotAllocated.UNKNOWN_SELECTOR(why)
                    return True
                self._uncompiled.pop()
            self._update(allowance)
            self._complete_as_of = self._inventory.version
        except OutOfWorkError:
            return False
        finally:
            self.work += allowance.spent - before
        return True

    def _update(self, allowance: Allowance) -> None:
        inventory, verdicts, codes = self._inventory, self._verdicts.values, self._inventory.shared.codes
        changed_at = (inventory.pools_changed_at if self._is_lasting else inventory.changed_at).values
        outdated = changed_at > self._local_as_of.values
        verdicts[outdated] = Verdict.UNKNOWN
        shared = self._update_shared(allowance)
        for row in (outdated & (inventory.has_local.values | (self._local.codes > 0))).nonzero()[0].tolist():
            allowance.spend(1)
            local = self._offers(inventory.local.get(row, ()), allowance)
            if self.wanted.attributes:
                local = _with_numbered_values(local, shared[codes.item(row)])
            verdicts[row] = self._verdict(local + shared[codes.item(row)], allowance)
            self._local.set(row, local or None)
            self._local_as_of.values[row] = inventory.version
            allowance.spent += self._work_per_node
        self._local_as_of.values[outdated] = inventory.version
        if not verdicts.all():
            rows = (verdicts == 0).nonzero()[0]
            # Nodes with the same local offers and the same shared pools have one verdict.
            pairs = self._local.codes[rows] * inventory.shared.code_count + codes[rows]
            local_offers = {0: (), **{code: offers for offers, code in self._local.code_of.items()}}
            order = pairs.argsort()
            distinct, starts = np.unique(pairs[order], return_index=True)
            for pair, alike in zip(distinct.tolist(), np.split(rows[order], starts[1:]), strict=True):
                local_code, shared_code = divmod(pair, inventory.shared.code_count)
                verdicts[alike] = self._verdict(local_offers[local_code] + shared[shared_code], allowance)

    def _update_shared(self, allowance: Allowance) -> Mapping[int, _Offers]:
        """Returns the offers of each set of shared pools, by its code. A change voids their verdicts."""
        inventory, before, self._shared = self._inventory, self._shared, {}
        by_code: dict[int, _Offers] = {0: ()}
        try:
            for pools, code in inventory.shared.code_of.items():
                offers = before.get(pools)
                used_at = max(inventory.shared_used_at.get(pool.id, 0) for pool in pools)
                if offers is None or (used_at > self._shared_as_of and not self._is_lasting):
                    offers = self._offers(pools, allowance)
                if offers != before.get(pools):
                    self._verdicts.values[inventory.shared.codes == code] = Verdict.UNKNOWN
                self._shared[pools] = by_code[code] = offers
        except OutOfWorkError:
            self._verdicts.values[~inventory.shared.among(self._shared) & (inventory.shared.codes > 0)] = (
                Verdict.UNKNOWN
            )
            raise
        finally:
            self._shared_as_of = inventory.version
        return by_code

    def _verdict(self, offers: _Offers, allowance: Allowance) -> Verdict:
        if (verdict := self._by_offers.get(offers)) is None:
            allowance.spend(2)
            search = Search(self.wanted, offers)
            try:
                verdict = Verdict.FITS if search.run() is not None else Verdict.DOES_NOT_FIT
            except AllocationError:
                verdict = Verdict.ERROR
            except SearchTooLongError:
                verdict = Verdict.TOO_LONG
            if verdict is Verdict.DOES_NOT_FIT and any(offer.passed_over for offer in offers):
                verdict = Verdict.PASSED_OVER
            allowance.spent += search.steps_taken // _STEPS_PER_UNIT
            if len(self._by_offers) == _MAX_VERDICTS:
                self._by_offers.clear()
            self._by_offers[offers] = verdict
        return verdict

    def offers_on(self, row: int) -> list[tuple[DevicePool, Offer]]:
        """What the node's verdict rests on. The node must have one, so that this is little work."""
        allowance = Allowance(math.inf)
        offered = ((pool, self._offer(pool, allowance)) for pool in self._inventory.pools_of(row))
        return [(pool, offer) for pool, offer in offered if offer]

    def _offers(self, pools: Sequence[DevicePool], allowance: Allowance) -> _Offers:
        return tuple([offer for pool in pools if (offer := self._offer(pool, allowance))])

    def _offer(self, pool: DevicePool, allowance: Allowance) -> Offer | None:
        """None if the pool makes no difference to these claims."""
        size, matching, erring = len(pool.devices), [], []
        passed_over, relevant = sum([1 << position for position in pool.passed_over]), 0
        for selectors in self.selectors:
            passing, errors = 0 if pool.duplicate else (1 << size) - 1, 0
            for selector in selectors:
                passing, new_errors = selector.select(pool, passing, allowance)
                errors |= new_errors
            # A selector may well fail on a device of a later Kubernetes. We then take it to match.
            matching.append(passing | (errors & passed_over))
            erring.append(0 if self._is_lasting else errors & ~passed_over)
            relevant |= passing | errors
        flaw = "" if self._is_lasting else pool.flaw
        if not (relevant or flaw):
            return None
        holders = () if self._is_lasting else self._holders
        in_use = sum([1 << position for position, device in enumerate(pool.devices) if device.id in holders])
        values = tuple([_by_value(pool.devices, relevant, name) for name in self.wanted.attributes])
        return Offer(
            size, tuple(matching), tuple(erring), in_use & relevant, passed_over & relevant, values, flaw
        )

    def selector_error(self, way: Way, device: Device) -> tuple[int, str]:
        """The number of the way's first selector that fails on the device with an error, and that error."""
        results = (each.result(device, Allowance(math.inf)) for each in self.selectors[way.number])
        return next((number, result) for number, result in enumerate(results) if isinstance(result, str))


def _by_value(devices: Sequence[Device], among: int, name: str) -> tuple[tuple[Attribute, int], ...]:
    groups: dict[Attribute, int] = {}
    for position in positions(among):
        if value := devices[position].attributes.get(name):
            groups[value] = groups.get(value, 0) | 1 << position
    return tuple(groups.items())


def _with_numbered_values(local: _Offers, shared: _Offers) -> _Offers:
    """Makes nodes alike that differ only in values such as a card's UUID, by numbering those on each node.

    A constraint asks only whether two values are equal. One that a shared device has too must stay as it is.
    """
    names: dict[Hashable, Hashable] = {
        value: value for offer in shared for each in offer.values for value, _ in each
    }

    def numbered(groups: Iterable[tuple[Hashable, int]]) -> tuple[tuple[Hashable, int], ...]:
        return tuple([(names.setdefault(value, len(names)), devices) for value, devices in groups])

    return tuple([offer._replace(values=tuple(map(numbered, offer.values))) for offer in local])


_Line = dict[str, dict[Question, None]]  # the unfinished surveys of each namespace, the oldest first


class Surveys(Controller):
    """Keeps the latest surveys, and shares out the work on them.

    An attempt may do a little work itself. If that is not enough, its pod waits, and the survey goes on here,
    with the namespaces taking turns. Long surveys have a line of their own, so that a short one never waits
    for one to end. A survey that is not done after `_PATIENCE` is slow. Its pods then make do with the nodes
    that are known, and it gets a turn only after a rest.
    """

    name = "devices"

    def setup(self) -> None:
        self._inventory = self.framework.get(Inventory)
        self._surveys: dict[Question, Survey] = {}  # the most recently used comes last
        self._selectors = WeakValueDictionary[str, Selector]()
        self._short: _Line = {}
        self._long: _Line = {}
        self._turns = 0
        self._debt = 0  # the work of the last turn that the steps since then have not made up for
        self._slow: dict[Question, None] = {}  # those that a filter has found with gaps, in turn
        self._rests_until = -math.inf
        self._attempts = Allowance(_ATTEMPTS_WORK, is_strict=True)

    def of(self, question: Question) -> Survey:
        survey = self._surveys.pop(question, None) or Survey(question, self._inventory, self._selector)
        self._surveys[question], survey.used_at = survey, self.framework.now
        if len(self._surveys) > _MAX_SURVEYS:
            del self._surveys[next(iter(self._surveys))]
        return survey

    def _selector(self, expression: str) -> Selector:
        if (selector := self._selectors.get(expression)) is None:
            selector = self._selectors[expression] = Selector(expression, self._inventory)
        return selector

    def prepare(self, question: Question, survey: Survey, namespace: str) -> ClusterEvent | None:
        """Brings the survey up to date if that is quick. Otherwise returns the event to wait for."""
        if survey.is_slow:
            return None
        if question not in self._short.get(namespace, ()) and question not in self._long.get(namespace, ()):
            self._attempts.units = max(self._attempts.units, self._attempts.spent + _FREE_WORK)
            if survey.update(self._attempts):
                return None
            self._short.setdefault(namespace, {})[question] = None
        return ClusterEvent(question)

    def finished(self, question: Question) -> Survey:
        """Brings the survey up to date for a filter, which cannot wait. A slow one may keep some gaps."""
        survey = self.of(question)
        # A lasting survey has the selectors of the usual one, so it is slow if that is.
        usual = (
            self._surveys.get(question._replace(is_lasting=False), survey) if question.is_lasting else survey
        )
        if survey.update(allowance := Allowance(0 if survey.is_slow or usual.is_slow else _QUERY_WORK)):
            survey.work = 0
        else:
            survey.work = max(survey.work, _PATIENCE)
            self._rest(allowance)
            self._slow[question] = None
        return survey

    def step(self, now: float) -> None:
        while (
            self._surveys and self._surveys[oldest := next(iter(self._surveys))].used_at < now - _KEPT_SECONDS
        ):
            del self._surveys[oldest]
        # While surveys queue up, each further one must not hold up the pods behind it for a whole allowance.
        if self._attempts.spent and not self._short:
            self._attempts = Allowance(_ATTEMPTS_WORK, is_strict=True)
        self._debt = max(self._debt - _STEP_WORK, 0)
        if (self._short or self._long) and not self._debt:
            self._take_turns(allowance := Allowance(_TURN_WORK))
            self._debt = allowance.spent
        if self._slow and self._rests_until <= now:
            # If a pod still waits for it, that pod's next attempt asks for another turn.
            del self._slow[question := next(iter(self._slow))]
            if (survey := self.of(question)).update(allowance := Allowance(_SLOW_TURN_WORK)):
                survey.work = 0
            self._rest(allowance)
            self.framework.announce([ClusterEvent(question)])

    def _rest(self, allowance: Allowance) -> None:
        self._rests_until = max(
            self._rests_until, self.framework.now + allowance.spent * _REST_SECONDS_PER_UNIT
        )

    def _take_turns(self, allowance: Allowance) -> None:
        while (self._short or self._long) and allowance.spent < allowance.units:
            self._turns += 1
            oldest = [
                (line, namespace, question)
                for line in (self._short, self._long)
                for namespace, questions in islice(line.items(), _NAMESPACES_AT_ONCE)
                for question in islice(questions, _SURVEYS_PER_NAMESPACE)
            ]
            (line, namespace, question), is_over = oldest[self._turns % len(oldest)], True
            try:
                is_over = (survey := self.of(question)).update(allowance) or survey.is_slow
            finally:  # After a defect too, so that the pods' own attempts meet it, and say so.
                if is_over:
                    _leave(line, namespace, question)
                    self.framework.announce([ClusterEvent(question)])
            if not is_over and line is self._short and survey.work >= _SHORT_WORK:
                _leave(line, namespace, question)
                self._long.setdefault(namespace, {})[question] = None

    def next_wakeup(self) -> float:
        return -math.inf if self._short or self._long else self._rests_until if self._slow else math.inf


def _leave(line: _Line, namespace: str, question: Question) -> None:
    del line[namespace][question]
    if not line[namespace]:
        del line[namespace]
