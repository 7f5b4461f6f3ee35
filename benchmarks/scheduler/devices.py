"""Both schedulers give GPUs to the same waiting pods by ResourceClaims, from the same copy of etcd."""

import argparse
import asyncio
import sys

from benchmarks.scheduler import fleet, rig
from benchmarks.scheduler.throughput import measure, start_ours, start_theirs
from e2e import device_steps as build
from green_api.kube import kinds

DRIVER = "gpu.nvidia.com"
GPUS_PER_NODE = 8
_PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
_ATTRIBUTES = f"device.attributes['{DRIVER}']"
_PRODUCTS = (("NVIDIA H100 80GB HBM3", "80Gi", "9.0.0"), ("NVIDIA A100-SXM4-40GB", "40Gi", "8.0.0"))


def devices(node_count):
    """The class and the slices, with the attributes that NVIDIA's driver publishes."""
    device_class = build.device_class(DRIVER)
    device_class["spec"]["selectors"] = build.selectors(
        f"device.driver == '{DRIVER}' && {_ATTRIBUTES}.type == 'gpu'"
    )
    yield device_class
    for number in range(node_count):
        product, memory, capability = _PRODUCTS[number % 2]
        gpus = [
            build.device(
                f"gpu-{index}",
                {"memory": memory},
                type="gpu",
                uuid=f"GPU-{number:08x}-0000-0000-0000-{index:012x}",
                productName=product,
                brand="Nvidia",
                cudaComputeCapability={"version": capability},
                driverVersion={"version": "570.86.15"},
                cudaDriverVersion={"version": "12.8.0"},
                **{_PCIE_ROOT: f"pci0000:{index // 4:02x}"},
            )
            for index in range(GPUS_PER_NODE)
        ]
        yield build.resource_slice(fleet.name(number), gpus, DRIVER)


def _gpus(*expressions, count=1):
    return build.request(*expressions, count=count, class_name=DRIVER)


def one_each(count):
    """Each pod takes any one GPU."""
    return [build.resource_claim(f"pod-{number}", _gpus()) for number in range(count)]


def mixed(count):
    """Four kinds of claim in turn: by memory, by name, with a second choice, and a pair on one PCIe root."""
    large = f"device.capacity['{DRIVER}'].memory.compareTo(quantity('80Gi')) >= 0"
    a100 = f"{_ATTRIBUTES}.productName.lowerAscii().matches('^.*a100.*$')"
    choices = [{"name": "large", **_gpus(large)["exactly"]}, {"name": "any", **_gpus()["exactly"]}]
    wishes = (
        {"requests": [_gpus(large)]},
        {"requests": [_gpus(a100)]},
        {"requests": [{"name": "gpu", "firstAvailable": choices}]},
        {"requests": [_gpus(count=2)], "constraints": [{"matchAttribute": _PCIE_ROOT}]},
    )
    return [build.resource_claim(f"pod-{number}", **wishes[number % 4]) for number in range(count)]


SCENARIOS = {"one-each": one_each, "mixed": mixed}


def _pod_of(claim):
    name = claim["metadata"]["name"]
    return fleet.pod(name, cpu="1", resourceClaims=[{"name": "gpu", "resourceClaimName": name}])


async def given_twice(plane):
    """Counts the devices that more than one claim holds. Every claim must hold some."""
    held = [build.devices_of(claim) async for claim in plane.client.items(kinds.RESOURCE_CLAIMS.path(), dict)]
    assert all(held), "a pod was bound with a claim that is not allocated"
    return sum(map(len, held)) - len({device for each in held for device in each})


def show(name, result):
    print(
        f"  {name:15} {result.pods_per_second:5.0f} pods/s {result.mib:5.0f} MiB; up to the last Binding,"
        f" {result.cpu_ms:.1f} ms CPU/pod, and {result.api_server_ms:.1f} ms in the API server",
        flush=True,
    )


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=3000)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    options = parser.parse_args()
    if options.pods > options.nodes * GPUS_PER_NODE // 2:
        parser.error("with over four pods for each node, the last pairs might find no room")
    targets = rig.Targets()
    async with rig.rig(options.nodes) as plane:
        await rig.create(plane, devices(options.nodes))
        await rig.save(plane, "empty")
        for scenario in options.scenarios:
            claims = SCENARIOS[scenario](options.pods)
            print(f"{scenario}: {len(claims)} pods", flush=True)
            await rig.restore(plane, "empty")
            await rig.create(plane, [*claims, *map(_pod_of, claims)])
            await rig.save(plane, "waiting")
            theirs = await measure(plane, start_theirs, len(claims), to_last_write=False)
            show("kube-scheduler", theirs)
            ours = await measure(plane, start_ours, len(claims), to_last_write=False)
            show("green-scheduler", ours)
            speed = ours.pods_per_second / theirs.pods_per_second
            targets.check(f"{scenario}, pods/s over kube-scheduler's", speed, least=1)
            targets.check(f"{scenario}, devices that we gave twice", await given_twice(plane), most=0)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
