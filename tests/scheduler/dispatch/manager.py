"""MultiKueue's manager with three workers, each in a grid zone of its own name."""

import json

from green_api.objects.kueue import KueueWorkload
from green_api.resources.pod_carbon import PodCarbonStatus
from green_api.stored.checkpoint import read_receipt
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import events
from green_scheduler.core.model.dispatch import Dispatched
from green_scheduler.core.model.kueue import Nominate, WorkloadEvent
from green_scheduler.operator.writers.receipt_queue import PodCarbonQueue
from green_scheduler.operator.writers.receipt_status import note
from tests.scheduler.builders import metadata, policy
from tests.scheduler.queues import KueueDay

# In g/kWh. The order is that of the MultiKueueConfig, in which the cleanest is neither first nor last.
GRIDS = {"east": 600, "north": 100, "west": 200}
# A typical CPU adds 3.5 - 0.74 W, by Cloud Carbon Footprint. So 10 CPUs use this much in an hour.
KWH = 0.0276
MINUTE = 1 / 60


def worker_zone(name, clusters=None, capacity=None, **spec):
    listed = [{"name": each} | ({"capacity": capacity} if capacity else {}) for each in clusters or [name]]
    spec = {"clusters": listed, "source": {"configMap": {"name": name}}, **spec}
    return {"kind": "GridZone", "metadata": metadata(name, uid=name), "spec": spec}


class Manager(KueueDay):
    """Each worker has 100 CPUs unless `quota` says otherwise. `capacity` is what its GridZone says of that.

    A grid is a number, a list of hours, or None for a worker with no zone. The manager's own is at 400 g/kWh.
    """

    def __init__(self, grids=GRIDS, quota=None, capacity=None, checks=None, dispatcher="external", **spec):
        super().__init__([400] * 48, policy(**{"dispatch": {}, **spec}), dispatcher=dispatcher)
        for name, grams in grids.items():
            if grams is not None:
                stated = (capacity or {}).get(name)
                self.show(worker_zone(name, capacity=None if stated is None else {"cpu": stated}))
                self.forecast(grams if isinstance(grams, list) else [grams] * 48, name)
        workers = {name: {"cpu": str((quota or {}).get(name, 100))} for name in grids}
        self.kueue.add_queue(
            "main", {"cpu": "100000"}, namespaces=("default", "other"), workers=workers, checks=checks or {}
        )
        self.run()

    def submit(self, name, cpu="10", **more):
        return super().submit(name, cpu, **more)

    def connect(self, worker, is_connected=True):
        self.kueue.connect(worker, is_connected)
        return self.run()

    def _about(self, kind, name):
        return [each for each in self.all(kind) if each.workload.owner.name == name]

    def offers(self, name):
        """Each list that was nominated for that Job."""
        return [each.clusters for each in self._about(Nominate, name)]

    def notes(self, name, reason="ClustersNominated"):
        return [each.note for each in self._about(WorkloadEvent, name) if each.reason == reason]

    def receipts(self):
        return self.all(Dispatched)


class Books(Manager):
    """Keeps the PodCarbons as the operator would write them, and hands them and the totals to a successor."""

    def __init__(self, *args, **kwargs):
        self.stored, self.queue = {}, PodCarbonQueue()
        super().__init__(*args, **kwargs)
        self.queue.restore([], self.engine.node_of, self.now)

    def carry_out(self, decision):
        super().carry_out(decision)
        if isinstance(decision, Dispatched):
            note(self.queue, decision, self.now)

    def _write(self):
        for key in (f"default/job-{name}" for name in self.jobs):
            if write := self.queue.take(key, self.now):
                merged = self.stored.get(key, {}) | write.status
                self.stored[key] = {field: value for field, value in merged.items() if value is not None}
                PodCarbonStatus.model_validate(self.stored[key])

    def status(self, name):
        self._write()
        return self.stored[f"default/job-{name}"]

    def checkpoint(self):
        self.engine.apply(events.CheckpointDue(self.now))
        return self.engine.checkpoint()

    def savings(self):
        return {key: saving for day in self.checkpoint().days for key, saving in day.savings.items()}

    def total(self):
        return sum(each.grams for each in self.savings().values())

    def stop(self):
        """Until `start`, nothing that happens is written anywhere."""
        self._write()
        self._left = self.checkpoint()
        self.replace_engine(Engine(reporting_only=True))
        return self

    def start(self, has_signals=True, is_kueue_late=False):
        self.queue, engine = PodCarbonQueue(), Engine()
        engine.apply(events.CheckpointRestored(self._left))
        late, apply = [], engine.apply
        if is_kueue_late:
            engine.apply = lambda event: (
                late.append if getattr(event, "model", None) is KueueWorkload else apply
            )(event)
        self.replace_engine(engine, has_signals=has_signals)
        self.run()
        records = (
            {"metadata": {"namespace": "default", "name": key.partition("/")[2]}, "status": status}
            for key, status in self.stored.items()
        )
        found = [read_receipt(json.dumps(each).encode()) for each in records]
        engine.apply(events.ReceiptsRead(found))
        self.queue.restore(found, engine.node_of, self.now)
        engine.apply = apply
        for event in late:
            apply(event)
        return self.run()
