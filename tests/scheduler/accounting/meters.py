"""A World with one node of 10 CPUs, whose stand-in agent draws 100 W idle and 20 W for each busy CPU."""

from copy import deepcopy

import msgspec
import numpy as np

from green_api.readings import Cpu, Gpu, PodReading, Power, Reading
from green_api.stored.checkpoint import Checkpoint
from green_api.times import format_time
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import events
from green_scheduler.core.model.decisions import Settled
from green_scheduler.core.model.series import Series, Signal
from green_scheduler.operator.writers.receipt_status import figures
from tests.scheduler.builders import node, profile, zone
from tests.scheduler.world import START, World


class Metered(World):
    def __init__(self, *objects, grams=360, agent=True, **node_fields):
        self.busy = {}  # CPUs by pod
        self.gpu_watts = {}
        self.system_cpus = 0.0
        self.has_agent, self.sees_gpus = agent, True
        self.drawn = 0.0  # the truth, in joules
        self.uptime = self.joules = self.busy_seconds = self.gpu_joules = 0.0
        self.epoch, self.meter = 0, "rapl"
        self._cpu_seconds, self._gpu_joules, self._signal = {}, {}, None
        machine = node("n", "10", **{"labels": {"zone": "z", "make": "m"}, **node_fields})
        self._fixed = [machine, profile("m", 100, 300), *([zone("z", grams)] if grams else []), *objects]
        super().__init__(*self._fixed)
        self.report()

    def grid(self, steps, **more):
        """By seconds from the start. The last entry ends the series."""
        edges, values = START + np.array(list(steps)), np.array(list(steps.values())[:-1], float)
        self._signal = Signal(Series(edges, values), **more)
        self.engine.apply(events.IntensityKnown("z", self._signal))
        return self

    def start(self, item, cpus, **annotations):
        item["metadata"]["creationTimestamp"] = format_time(self.now)
        self.add(item)
        self.busy[item["metadata"]["name"]] = cpus
        return self

    def end(self, name):
        del self.busy[name]
        return self.delete(name)

    def work(self, seconds, heard=True):
        for second in range(seconds):
            cpus, gpus = sum(self.busy.values()) + self.system_cpus, sum(self.gpu_watts.values())
            self.uptime, self.busy_seconds = self.uptime + 1, self.busy_seconds + cpus
            self.joules += 100 + 20 * cpus + gpus * (self.meter != "rapl")
            self.gpu_joules, self.drawn = self.gpu_joules + gpus, self.drawn + 100 + 20 * cpus + gpus
            for name, used in self.busy.items():
                uid = self.pods[name]["metadata"]["uid"]
                self._cpu_seconds[uid] = self._cpu_seconds.get(uid, 0) + used
                self._gpu_joules[uid] = self._gpu_joules.get(uid, 0) + self.gpu_watts.get(name, 0)
            if not heard:
                self.now += 1
                continue
            self.run(1)
            if second % 2:
                self.report()
            if second % 5 == 4:
                self.engine.apply(events.EstimatesDue())
                self.run()
        return self

    def report(self, **changes):
        if self.has_agent:
            pods = [
                PodReading(uid, used, None, self._gpu_joules[uid]) for uid, used in self._cpu_seconds.items()
            ]
            fields = {
                "uptime_seconds": self.uptime,
                "busy_cpu_seconds": self.busy_seconds,
                "cpus": tuple(map(Cpu, range(10))),
                "power": Power(None, self.meter, self.joules),
                "gpus": (Gpu(energy_joules=self.gpu_joules),) if self.gpu_watts and self.sees_gpus else (),
                "pods": tuple(pods),
            }
            reading = Reading(
                "n", epoch=str(self.epoch), **{"time": format_time(self.now)} | fields | changes
            )
            self.engine.apply(events.ReadingTaken("n", reading, self.now))
        return self.run()

    def restart_agent(self):
        self.epoch, self.uptime, self.joules, self.busy_seconds = self.epoch + 1, 0.0, 0.0, 0.0
        return self

    def checkpoint(self):
        self.engine.apply(events.CheckpointDue(self.now))
        return msgspec.msgpack.encode(self.engine.checkpoint())

    def restart(self, checkpoint, *ended, reads_receipts=True):
        self.engine = Engine()
        self.engine.apply(events.CheckpointRestored(msgspec.msgpack.decode(checkpoint, type=Checkpoint)))
        for item in (*self._fixed, *ended, *deepcopy(list(self.pods.values()))):
            self.show(item)
        if self._signal:
            self.engine.apply(events.IntensityKnown("z", self._signal))
        self.decisions += self.engine.step(self.now, 1)
        if reads_receipts:
            self.engine.apply(events.ReceiptsRead(()))
        return self

    def receipt(self, name):
        statements = [each.statement for each in self.all(Settled)]
        return figures([each for each in statements if each.key.endswith(f"/{name}")][-1])

    def days(self):
        return self.engine.checkpoint().days

    def rows(self):
        [day] = self.days()
        return day.rows

    def total_joules(self):
        return sum(row.figures.joules for row in self.rows().values())

    def metered_joules(self):
        return sum(
            row.figures.joules for group, row in self.rows().items() if group.namespace != "(unmetered)"
        )
