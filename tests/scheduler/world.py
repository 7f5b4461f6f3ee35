"""The simulated cluster, made convenient for tests: its objects are the dicts that `builders` makes."""

import msgspec

from green_api import names
from green_api.objects import devices, others, storage
from green_api.objects.node import Node
from green_api.objects.pod import Pod
from green_api.objects.scalable import Scalable
from green_api.objects.workload import Workload
from green_api.readings import Reading
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import decisions, events
from green_scheduler.core.model.explain import explain
from green_scheduler.core.model.series import Series, Signal
from green_sim.replay.cluster import SimulatedCluster

START = 1_900_000_000.0
_RESOURCES = {
    kind.__name__: kind
    for kind in (CarbonPolicy, GridZone, PowerProfile, CarbonAwareScaler, ConsolidationPolicy)
}


def key_of(item):
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}".lstrip("/")


def model_of(item):
    return next(
        filter(None, (getattr(each, item["kind"], None) for each in (others, storage, devices))), None
    )


def _parse(item, kind):
    if kind in _RESOURCES:
        return _RESOURCES[kind].model_validate(item)
    if "." in kind:
        return msgspec.convert(item, Scalable)
    return msgspec.convert(item, {"Pod": Pod, "Node": Node}.get(kind) or model_of(item) or Workload)


def _merge(item, patch):
    for key, value in patch.items():
        if isinstance(value, dict):
            _merge(item.setdefault(key, {}), value)
        elif value is None:
            item.pop(key, None)
        else:
            item[key] = list(value) if isinstance(value, tuple) else value


class World(SimulatedCluster):
    """The cluster's writes change the test's own dicts.

    Most tests look at what the engine does while it waits for a write, so only Bindings and repins succeed at
    once, and not even those if `confirms` is off. A test makes any other with `write`, or clears `withheld`.
    """

    expects_faults = False  # Otherwise an exception that the engine contains fails the test.

    def __init__(self, *objects, confirms=True):
        super().__init__(Engine(), START)
        self._signals = {}
        self.withheld = {
            *(decisions.Preempt, decisions.PrepareVolumes, decisions.FetchOwner, decisions.Unpin),
            *(decisions.Defer, decisions.Undefer, decisions.Ungate),
        }
        self.confirms = confirms
        self.pods = {}  # By name alone.
        self.decisions = []
        self._dicts = {}
        self.add(*objects)

    def set_signal(self, zone, signal):
        self._signals[zone] = signal
        super().set_signal(zone, signal)

    def set_paused(self, is_paused):
        self._is_paused = is_paused
        self.engine.apply(self._configured())

    def replace_engine(self, engine, *, has_signals=True):
        """Starts another scheduler, which knows only what the objects say."""
        self.engine = engine
        for kind, key in sorted(self.objects, key=lambda each: each[0] == "ConsolidationPolicy"):
            item = self.get(kind, key)
            if kind == "CarbonAwareScaler" and key in self.reviews:
                status = item.status.model_copy(update={"memory": self.reviews[key].memory})
                item = item.model_copy(update={"status": status})
            self.put(item, kind)
        for zone, signal in self._signals.items() if has_signals else ():
            self.set_signal(zone, signal)
        engine.apply(events.ScalingSynced())

    def run_until(self, end):
        """Lets time pass, with a stop wherever the engine or a timer has work."""
        while (wakeup := self.next_wakeup()) <= end:
            self.jump_to(wakeup)
            self.settle()
        self.jump_to(end)

    def part(self, kind):
        """One of the engine's plugins or controllers, for a test of what no decision or query shows."""
        return self.engine._framework.get(kind)

    def add(self, *objects):
        """Show new or changed objects to the engine, and let it do all that it can without waiting."""
        for item in objects:
            self.show(item)
        return self.run()

    def show(self, item, kind=None):
        if isinstance(item, Reading):
            self.engine.apply(events.ReadingTaken(item.node, item, self.now))
            return
        parsed = _parse(item, kind := kind or item["kind"])
        self._dicts[kind, parsed.metadata.key] = item
        if kind == "Pod":
            self.pods[item["metadata"]["name"]] = item
        self.put(parsed, kind)
        if kind == "GridZone" and (fixed := parsed.spec.source.fixed):
            self.set_signal(parsed.metadata.name, Signal(Series.constant(fixed.grams_per_kwh)))

    def get(self, kind, key):
        """A test may have changed its dict since it showed it."""
        stored = super().get(kind, key)
        return _parse(self._dicts[kind, key], kind) if stored and (kind, key) in self._dicts else stored

    def patch(self, kind, key, patch):
        if item := self._dicts.get((kind, key)):
            _merge(item, msgspec.to_builtins(patch))
            self.show(item, kind)
        else:
            super().patch(kind, key, patch)

    def delete(self, *pod_names):
        for name in pod_names:
            self.remove("Pod", key_of(self.pods.pop(name)))
        return self.run()

    def run(self, seconds=0):
        self.run_until(self.now + seconds)
        return self

    def carry_out(self, decision):
        self.decisions.append(decision)
        is_unconfirmed = isinstance(decision, decisions.Bind | decisions.Repin) and not self.confirms
        if not (is_unconfirmed or (isinstance(decision, decisions.Fault) and self.expects_faults)):
            super().carry_out(decision)

    def confirm(self, bind):
        self.write(bind)

    def annotate_cpus(self, name, cpus):
        self.patch("Pod", key_of(self.pods[name]), {"metadata": {"annotations": {names.CPUS: cpus}}})

    def answer(self, owner):
        """As to a FetchOwner."""
        self.engine.apply(events.OwnerFetched(owner["metadata"]["uid"], msgspec.convert(owner, Workload)))
        return self.run()

    def place(self, item):
        """Submit a pod. Returns its node, or None."""
        return self.add(item).node_of(item["metadata"]["name"])

    def pin(self, item):
        """Submit a pod that must find a node. Returns its CPUs."""
        assert self.place(item)
        return item["metadata"]["annotations"][names.CPUS]

    def node_of(self, name):
        return self.pods[name]["spec"].get("nodeName")

    def all(self, kind, name=None):
        return [
            each for each in self.decisions if isinstance(each, kind) and (not name or each.pod.name == name)
        ]

    def victims(self):
        return [each.victim.name for each in self.all(decisions.Preempt)]

    def why_pending(self, name):
        return self.all(decisions.Hold, name)[-1].message

    def why_placed(self, name):
        return explain(self.all(decisions.Bind, name)[-1])
