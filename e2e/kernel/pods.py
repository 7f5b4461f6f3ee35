"""Test pods, seen from both sides: as the API server has them, and as the kernel runs them."""

import asyncio
import json
import secrets
from dataclasses import dataclass

from e2e.kernel.kubelet.image import IMAGE
from e2e.kernel.node import NODE_NAME, Node
from green_api import cpusets, names
from green_api.kube import kinds
from green_sim.sandbox.processes import until

# As PID 1 of a container, a shell ignores SIGTERM unless it has a trap.
IDLE = "trap exit TERM; sleep 1d & wait"
BUSY = "trap exit TERM; while :; do :; done"


@dataclass(frozen=True)
class Pod:
    node: Node
    name: str
    uid: str

    async def read(self) -> dict:
        return json.loads(await self.node.plane.client.get(kinds.PODS, f"default/{self.name}"))

    async def annotated_cpus(self) -> frozenset[int]:
        return cpusets.parse((await self.read())["metadata"]["annotations"][names.CPUS])

    async def empty_annotation(self) -> None:
        patch = {"metadata": {"annotations": {names.CPUS: ""}}}
        await self.node.plane.client.patch(kinds.PODS, f"default/{self.name}", patch)

    async def events(self) -> set[tuple[str, str]]:
        """Returns the type and reason of each of the pod's events."""
        about_it = {"fieldSelector": f"regarding.uid={self.uid}"}
        listed = await self.node.plane.client.request("GET", kinds.EVENTS.path("default/"), params=about_it)
        return {(event["type"], event["reason"]) for event in json.loads(listed)["items"]}

    async def reading(self) -> dict:
        """Returns the pod's entry in the agent's reading."""
        readings = (await self.node.readings()).get("pods", [])
        return next((pod for pod in readings if pod["uid"] == self.uid), {})

    async def pin(self) -> dict:
        return (await self.reading()).get("pin") or {}

    async def next_cpu_seconds(self) -> float:
        """Returns the pod's CPU time by the agent, from a sample that begins after this call."""
        times = set()

        async def sampled_twice() -> bool:
            times.add((await self.node.readings())["time"])
            return len(times) > 2

        await until("a new sample", sampled_twice)
        return (await self.reading())["cpuSeconds"]

    async def run_time(self) -> float:
        """Returns the CPU time of its live processes, by the kernel's scheduler and not by their cgroup."""
        return (await self._clock_and_run_time())[1]

    async def cgroup(self) -> str:
        return (await self.node.machine.run(self._find_cgroup)).strip()

    async def allowed_cpus(self) -> set[frozenset[int]]:
        """Returns each distinct `Cpus_allowed_list` among the pod's processes."""
        lines = await self._each_process("grep Cpus_allowed_list /proc/$pid/status")
        return {cpusets.parse(line.split()[1]) for line in lines}

    async def speed(self, seconds: float) -> float:
        """Measures how many CPUs the pod uses over the next seconds, by the kernel's own counters."""
        began, ran_before = await self._clock_and_run_time()
        await asyncio.sleep(seconds)
        ended, ran = await self._clock_and_run_time()
        return (ran - ran_before) / (ended - began)

    async def until_confined_to(self, cpus: frozenset[int], seconds: float = 30) -> None:
        async def confined() -> bool:
            return await self.allowed_cpus() == {cpus}

        await until(f"all of {self.name} to run on CPUs {cpusets.format_cpus(cpus)}", confined, seconds)

    async def until_running(self) -> None:
        async def running() -> bool:
            return (await self.read())["status"]["phase"] == "Running"

        await until(f"{self.name} to run", running)

    async def until_reported(self, state: str) -> None:
        async def reported() -> bool:
            return (await self.pin()).get("state") == state

        await until(f"the agent to report the pin of {self.name} as {state}", reported)

    async def until_given_up(self, reason: str) -> None:
        """The scheduler tells the pod's owner that the pin is gone, and takes back its annotation."""

        async def given_up() -> bool:
            return ("Warning", reason) in await self.events() and not await self.annotated_cpus()

        await until(f"a {reason} warning and an empty annotation on {self.name}", given_up)

    @property
    def _find_cgroup(self) -> str:
        either_spelling = self.uid.replace("-", "?")
        return f"find {self.node.machine.cpuset_root} -type d -name '*pod{either_spelling}*' 2>/dev/null || :"

    async def _each_process(self, command: str) -> list[str]:
        """Containers and their processes come and go while we look, which is no error."""
        pids = f"for pod in $({self._find_cgroup}); do cat $pod/*/cgroup.procs; done"
        script = f"exec 2>/dev/null; for pid in $({pids}); do {command} || :; done"
        return (await self.node.machine.run(script)).splitlines()

    async def _clock_and_run_time(self) -> tuple[float, float]:
        lines = await self._each_process(
            "read ran _ </proc/$pid/schedstat && read now _ </proc/uptime && echo $now $ran"
        )
        samples = [(int(ran) / 1e9, float(now)) for now, ran in map(str.split, lines)]
        # The clock as it stood when the busiest process was read.
        return max(samples)[1], sum(ran for ran, _ in samples)


async def submit(node: Node, script: str = IDLE, *, pinning: str = "always", cpu: str = "100m") -> Pod:
    """Creates a pod of ours and waits until it is bound. An `auto` pod must be a batch pod to be pinned."""
    spec = {
        "schedulerName": names.SCHEDULER_NAME,
        "restartPolicy": "Never" if pinning == "auto" else "Always",
        "containers": [_container(script, {"requests": {"cpu": "100m"}, "limits": {"cpu": cpu}})],
    }
    pod = await _create(node, {names.PINNING: pinning}, spec)

    async def bound() -> str | None:
        return (await pod.read())["spec"].get("nodeName")

    await until(f"{pod.name} to be bound", bound)
    assert len(await pod.annotated_cpus()) == 1, "the scheduler chose no CPU for it"
    return pod


async def submit_foreign(node: Node, script: str = IDLE, *, annotations: dict[str, str] | None = None) -> Pod:
    """A pod as the default scheduler leaves it. It has no limit, and outweighs ours on any CPU."""
    spec = {"nodeName": NODE_NAME, "containers": [_container(script, {"requests": {"cpu": "1"}})]}
    return await _create(node, annotations or {}, spec)


def _container(script: str, resources: dict) -> dict:
    return {"name": "main", "image": IMAGE, "args": ["sh", "-c", script], "resources": resources}


async def _create(node: Node, annotations: dict[str, str], spec: dict) -> Pod:
    metadata = {"name": f"pod-{secrets.token_hex(3)}", "annotations": annotations}
    created = await node.plane.client.create(kinds.PODS, "default", {"metadata": metadata, "spec": spec})
    return Pod(node, metadata["name"], json.loads(created)["metadata"]["uid"])
