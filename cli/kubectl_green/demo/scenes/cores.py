"""The pins, as the agents wrote them, and the heat that follows."""

from typing import NamedTuple

from rich.text import Text

from green_api import cpusets, names
from green_api.kube import kinds
from green_api.readings import Cpu
from green_sim.sandbox.cluster import Cluster
from green_sim.sandbox.manifests import Manifest, pod
from green_sim.sandbox.nodes import SimulatedNode
from kubectl_green.demo.screen import heat
from kubectl_green.demo.stage import Stage, expect

_NODE = "paris-2"
_CLEARLY_WARMER_CELSIUS = 10


class Pin(NamedTuple):
    pod: str
    node: str
    chosen: str
    written: str


async def play(stage: Stage) -> None:
    cluster, screen = stage.cluster, stage.screen
    node = cluster.nodes[_NODE]
    screen.heading("Which cores?")
    screen.say(
        f"One more pod, render, asks for 2 CPUs on {_NODE}. Core 0 is busy, and cores 1 and 2 run hot."
    )

    before = await _cores(node)
    await cluster.create(pod("render", cpus=2, nodeSelector={"kubernetes.io/hostname": _NODE}))
    chosen = cpusets.parse((await cluster.until_recorded("render")).get("cpus", ""))
    expect(chosen, "render to be pinned")
    after = await cluster.until("render's cores to warm up", lambda: _warmed(node, chosen, before))

    pins = [await _written_pin(cluster, one) for one in await cluster.all(kinds.PODS) if _chosen(one)]
    screen.table(
        ("CORE", *(str(core.core) for core in after)),
        [
            ("CPUs", *(cpusets.format_cpus(core.siblings) for core in after)),
            ("°C before", *(heat(_celsius(core)) for core in before)),
            ("°C now", *(heat(_celsius(core)) for core in after)),
            ("pinned", *(_tenants(core, pins) for core in after)),
        ],
    )
    screen.say("The Binding carries the CPUs, and the node's agent writes them to the pod's cgroup.")
    screen.table(("POD", "NODE", "SCHEDULER CHOSE", "cpuset.cpus HOLDS"), pins)


async def _cores(node: SimulatedNode) -> list[Cpu]:
    """The first thread of each core, as the agent reads it."""
    return [cpu for cpu in (await node.reading()).cpus if cpu.id == min(cpu.siblings)]


async def _warmed(node: SimulatedNode, cpus: frozenset[int], before: list[Cpu]) -> list[Cpu] | None:
    now = await _cores(node)
    rises = [
        _celsius(new) - _celsius(old)
        for old, new in zip(before, now, strict=True)
        if cpus & set(new.siblings)
    ]
    return now if min(rises) >= _CLEARLY_WARMER_CELSIUS else None


async def _written_pin(cluster: Cluster, bound: Manifest) -> Pin:
    name, node = bound["metadata"]["name"], bound["spec"]["nodeName"]

    async def written() -> str | None:
        cgroup = cluster.nodes[node].machine.pods.get(bound["metadata"]["uid"])
        return cgroup.pin if cgroup else None

    pin = Pin(name, node, _chosen(bound), await cluster.until(f"the agent to pin {name}", written))
    expect(cpusets.parse(pin.written) == cpusets.parse(pin.chosen), f"{name} to be pinned to {pin.chosen}")
    return pin


def _tenants(core: Cpu, pins: list[Pin]) -> Text:
    here = (pin.pod for pin in pins if pin.node == _NODE and cpusets.parse(pin.written) & set(core.siblings))
    return Text(" ".join(here), "bold")


def _celsius(cpu: Cpu) -> float:
    expect(cpu.temperature_celsius is not None, f"a temperature for CPU {cpu.id}")
    return cpu.temperature_celsius or 0.0


def _chosen(bound: Manifest) -> str:
    return str(bound["metadata"]["annotations"][names.CPUS])
