"""The pins, as the agents wrote them, and the heat that follows."""

from rich.text import Text

from green_api import cpusets, names
from green_api.kube import kinds
from green_api.readings import Cpu
from green_sim.sandbox.manifests import Manifest, pod
from green_sim.sandbox.nodes import SimulatedNode
from kubectl_green.demo.screen import heat
from kubectl_green.demo.stage import Stage, expect

_NODE = "paris-2"
_CLEARLY_WARMER_CELSIUS = 10


async def play(stage: Stage) -> None:
    cluster, screen = stage.cluster, stage.screen
    node = cluster.nodes[_NODE]
    screen.heading("Which cores?")
    screen.say(f"One more pod asks for 2 CPUs on {_NODE}, where some cores are busy and some run hot.")

    before = await _cores(node)
    await cluster.create(pod("render", cpus=2, nodeSelector={"kubernetes.io/hostname": _NODE}))
    chosen = cpusets.parse((await cluster.until_recorded("render")).get("cpus", ""))
    expect(chosen, "render to be pinned")

    async def warmed() -> list[Cpu] | None:
        now = await _cores(node)
        pairs = [(old, new) for old, new in zip(before, now, strict=True) if chosen & set(new.siblings)]
        return (
            now
            if all(_celsius(new) - _celsius(old) >= _CLEARLY_WARMER_CELSIUS for old, new in pairs)
            else None
        )

    after = await cluster.until("render's cores to warm up", warmed)
    pods = await cluster.all(kinds.PODS)
    pins = {_name(one): await _written_pin(stage, one) for one in pods if _chosen(one)}
    here = {_name(one): _chosen(one) for one in pods if one["spec"]["nodeName"] == _NODE}
    screen.table(
        ("CORE", *(str(core.core) for core in after)),
        [
            ("CPUs", *(cpusets.spell(core.siblings) for core in after)),
            ("°C before", *(heat(_celsius(core)) for core in before)),
            ("°C now", *(heat(_celsius(core)) for core in after)),
            ("pinned", *(_tenants(core, here) for core in after)),
        ],
    )
    screen.say("The Binding carries the CPUs, and the node's agent writes them to the pod's cgroup:")
    screen.table(
        ("POD", "NODE", "SCHEDULER CHOSE", "cpuset.cpus HOLDS"),
        (
            (_name(one), one["spec"]["nodeName"], cpusets.spell(_chosen(one)), pins[_name(one)])
            for one in pods
            if _chosen(one)
        ),
    )


async def _cores(node: SimulatedNode) -> list[Cpu]:
    """The first thread of each core."""
    return [cpu for cpu in (await node.reading()).cpus if cpu.id == min(cpu.siblings)]


async def _written_pin(stage: Stage, bound: Manifest) -> str:
    machine = stage.cluster.nodes[bound["spec"]["nodeName"]].machine

    async def written() -> str | None:
        cgroup = machine.pods.get(bound["metadata"]["uid"])
        return cgroup.pin if cgroup and cpusets.parse(cgroup.pin) == _chosen(bound) else None

    return await stage.cluster.until(f"the agent to pin {_name(bound)}", written)


def _tenants(core: Cpu, pins: dict[str, frozenset[int]]) -> Text:
    return Text(" ".join(name for name, cpus in pins.items() if cpus & set(core.siblings)), "bold")


def _celsius(cpu: Cpu) -> float:
    expect(cpu.temperature_celsius is not None, f"a temperature for CPU {cpu.id}")
    return cpu.temperature_celsius or 0.0


def _chosen(bound: Manifest) -> frozenset[int]:
    return cpusets.parse(bound["metadata"]["annotations"][names.CPUS])


def _name(bound: Manifest) -> str:
    return str(bound["metadata"]["name"])
