"""MultiKueue's manager with three workers, each in a grid zone of its own name."""

from green_scheduler.core.model.dispatch import Dispatched
from green_scheduler.core.model.kueue import Nominate, WorkloadEvent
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

    def __init__(self, grids=GRIDS, quota=None, capacity=None, checks=None, **spec):
        super().__init__([400] * 48, policy(**{"dispatch": {}, **spec}))
        for name, grams in grids.items():
            if grams is not None:
                stated = (capacity or {}).get(name)
                self.show(worker_zone(name, capacity=None if stated is None else {"cpu": stated}))
                self.forecast(grams if isinstance(grams, list) else [grams] * 48, name)
        workers = {name: {"cpu": str((quota or {}).get(name, 100))} for name in grids}
        self.kueue.add_queue("main", {"cpu": "100000"}, workers=workers, checks=checks or {})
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

    def receipt(self, name):
        return self._about(Dispatched, name)[-1]

    def receipts(self):
        return self.all(Dispatched)
