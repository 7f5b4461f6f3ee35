"""A random history of a small cluster, played to an engine while a judge watches."""

from collections import defaultdict
from itertools import count

from green_api import cpusets, names
from green_scheduler.core.model import decisions, events
from tests.scheduler import builders as make
from tests.scheduler.builders import HOST, ZONE
from tests.scheduler.properties.judge import Judge
from tests.scheduler.world import World, key_of, model_of

NODES = ("n0", "n1", "n2", "n3", "n4")
NAMESPACES = ("default", "other")
CLAIMS = ("c0", "c1", "c2")
GANG = "kueue.x-k8s.io/pod-group-name"


class History:
    """Bindings stay in flight for a while, and some fail."""

    def __init__(self, random):
        self.random = random
        self.world = World(confirms=False)
        self.objects = defaultdict(dict)
        self.readings = {}
        self.in_flight = {}
        self.binds = 0
        self.started_gangs = set()
        self._numbers = count()
        for name in NAMESPACES:
            self.put(make.thing("Namespace", name))
        for _ in range(4):
            self.change_node()
            self.change_storage()

    def play(self, length):
        moves = [
            *[self.submit] * 6,
            *[self.answer, self.step] * 4,
            *[self.change_node, self.delete_pod, self.change_pod, self.change_storage] * 2,
            *(self.delete_node, self.foreign_pod, self.change_namespace, self.read, self.submit_gang),
        ]
        for _ in range(length):
            self.random.choice(moves)()

    def settle(self):
        """Until every Binding is answered, every victim gone, and the engine has nothing left to do."""
        while True:
            for name in list(self.in_flight):
                self.world.confirm(self.in_flight.pop(name))
            for name, pod in list(self.world.pods.items()):
                if "deletionTimestamp" in pod["metadata"]:
                    self.remove_pod(name)
            if self.world.engine.next_wakeup() is None:
                return
            self.step()

    def step(self):
        self.world.now += self.random.choice((0.1, 1, 11))
        decided = self.world.engine.step(self.world.now, self.random.choice((1, 100)))
        for decision in decided:
            if isinstance(decision, decisions.Bind):
                self.judge(decision)
            elif isinstance(decision, decisions.Fault):
                raise decision.error
            elif isinstance(decision, decisions.Preempt):
                victim, preemptor = (self.world.pods[each.name]["spec"] for each in decision[:2])
                assert victim.get("priority", 0) < preemptor.get("priority", 0)
        self.judge_gangs([each.pod.name for each in decided if isinstance(each, decisions.Bind)])
        for decision in decided:
            if isinstance(decision, decisions.Preempt):
                self.terminate(self.world.pods[decision.victim.name])

    def placed(self):
        assumed = {name: bind.node for name, bind in self.in_flight.items()}
        nodes = (
            (pod, pod["spec"].get("nodeName") or assumed.get(name)) for name, pod in self.world.pods.items()
        )
        return [(pod, node) for pod, node in nodes if node]

    def judge(self, bind):
        pod = self.world.pods[bind.pod.name]
        assert bind.pod.name not in self.in_flight
        broken = Judge(self.objects, self.placed()).broken_rules(pod, bind.node)
        assert not broken, f"{bind.pod.name} on {bind.node} breaks {broken}"
        for other, node in self.placed():
            name = other["metadata"]["name"]
            taken = (
                self.in_flight[name].cpus
                if name in self.in_flight
                else other["metadata"]["annotations"].get(names.CPUS, "")
            )
            assert node != bind.node or not cpusets.parse(taken) & cpusets.parse(bind.cpus)
        self.in_flight[bind.pod.name] = bind
        self.binds += 1

    def judge_gangs(self, just_bound):
        """A gang starts whole. After that it places all the members that it still has, or none."""
        for gang in {self.world.pods[name]["metadata"]["labels"].get(GANG) for name in just_bound} - {None}:
            members = sum(pod["metadata"]["labels"].get(GANG) == gang for pod in self.world.pods.values())
            placed = sum(pod["metadata"]["labels"].get(GANG) == gang for pod, _ in self.placed())
            assert placed == (members if gang in self.started_gangs else 3)
            self.started_gangs.add(gang)

    def put(self, item):
        self.objects[item["kind"]][item["metadata"]["name"]] = item
        self.world.show(item)

    def maybe(self, chance, **fields):
        return fields if self.random.random() < chance else {}

    def some_pod(self, name):
        pick, maybe = self.random.choice, self.maybe
        app = {"app": pick("xy")}
        term = make.term(
            pick((HOST, ZONE)), app, **maybe(0.3, namespaceSelector={"matchLabels": {"team": "a"}})
        )
        cpu = pick("0112")
        fields = {
            "labels": {"app": pick("xy")},
            "priority": pick((0, 0, 0, 1, 2)),
            "restartPolicy": "Never",
            "containers": [make.container(cpu, limit=cpu, **maybe(0.1, ports=[{"hostPort": 80}]))],
            **maybe(0.3, namespace="other"),
            **maybe(0.15, nodeSelector={ZONE: pick("ab")}),
            **maybe(0.3, tolerations=[{"operator": "Exists", "key": "k"}]),
            **maybe(0.35, affinity=pick((make.attracted, make.repelled))(term)),
            **maybe(
                0.2,
                topologySpreadConstraints=[
                    make.spread(pick((HOST, ZONE)), labelSelector={"matchLabels": app})
                ],
            ),
            **maybe(0.2, volumes=make.mounting(pick(CLAIMS)), namespace="default"),
        }
        return make.pod(name, **fields)

    def submit(self):
        self.world.show(self.some_pod(f"p{next(self._numbers)}"))

    def submit_gang(self):
        gang, priority = f"g{next(self._numbers)}", self.random.choice((0, 2))
        for number in range(3):
            pod = make.pod(f"{gang}-{number}", labels={GANG: gang}, priority=priority)
            pod["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] = "3"
            self.world.show(pod)

    def foreign_pod(self):
        pod = self.some_pod(f"p{next(self._numbers)}")
        pod["spec"] |= {"schedulerName": "default-scheduler", "nodeName": self.random.choice(NODES)}
        self.world.show(pod)

    def answer(self):
        if self.in_flight:
            bind = self.in_flight.pop(self.random.choice(list(self.in_flight)))
            if self.random.random() < 0.8:
                self.world.confirm(bind)
            else:
                self.world.engine.apply(events.BindFailed(bind.pod.key, bind.pod.uid, "refused"))

    def delete_pod(self):
        if self.world.pods:
            self.remove_pod(self.random.choice(list(self.world.pods)))

    def remove_pod(self, name):
        self.in_flight.pop(name, None)
        self.world.engine.apply(events.PodGone(key_of(self.world.pods.pop(name))))

    def change_pod(self):
        if self.world.pods:
            pod = self.random.choice(list(self.world.pods.values()))
            if self.random.random() < 0.3:
                self.terminate(pod)
                return
            pod["metadata"]["labels"] = pod["metadata"]["labels"] | {"app": self.random.choice("xy")}
            if "nodeName" in pod["spec"]:
                pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = self.random.choice("12")
            self.world.show(pod)

    def terminate(self, pod):
        """The API server deletes a pod that has no node at once."""
        if "nodeName" in pod["spec"]:
            pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
            self.world.show(pod)
        else:
            self.remove_pod(pod["metadata"]["name"])

    def change_node(self):
        pick, maybe = self.random.choice, self.maybe
        spec = maybe(0.1, unschedulable=True) | maybe(0.15, taints=[{"key": "k", "effect": "NoSchedule"}])
        self.put(make.node(pick(NODES), pick("246"), labels=maybe(0.85, **{ZONE: pick("ab")}), **spec))

    def delete_node(self):
        name = self.random.choice(NODES)
        self.readings.pop(name, None)
        if self.objects["Node"].pop(name, None):
            self.world.engine.apply(events.NodeGone(name))

    def change_namespace(self):
        self.put(
            make.thing("Namespace", self.random.choice(NAMESPACES), labels={"team": self.random.choice("ab")})
        )

    def read(self):
        if (name := self.random.choice(NODES)) in self.objects["Node"]:
            self.readings[name] = make.reading(name, [self.random.randint(35, 95) for _ in range(4)])
            self.world.show(self.readings[name])

    def change_storage(self):
        pick, name = self.random.choice, self.random.choice(CLAIMS)
        items = (
            make.claim(name, bound_to=name, accessModes=[pick(("ReadWriteOnce", "ReadWriteOncePod"))]),
            make.volume(name, pick((None, *NODES)), csi={"driver": "d", "volumeHandle": name}),
            make.thing(
                "CSINode",
                pick(NODES),
                spec={"drivers": [{"name": "d", "allocatable": {"count": pick((0, 1))}}]},
            ),
        )
        for item in items:
            if self.random.random() < 0.8:
                self.put(item)
            elif self.objects[item["kind"]].pop(item["metadata"]["name"], None):
                self.world.engine.apply(events.ObjectSeen(model_of(item), key_of(item), None))
