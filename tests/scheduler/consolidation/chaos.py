"""A random history of a small pool, in which everything is slow and anything may fail.

Beside the engine it plays another scheduler, the workloads' controllers, kubelets, the Eviction API, the node
lifecycle controller and the BMCs. The hard rules are the judge's, which shares no code with the engine.
"""

from collections import defaultdict

from green_api import names
from green_api.times import format_time
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import consolidation
from green_scheduler.core.model.consolidation import PowerKnown
from green_scheduler.core.model.decisions import Bind
from tests.scheduler import builders as make
from tests.scheduler.consolidation.pool import POWER, Pool, budget, policy
from tests.scheduler.properties.judge import Judge
from tests.scheduler.world import key_of

BOOT = 120
FOREIGN = "default-scheduler"
DEDICATED = {"key": "dedicated", "effect": "NoSchedule"}
_BMC_FAULTS = ("refuses", "is silent", "acts but times out", "ignores")
_SLOW = consolidation.SetNodeRecord | consolidation.Evict | consolidation.ReadPower | consolidation.SetPower


class Chaos(Pool):
    def __init__(self, random):
        self.random = random
        self.faults = {}  # by node
        self.is_calm = False  # once it is, nothing fails
        self.powerless = set()
        self.protected = set()
        self.budgets = set()
        self.is_paused = False
        # For each replacement: whether anything else has taken room, or a node, since its pod was evicted.
        self.is_excused = {}
        self.switches = 0
        self._changing = set()
        super().__init__()
        for number in range(random.randint(4, 8)):
            labels = {make.ZONE: random.choice("ab"), "disk": random.choice(("ssd", "hdd"))}
            taints = [DEDICATED] if random.random() < 0.15 else []
            self.show(make.node(f"n{number}", random.choice(("4", "8", "16")), labels=labels, taints=taints))
        for _ in range(random.randint(2, 5)):
            self.arrive()
        self.run(60)
        self.has_power = random.random() < 0.8
        self.change_policy()

    def play(self, length):
        moves = [
            *[self.arrive, self.kill, self.break_bmc] * 2,
            *[self.resize] * 4,
            *(self.fail_node, self.cordon, self.switch_on_by_hand, self.change_policy, self.pause),
        ]
        for _ in range(length):
            self.random.choice(moves)()
            self.run(self.random.choice((0.3, 2, 20, 100, 400)))

    def calm_down(self):
        self.is_calm = True
        self.faults.clear()
        self.change_policy(afters=("5m",))
        if self.is_paused:
            self.pause()

    # What happens to the cluster.

    def arrive(self):
        random, name = self.random, f"app{len(self.templates)}"
        own = make.term(labels={"app": name})
        fields = random.choice(
            [
                *[{}] * 4,
                {"affinity": make.repelled(own)},
                {"topologySpreadConstraints": [make.spread(labels={"app": name})]},
                {"nodeSelector": {"disk": "ssd"}},
                {"tolerations": [{"key": "dedicated", "operator": "Exists"}]},
                {"containers": [make.container("1", ports=[{"hostPort": 80}])]},
            ]
        )
        for each in fields.get("topologySpreadConstraints", ()):
            each["labelSelector"] = {"matchLabels": {"app": name}}
            del each["labels"]
        marks = {"karpenter.sh/do-not-disrupt": "true"} if random.random() < 0.1 else {}
        self.protected |= {name} if marks else set()
        self._excuse()
        scheduler, cpu = random.choice(("green", FOREIGN)), random.choice("1123")
        self.deploy(
            name, [None] * random.randint(1, 4), marks=marks, schedulerName=scheduler, cpu=cpu, **fields
        )
        if random.random() < 0.4:
            self.budgets.add(name)
            self._count_budget(name)

    def resize(self):
        self._excuse()
        self.scale(name := self.random.choice(sorted(self.templates)), self.random.choice((0, 1, 2, 2, 3, 6)))
        self._count_budget(name)

    def replicas(self, name):
        return [pod for pod in super().replicas(name) if "deletionTimestamp" not in pod["metadata"]]

    def kill(self):
        self.replace_engine(Engine())
        self.set_paused(self.is_paused)

    def break_bmc(self):
        self.faults[node := self._some_node()] = self.random.choice(_BMC_FAULTS)
        self.call_at(self.now + self.random.choice((30, 300, 1500)), lambda: self.faults.pop(node, None))

    def fail_node(self):
        if (node := self._some_node()) not in self.powerless:
            self._excuse()
            self._set_ready(node, "Unknown")
            self.call_at(self.now + 200, lambda: self._heartbeat(node))

    def cordon(self):
        self._excuse()
        self.patch("Node", node := self._some_node(), {"spec": {"unschedulable": True}})
        self.call_at(self.now + 300, lambda: self.patch("Node", node, {"spec": {"unschedulable": False}}))

    def switch_on_by_hand(self):
        self._switch(self._some_node(), True)

    def change_policy(self, afters=("10s", "1m", "5m")):
        random = self.random
        self.add(
            policy(
                after=random.choice(afters),
                headroomPercent=random.choice((0, 0, 20)),
                minNodes=random.choice((0, 1, 2)),
                maxConcurrent=random.choice((1, 3)),
                power=POWER | {"bootTime": f"{BOOT}s"} if self.has_power else None,
            )
        )

    def pause(self):
        self.is_paused = not self.is_paused and self.random.random() < 0.5
        self.set_paused(self.is_paused)

    def _some_node(self):
        return self.random.choice(sorted(self.nodes()))

    def _excuse(self):
        self.is_excused |= dict.fromkeys(set(self.pending()) & self.is_excused.keys(), True)

    # The judge.

    def nodes(self):
        return {key: item for (kind, key), item in self._dicts.items() if kind == "Node"}

    def fitting(self, pod, *, if_open=False):
        """The nodes that the pod fits, beside all other pods. With `if_open`, closed ones too."""
        nodes, usable = {}, []
        for name, node in self.nodes().items():
            taints = [each for each in node["spec"]["taints"] if each["key"] == DEDICATED["key"]]
            nodes[name] = node | {"spec": node["spec"] | {"taints": taints}}
            if if_open or (self._is_ready(name) and not self.is_closed(name)):
                usable.append(name)
        others = [each for each in self.pods.values() if each is not pod and each["spec"].get("nodeName")]
        judge = Judge(defaultdict(dict, Node=nodes), [(each, each["spec"]["nodeName"]) for each in others])
        return [name for name in usable if not judge.broken_rules(pod, name)]

    def is_closed(self, node):
        return any(each["key"] == names.CLOSED for each in self.nodes()[node]["spec"]["taints"])

    # The other parts of the cluster.

    def show(self, item, kind=None):
        super().show(item, kind)
        if item["kind"] in ("Pod", "Node") and "bind" not in self._changing:
            self._changing.add("bind")
            self.call_at(self.now + 0.2, self._bind_foreign)

    def _bind_foreign(self):
        """It spreads pods at random, and heeds the soft taint."""
        self._changing.discard("bind")
        for pod in (self.pods[name] for name in self.pending()):
            if pod["spec"]["schedulerName"] == FOREIGN and (nodes := self.fitting(pod)):
                node = self.random.choice([each for each in nodes if each not in self.states()] or nodes)
                self.patch("Pod", key_of(pod), {"spec": {"nodeName": node}})
                self._bound(pod["metadata"]["name"], node)

    def _bound(self, name, node):
        assert node not in self.powerless, f"{node} has no power"
        assert (node, False) not in self._changing, f"{node} is shutting down"
        self.call_at(self.now + self.random.choice((1, 10, 40)), lambda: self.start(name))

    def start(self, name):
        super().start(name)
        self._count_budget(name.partition("-")[0])

    def _allowed(self, app):
        """Each budget has maxUnavailable: 1."""
        ready = sum(bool(pod["status"].get("startTime")) for pod in self.replicas(app))
        return max(ready - self.templates[app][0]["spec"]["replicas"] + 1, 0)

    def _count_budget(self, app):
        if app in self.budgets:
            self.show(budget(app, app, self._allowed(app)))

    def write(self, decision):
        """A slow write may still land after its writer was killed, but its answer then reaches nobody."""
        if isinstance(decision, consolidation.Evict):
            self._judge_eviction(decision)
        if not isinstance(decision, _SLOW):
            super(Pool, self).write(decision)
            if isinstance(decision, Bind):
                self._bound(decision.pod.name, decision.node)
        elif self.is_calm or self.random.random() > 0.03:
            engine = self.engine
            self.call_at(
                self.now + self.random.choice((0.01, 0.1, 1.5)), lambda: self._land(decision, engine)
            )

    def _land(self, decision, engine):
        if isinstance(decision, consolidation.SetNodeRecord):
            super(Pool, self).write(decision)
            assert self.powerless <= self.states().keys(), "a node is off without a record"
        elif (
            answer := self._evict(decision)
            if isinstance(decision, consolidation.Evict)
            else self._bmc(decision)
        ):
            engine.apply(answer)

    def _judge_eviction(self, evict):
        pod = self.pods[evict.pod.name]
        app = pod["metadata"]["labels"]["app"]
        replicas = self.replicas(app)
        assert app not in self.protected
        assert len(replicas) > 1
        assert all(each["status"].get("startTime") for each in replicas), "a replica is not Ready"
        assert self.is_closed(evict.node)
        assert not self.is_paused
        assert self.fitting(pod), f"{evict.pod.name} fits nowhere else"

    def _evict(self, evict):
        pod = self.pods.get(name := evict.pod.name)
        if pod is None or "deletionTimestamp" in pod["metadata"]:
            return None
        app = pod["metadata"]["labels"]["app"]
        if (app in self.budgets and not self._allowed(app)) or (
            not self.is_calm and self.random.random() < 0.1
        ):
            return consolidation.EvictionRefused(evict.pod.uid, "refused")
        was_disturbed = bool(self.pending()) or not self.fitting(pod)
        self.evicted.append(name)
        self.patch("Pod", evict.pod.key, {"metadata": {"deletionTimestamp": format_time(self.now)}})
        self.call_at(self.now + self.random.choice((1, 30)), lambda: self._delete(name))
        self.replica(app)
        self.is_excused[list(self.pods)[-1]] = was_disturbed
        self._count_budget(app)
        return None

    def _delete(self, name):
        self.remove("Pod", key_of(self.pods.pop(name)))

    def remove(self, kind, key):
        super().remove(kind, key)
        self.call_at(self.now + 0.2, self._bind_foreign)

    def _bmc(self, asked):
        node, fault = asked.node, self.faults.get(asked.node)
        known = PowerKnown(node, "Off" if node in self.powerless else "On")
        if fault == "refuses":
            return PowerKnown(node, None, "refused", was_refused=True)
        if isinstance(asked, consolidation.SetPower) and fault in (None, "acts but times out"):
            if asked.power != "On" and (self.states().get(node) != "PoweringOff" or self.pods_on(node)):
                return PowerKnown(node, None, "it is in use", was_refused=True)
            self._switch(node, asked.power == "On")
        return {"is silent": None, "acts but times out": PowerKnown(node, None, "timed out")}.get(
            fault, known
        )

    def _switch(self, node, is_on):
        """The power changes some time after the request, and the Node shows it later still."""

        def change():
            self._changing.discard((node, is_on))
            assert is_on or not self.pods_on(node), f"{node} lost power under a pod"
            assert is_on or self.is_closed(node)
            self.powerless ^= {node}
            self.switches += 1
            if is_on:
                self.call_at(self.now + self.random.uniform(BOOT / 2, BOOT), lambda: self._heartbeat(node))
            else:
                self.call_at(self.now + self.random.choice((0, 45)), lambda: self._set_ready(node, "Unknown"))

        if is_on == (node in self.powerless) and (node, is_on) not in self._changing:
            self._changing.add((node, is_on))
            self.call_at(self.now + self.random.choice((1, 11, 90) if not is_on else (1, 11)), change)

    def _heartbeat(self, node):
        if node not in self.powerless:
            self._set_ready(node, "True")

    def _set_ready(self, node, status):
        condition = {"type": "Ready", "status": status, "lastTransitionTime": format_time(self.now)}
        self.patch("Node", node, {"status": {"conditions": [condition]}})

    def _is_ready(self, node):
        return all(each["status"] == "True" for each in self.nodes()[node]["status"].get("conditions", ()))
