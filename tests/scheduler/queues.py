"""A Day with the simulator's model of Kueue in it. Times are hours from MIDNIGHT."""

import math

import msgspec

from green_api.objects import kueue as api
from green_sim.replay.cluster import KUEUE_WORKLOAD
from green_sim.replay.kueue import SimulatedKueue
from tests.scheduler.builders import container, workload
from tests.scheduler.deferral.day import DIP, HOUR, Day


class KueueDay(Day):
    """Add a queue with `day.kueue.add_queue("main", {"cpu": "8"})`, and then `submit` Jobs to it."""

    def __init__(self, grams=DIP, *objects, hour=0, dispatcher="external"):
        self.admitted = {}  # the hour of each Job's latest admission, by its name
        self.jobs = {}  # the dict of each Job, which `annotate` takes
        self._keys = {}
        super().__init__(grams, *objects, hour=hour)
        self.kueue = SimulatedKueue(self, dispatcher)
        self.kueue.on_admitted = lambda each: self.admitted.update({each.owner.name: round(self.hour, 6)})

    def submit(self, name, cpu="1", pods=1, hours=1, annotations=None, gates=None, queue="main", **more):
        """Creates a Job that runs for `hours`, or with None for ever, and states that as its run time.

        `annotations` are given without our prefix. `gates` is the value of Kueue's annotation, as the webhook
        would set it. Of `more`, `extra` has further requests, `owner` and `namespace` are the Job's, and
        the rest goes to `SimulatedKueue.submit`.
        """
        stated = ({"runtime": f"{hours}h"} if hours else {}) | (annotations or {})
        kind, api_version = more.get("kind", "Job"), more.get("api_version", "batch/v1")
        job = workload(kind, name, stated, more.pop("owner", None), api_version, parallelism=pods)
        job["metadata"]["namespace"] = namespace = more.pop("namespace", "default")
        job["metadata"]["labels"][api.QUEUE_NAME] = queue
        job["metadata"]["annotations"] |= {api.GATED_BY: gates} if gates else {}
        restarts = "Always" if kind == "StatefulSet" else "Never"
        spec = {"restartPolicy": restarts, "containers": [container(cpu, extra=more.pop("extra", None))]}
        pod_set = msgspec.convert({"count": pods, "template": {"spec": spec}}, api.KueuePodSet)
        self.jobs[name] = job
        self.show(job)
        seconds = hours * HOUR if hours else math.inf
        self._keys[name] = self.kueue.submit(
            self.get(kind, f"{namespace}/{name}"), [pod_set], seconds, **more
        )
        return self.run()

    def workload(self, name):
        """The KueueWorkload of that Job, as it is now."""
        return self.get(KUEUE_WORKLOAD, self._keys[name])

    def nominated(self, name):
        return self.workload(name).status.nominated_cluster_names

    def cluster_of(self, name):
        return self.workload(name).status.cluster_name

    def evict(self, name):
        self.kueue.evict(self._keys[name])
        return self.run()
