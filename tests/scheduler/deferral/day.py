"""A World in which time matters: pods come, run for a while and end. Times are hours from MIDNIGHT."""

import numpy as np

from green_api import names
from green_api.times import format_time
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import decisions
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
        self.starts = {}
        self.lasts = {}  # hours by pod; any other runs for ever
        super().__init__()
        self.withheld -= {decisions.Defer, decisions.Ungate}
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
        self.set_signal(name, Signal(Series(edges, np.array(grams, float)), **more) if len(grams) else None)
        return self.run()

    def show(self, item, kind=None):
        if isinstance(item, dict):
            item["metadata"].setdefault("creationTimestamp", format_time(round(self.now)))
        super().show(item, kind)

    def restart(self):
        self.replace_engine(Engine())
        return self.run()

    def until(self, hour):
        self.run_until(round(MIDNIGHT + hour * HOUR, 3))
        return self

    def carry_out(self, decision):
        super().carry_out(decision)
        if isinstance(decision, decisions.Ungate):
            self.starts.setdefault(decision.pod.name, round(self.hour, 6))
        elif isinstance(decision, decisions.Bind):
            pod = decision.pod
            self.starts[pod.name] = round(self.hour, 6)
            if pod.name in self.lasts:
                end = round(self.now + self.lasts[pod.name] * HOUR, 3)
                self.call_at(end, lambda: self.patch("Pod", pod.key, {"status": {"phase": "Succeeded"}}))

    def start_of(self, item, *others):
        """Submit a pod, and give the hour in which it starts."""
        name = item["metadata"]["name"]
        self.add(*others, item)
        while name not in self.starts and self.hour < 100:
            self.run_until(min(self.next_wakeup(), MIDNIGHT + 100 * HOUR))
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
