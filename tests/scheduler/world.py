"""Drives an engine on a virtual clock, with no cluster."""

import msgspec

from green_api import names
from green_api.objects import others, storage
from green_api.objects.node import Node
from green_api.objects.pod import Pod
from green_api.objects.workload import Workload
from green_api.readings import Reading
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import decisions, events
from green_scheduler.core.model.explain import explain
from green_scheduler.core.model.placement import Pin
from green_scheduler.core.model.series import Series, Signal

START = 1_900_000_000.0
_CONFIGURATION = {"CarbonPolicy": CarbonPolicy, "GridZone": GridZone, "PowerProfile": PowerProfile}


def key_of(item):
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}".lstrip("/")


def model_of(item):
    return getattr(others, item["kind"], None) or getattr(storage, item["kind"], None)


class World:
    """Pods are looked up by name alone. Every Binding succeeds at once, unless `confirms` is off."""

    expects_faults = False  # otherwise an exception that the engine contains fails the test

    def __init__(self, *objects, confirms=True):
        self.engine = Engine()
        self.now = START
        self.confirms = confirms
        self.pods = {}
        self.decisions = []
        self._configuration = {kind: {} for kind in _CONFIGURATION}
        self.add(*objects)

    def part(self, kind):
        """One of the engine's plugins or controllers, for a test of what no decision or query shows."""
        return self.engine._framework.get(kind)

    def add(self, *objects):
        """Show new or changed objects to the engine, and let it do all that it can without waiting."""
        for item in objects:
            self.show(item)
        return self.run()

    def show(self, item):
        if isinstance(item, Reading):
            self.engine.apply(events.ReadingTaken(item.node, item, self.now))
        elif item["kind"] == "Pod":
            self.pods[item["metadata"]["name"]] = item
            self.engine.apply(msgspec.convert(item, Pod))
        elif item["kind"] == "Node":
            self.engine.apply(msgspec.convert(item, Node))
        elif item["kind"] in _CONFIGURATION:
            self._configure(item)
        elif model := model_of(item):
            self.engine.apply(events.ObjectSeen(model, key_of(item), msgspec.convert(item, model)))
        else:
            self.engine.apply(
                events.WorkloadSeen(item["kind"], key_of(item), msgspec.convert(item, Workload))
            )

    def _configure(self, item):
        resource = _CONFIGURATION[item["kind"]].model_validate(item)
        self._configuration[item["kind"]][key_of(item)] = resource
        self.engine.apply(events.Configured(*(tuple(each.values()) for each in self._configuration.values())))
        if isinstance(resource, GridZone) and resource.spec.source.fixed:
            series = Series.constant(resource.spec.source.fixed.grams_per_kwh)
            self.engine.apply(events.IntensityKnown(resource.metadata.name, Signal(series)))

    def delete(self, *pod_names):
        for name in pod_names:
            self.engine.apply(events.PodGone(key_of(self.pods.pop(name))))
        return self.run()

    def run(self, seconds=0):
        end = self.now + seconds
        while (wakeup := self.engine.next_wakeup()) is not None and wakeup <= end:
            self.now = max(self.now, wakeup)
            for decision in self.engine.step(self.now, budget=1000):
                self.carry_out(decision)
        self.now = end
        return self

    def carry_out(self, decision):
        if isinstance(decision, decisions.Fault) and not self.expects_faults:
            raise decision.error
        self.decisions.append(decision)
        if isinstance(decision, decisions.Bind) and self.confirms:
            self.confirm(decision)
        elif isinstance(decision, decisions.Repin) and self.confirms:
            self.annotate_cpus(decision.pod.name, decision.cpus)

    def annotate_cpus(self, name, cpus):
        self.pods[name]["metadata"]["annotations"][names.CPUS] = cpus
        self.show(self.pods[name])

    def answer(self, owner):
        """As to a FetchOwner."""
        self.engine.apply(events.OwnerFetched(owner["metadata"]["uid"], msgspec.convert(owner, Workload)))
        return self.run()

    def confirm(self, bind):
        item = self.pods[bind.pod.name]
        item["spec"]["nodeName"] = bind.node
        item["metadata"]["annotations"][names.CPUS] = bind.pin.cpus if isinstance(bind.pin, Pin) else ""
        self.show(item)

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
