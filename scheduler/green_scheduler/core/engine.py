"""The scheduler's brain: events go in, decisions come out, and the caller says what time it is."""

import math
from typing import assert_never

from green_api import names
from green_api.objects.node import Node as SeenNode
from green_api.objects.pod import Pod as SeenPod
from green_scheduler.core import events
from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.node import Node
from green_scheduler.core.cluster.owners import Owners
from green_scheduler.core.cores.pins import Pins
from green_scheduler.core.decisions import Bind, Decision, FetchOwner, Hold
from green_scheduler.core.filters.filters import Filters
from green_scheduler.core.filters.rule import NODE_CHANGED
from green_scheduler.core.policy.settings import Policies
from green_scheduler.core.power.curves import Curves
from green_scheduler.core.power.zones import Zones
from green_scheduler.core.queue.queue import RETRY_SECONDS, Change, Queue, Unit
from green_scheduler.core.roster import Roster
from green_scheduler.core.scores.load import Load
from green_scheduler.core.scores.ranking import Ranker


class Engine:
    """The same events in the same order always give the same decisions."""

    def __init__(self, scheduler_name: str = names.SCHEDULER_NAME, namespace: str = names.NAMESPACE) -> None:
        self._decisions: list[Decision] = []
        self._queue = Queue()
        self._owners = Owners()
        self.cluster = cluster = Cluster()
        self.policies = Policies(namespace)
        self.zones = Zones(cluster)
        self.curves = Curves(cluster)
        self._filters = Filters(cluster)
        self._load = Load(cluster)
        self._pins = Pins(cluster)
        self._ranker = Ranker(cluster, self._load, self.zones, self.curves)
        self.roster = Roster(scheduler_name, cluster, self._filters, self._queue, self._decisions)

    def apply(self, event: events.Event) -> None:  # noqa: C901
        match event:
            case SeenPod():
                self.roster.seen(event)
            case events.PodGone(key):
                self.roster.gone(key)
            case SeenNode():
                if self.cluster.set_node(event.metadata.name, Node.of(event)):
                    self._queue.announce([NODE_CHANGED])
            case events.NodeGone(name):
                self.cluster.set_node(name, None)
            case events.WorkloadSeen(kind, key, workload):
                if self._owners.watched(kind, key, workload) and workload:
                    self._queue.announce([Change(workload.metadata.uid)])
            case events.OwnerFetched(uid, workload):
                self._owners.fetched(uid, workload)
                self._queue.announce([Change(uid)])
            case events.Configured(policies, zones, profiles):
                self.policies.replace(policies)
                self.zones.replace(zones)
                self.curves.replace(profiles)
            case events.IntensityKnown(zone, series):
                self.zones.set_series(zone, series)
            case events.ReadingTaken(node, reading):
                row = self.cluster.row_of.get(node)
                if row is not None and self.cluster.present[row]:
                    self._load.read(row, reading)
                    self.roster.check_pins(row, reading.pods if reading else ())
            case events.BindFailed():
                self.roster.bind_failed(event)
            case _:
                assert_never(event)

    def step(self, now: float, budget: int) -> list[Decision]:
        """Try up to `budget` waiting units, and hand over all that was decided since the last step."""
        for _ in range(budget):
            if (unit := self._queue.pop(now)) is None:
                break
            self._attempt(unit, now)
        decisions = self._decisions.copy()
        self._decisions.clear()
        return decisions

    def next_wakeup(self) -> float | None:
        """When `step` next has work, unless an event comes first. A time in the past means now."""
        return -math.inf if self._decisions else self._queue.next_wakeup()

    def _attempt(self, unit: Unit, now: float) -> None:
        (pod,) = unit.pods
        if pod.shape.unsupported:
            advice = "remove that, or leave the pod to the default scheduler"
            message = f"this scheduler does not support {' or '.join(pod.shape.unsupported)}; {advice}"
            self.roster.hold(Hold(pod, "Unsupported", message))
            return
        chain = self._owners.chain(pod, now)
        if chain.missing and chain.ask:
            self._decisions.append(FetchOwner(pod.namespace, chain.missing))
        if chain.missing and chain.wait_until:
            self._queue.park(unit, [Change(chain.missing.uid)], until=chain.wait_until)
            return
        settings = self.policies.settings(pod, chain)
        self.roster.complain(pod, settings.complaints)
        verdict = self._filters.check(pod, settings)
        if not verdict.feasible.any():
            rejection = verdict.rejection()
            self.roster.hold(Hold(pod, "Unschedulable", rejection.message))
            unit.not_before = now + RETRY_SECONDS
            self._queue.park(unit, [*rejection.waits, *(Change(owner.uid) for _, owner in chain.owners)])
            return
        ranking = self._ranker.rank(pod, settings, verdict.feasible, now)
        pin = self._pins.decide(pod, settings, ranking.row, self._load.processors.get(ranking.row))
        self.roster.assume(Bind(pod, self.cluster.names[ranking.row], pin, ranking, chain.missing))
