"""A world with workloads' controllers and kubelets, for tests of consolidation."""

from itertools import count

from green_api.stored.nodes import record_of
from green_api.times import format_time
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import consolidation
from tests.scheduler import builders
from tests.scheduler.world import World, key_of

MINUTE, HOUR, DAY = 60, 3600, 86_400
AFTER, BOOT = 600, 300
POWER = {
    "redfish": {
        "secretRef": {"name": "bmc"},
        "urlTemplate": "https://{node}.example.com/redfish/v1/Systems/1",
    }
}
IGNORE_DISRUPTION = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
_numbers = count(1)


def policy(name="all", **spec):
    """It switches nodes off, and keeps one node and no headroom, unless the test says otherwise."""
    spec = {"power": POWER, "minNodes": 1, "headroomPercent": 0, **spec}
    return {"kind": "ConsolidationPolicy", "metadata": builders.metadata(name), "spec": spec}


def nodes(number, prefix="n", **fields):
    return [builders.node(f"{prefix}{each}", **fields) for each in range(1, number + 1)]


def budget(name, app, allowed):
    spec = {"selector": {"matchLabels": {"app": app}}}
    return builders.thing(
        "PodDisruptionBudget", name, "default", spec=spec, status={"disruptionsAllowed": allowed}
    )


class Pool(World):
    """An evicted pod is replaced at once, and a bound pod is Ready `start_seconds` later.

    It fails the test if a node loses power under a pod, or if a pod is bound to a node that is off.
    """

    def __init__(self, *objects):
        self.start_seconds = 10
        self.templates = {}  # by the owner's name: the owner, and the fields of its pods
        self.evicted = []
        self.bmc = {}  # by node: a function that answers in place of its BMC
        super().__init__(*objects)
        self.withheld = set()
        self.on_evicted = self._replace
        self.machines.on_switched = self._switched

    def deploy(self, name, on, kind="ReplicaSet", owner_spec=None, marks=None, **fields):
        """One replica on each of these nodes. None leaves a replica to the scheduler."""
        spec = {"replicas": len(on), **(owner_spec or {})}
        owner = builders.workload(kind, name, api_version="batch/v1" if kind == "Job" else "apps/v1", **spec)
        owner["metadata"]["creationTimestamp"] = format_time(self.now)
        self.show(owner)
        self.templates[name] = owner, {"labels": {"app": name}, "marks": marks or {}, **fields}
        for node in on:
            self.replica(name, node)
        return self.run()

    def job(self, name, on, *, checkpoints=True, rules=IGNORE_DISRUPTION, spec=None, **fields):
        template = {"metadata": {"annotations": {builders.PREFIX + "checkpoints": str(checkpoints).lower()}}}
        owner_spec = {"podFailurePolicy": rules, "template": template, **(spec or {})}
        return self.deploy(name, on, "Job", owner_spec, restartPolicy="Never", **fields)

    def scale(self, name, replicas):
        self.templates[name][0]["spec"]["replicas"] = replicas
        self.show(self.templates[name][0])
        for pod in self.replicas(name)[replicas:]:
            self.remove("Pod", key_of(self.pods.pop(pod["metadata"]["name"])))
        while len(self.replicas(name)) < replicas:
            self.replica(name)
        return self.run()

    def replica(self, name, node=None):
        owner, fields = self.templates[name]
        fields = dict(fields)
        marks = fields.pop("marks")
        pod = builders.pod(f"{name}-{next(_numbers)}", owner=owner, **fields)
        pod["metadata"]["annotations"] |= marks
        pod["metadata"]["creationTimestamp"] = format_time(self.now)
        if node:
            pod["spec"]["nodeName"], pod["status"] = node, self._running()
        self.show(pod)

    def replicas(self, name):
        return [pod for pod in self.pods.values() if pod["metadata"]["labels"].get("app") == name]

    def _running(self):
        return {"startTime": format_time(self.now), "conditions": [{"type": "Ready", "status": "True"}]}

    def _replace(self, evicted):
        self.evicted.append(evicted.metadata.name)
        del self.pods[evicted.metadata.name]
        self.replica(evicted.metadata.controller.name)

    def _switched(self, node, is_on):
        assert is_on or not self.pods_on(node), f"{node} lost power under a pod"

    def write(self, decision):
        if (
            isinstance(decision, consolidation.ReadPower | consolidation.SetPower)
            and decision.node in self.bmc
        ):
            if answer := self.bmc[decision.node](decision):
                self.engine.apply(answer)
            return
        super().write(decision)
        if type(decision).__name__ == "Bind":
            assert decision.node not in self.machines.off
            self.call_at(self.now + self.start_seconds, lambda: self.start(decision.pod.name))

    def start(self, name):
        if name in self.pods:
            self.patch("Pod", key_of(self.pods[name]), {"status": self._running()})

    def restart(self):
        self.replace_engine(Engine())
        return self.run()

    def pods_on(self, node):
        mine = (pod for pod in self.pods.values() if pod["spec"].get("nodeName") == node)
        return [
            pod["metadata"]["name"]
            for pod in mine
            if all(owner["kind"] != "DaemonSet" for owner in pod["metadata"]["ownerReferences"])
        ]

    def pending(self):
        return [name for name, pod in self.pods.items() if not pod["spec"].get("nodeName")]

    def states(self):
        """The state of each node that has a record."""
        records = {key: record_of(self.get(kind, key)) for kind, key in self.objects if kind == "Node"}
        return {name: record.state for name, record in records.items() if record}

    def on(self):
        return sorted(key for kind, key in self.objects if kind == "Node" and key not in self.machines.off)

    def why(self, node, pool="all"):
        return str(next(each.why for each in self.pools[pool].verdicts if each.node == node))

    def actions(self):
        kinds = consolidation.SetNodeRecord | consolidation.Evict | consolidation.SetPower
        return [each for each in self.decisions if isinstance(each, kinds)]

    def run_till(self, condition, limit=HOUR):
        end = self.now + limit
        while not condition():
            assert self.now < end, self.states()
            self.run(0.25)
        return self
