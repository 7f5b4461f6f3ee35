"""What the tests of Kueue's gate and of our AdmissionCheck share."""

import msgspec
from msgspec.structs import replace

from green_api.objects import kueue
from green_api.stored.kueue_plan import KueuePlan
from green_scheduler.core.model import decisions
from green_scheduler.core.model.events import WorkloadSeen
from green_scheduler.core.model.kueue import WorkloadEvent
from tests.scheduler.builders import container, workload
from tests.scheduler.deferral.day import DIP, HOUR, MIDNIGHT
from tests.scheduler.queues import KueueDay

WAIT = {"max-delay": "8h"}
GATED = {"annotations": WAIT, "gates": kueue.GATE}
OUR_CHECK = {"carbon": kueue.CHECK_CONTROLLER}


class Queue(KueueDay):
    """A day with the queue `main`."""

    def __init__(self, grams=DIP, *objects, cpu="8", **more):
        super().__init__(grams, *objects)
        self.unwatched = set()  # the kinds that the engine must fetch, as it does any custom kind
        self.withheld.discard(decisions.FetchOwner)
        self.kueue.add_queue("main", {"cpu": cpu}, **more)

    def submit_pods(self, name, *specs, pods=1, annotations=None, gates=None, kind="Job", **fields):
        """Like `submit`, with a pod set for each of these pod specs. `fields` are of the owner's spec."""
        owner = workload(kind, name, annotations, None, "batch/v1" if kind == "Job" else "x.io/v1", **fields)
        owner["metadata"]["labels"][kueue.QUEUE_NAME] = "main"
        owner["metadata"]["annotations"] |= {kueue.GATED_BY: gates} if gates else {}
        full = [{"restartPolicy": "Never", "containers": [container("1")], **each} for each in specs or [{}]]
        sets = [
            {"name": f"set-{at}", "count": pods, "template": {"spec": each}} for at, each in enumerate(full)
        ]
        self.jobs[name] = owner
        self.show(owner)
        if kind in self.unwatched:
            self.engine.apply(WorkloadSeen(kind, f"default/{name}", None))
        self._keys[name] = self.kueue.submit(
            self.get(kind, f"default/{name}"),
            msgspec.convert(sets, list[kueue.KueuePodSet]),
            HOUR,
            kind=kind,
            api_version=owner["apiVersion"],
        )
        return self.run()

    def set_gates(self, name, gates):
        """As a user would, on the Job."""
        self.patch("Job", f"default/{name}", {"metadata": {"annotations": {kueue.GATED_BY: gates}}})
        return self.run()

    def set_spec(self, kind, name, **fields):
        before = self.get(kind, name)
        self.put(
            replace(
                before, spec=msgspec.convert(msgspec.to_builtins(before.spec) | fields, type(before.spec))
            )
        )
        return self.run()

    def record(self, name):
        return KueuePlan.of(self.workload(name).metadata.annotations)

    def planned_hour(self, name):
        return (self.record(name).start - MIDNIGHT) / HOUR

    def lifted_hour(self, name):
        return (self.record(name).released - MIDNIGHT) / HOUR

    def events(self, name):
        found = (each for each in self.all(WorkloadEvent) if each.workload.owner.name == name)
        return [f"{each.reason}: {each.note}" for each in found]
