"""A World in which time matters: pods come, run for a while and end. Times are hours from MIDNIGHT."""

import heapq
import math

import numpy as np

from green_api import names
from green_api.times import format_time
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import decisions, events
from green_scheduler.core.model.explain import started
from green_scheduler.core.model.series import Series, Signal
from tests.scheduler.builders import node, pod, workload, zone
from tests.scheduler.world import World

HOUR = 3600
MIDNIGHT = 1_900_022_400.0  # Monday 18 March 2030, UTC
GATE = [{"name": names.DEFER_GATE}]
# Clean from 3 to 5 o'clock.
DIP = [400] * 3 + [100] * 2 + [400] * 43


def at(hours):
    return format_time(MIDNIGHT + hours * HOUR)


def task(name, delay="8h", runtime="1h", annotations=None, **fields):
    asked = {key: value for key, value in (("max-delay", delay), ("runtime", runtime)) if value}
    return pod(name, annotations=asked | (annotations or {}), restartPolicy="Never", **fields)


def job(name, **fields):
    return workload("Job", name, **fields)


class Day(World):
    """Unless nodes are given, one large one in the zone `grid`."""

    def __init__(self, grams=DIP, *objects, hour=0):
        self.starts, self._ends, self._shown, self._signals = {}, [], {}, {}
        self.lasts = {}  # hours by pod; any other runs for ever
        super().__init__()
        self.now = MIDNIGHT + hour * HOUR
        if not any(isinstance(item, dict) and item["kind"] == "Node" for item in objects):
            objects = (node("n", cpu="1000", labels={"zone": "grid"}), *objects)
        if grams is not None:
            self.forecast(grams)
        self.add(*objects)

    @property
    def hour(self):
        return (self.now - MIDNIGHT) / HOUR

    def forecast(self, grams, name="grid", step=1, **more):
        """From midnight on. None is a gap."""
        if name not in self._configuration["GridZone"]:
            self.show(zone(name, 0, source={"configMap": {"name": name}}))
        edges = MIDNIGHT + np.arange(len(grams) + 1) * step * HOUR
        signal = Signal(Series(edges, np.array(grams, float)), **more) if len(grams) else None
        self._signals[name] = signal
        self.engine.apply(events.IntensityKnown(name, signal))
        return self.run()

    def show(self, item):
        if isinstance(item, dict):
            item["metadata"].setdefault("creationTimestamp", format_time(round(self.now)))
            self._shown[item["kind"], item["metadata"]["name"]] = item
        super().show(item)

    def restart(self):
        self.engine = Engine()
        for item in list(self._shown.values()):
            self.show(item)
        for name, signal in self._signals.items():
            self.engine.apply(events.IntensityKnown(name, signal))
        return self.run()

    def until(self, hour):
        while self.hour < hour - 1e-6:
            self._pass(hour)
        return self

    def _pass(self, target):
        """To the engine's next turn at most, since that may start a pod that ends sooner."""
        wakeup = self.engine.next_wakeup() or math.inf
        target = min(target, self._ends[0][0] if self._ends else math.inf)
        self.now = max(self.now, min(wakeup, round(MIDNIGHT + target * HOUR, 3)))
        while self._ends and self._ends[0][0] <= self.hour + 1e-6:
            item = self.pods[heapq.heappop(self._ends)[1]]
            item["status"]["phase"] = "Succeeded"
            self.show(item)
        self.run()

    def carry_out(self, decision):
        super().carry_out(decision)
        match decision:
            case decisions.Bind(subject):
                self.starts[subject.name] = round(self.hour, 6)
                if subject.name in self.lasts:
                    heapq.heappush(self._ends, (self.hour + self.lasts[subject.name], subject.name))
            case decisions.Defer(subject, timing):
                item = self.pods[subject.name]
                item["metadata"]["annotations"][names.PLANNED_START] = format_time(timing.start)
                item["status"]["reason"] = names.DEFERRED
                self.show(item)
            case decisions.Ungate(subject):
                item = self.pods[subject.name]
                item["spec"]["schedulingGates"] = [
                    g for g in item["spec"].get("schedulingGates", ()) if g not in GATE
                ]
                self.starts.setdefault(subject.name, round(self.hour, 6))
                self.show(item)

    def start_of(self, item, *others):
        """Submit a pod, and give the hour in which it starts."""
        name = item["metadata"]["name"]
        self.add(*others, item)
        while name not in self.starts and self.hour < 100:
            self._pass(100)
        return self.starts.get(name)

    def planned(self, name):
        return (self.all(decisions.Defer, name)[-1].timing.start - MIDNIGHT) / HOUR

    def why_then(self, name):
        return started(self.all(decisions.Bind, name)[-1].timing)

    def annotate(self, item, **annotations):
        item["metadata"]["annotations"] |= {
            names.PREFIX + k.replace("_", "-"): v for k, v in annotations.items()
        }
        return self.add(item)
