"""The demo's scene in which a node is held under a temperature, and the GPU nodes that `--gpus` adds."""

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError, ignoring
from green_sim.hardware.gpus import DRIVER, FULL_WATTS, IDLE_WATTS, RESOURCE
from green_sim.hardware.makes import INTEL
from green_sim.sandbox.manifests import INSTANCE_TYPE, REGION, manifest, pod, power_profile
from kubectl_green import top
from kubectl_green.demo.stage import Stage

_HOSTNAME = "kubernetes.io/hostname"
_NODE, _POD, _PROFILE = "paris-2", "compile", "warm-rack"
_MAX_CELSIUS, _WARM_CELSIUS = 80, 74
_CLEARLY_SLOWED = 0.95

_GPU_NODE, _GPU_INSTANCE_TYPE, _GPUS = "gpu-1", "gpu-4", 4
_CLAIMS_NODE = "gpu-2"


async def bound_node(stage: Stage) -> None:
    """It ends without the pod and the bound, and with the node's clocks as they were."""
    cluster, screen = stage.cluster, stage.screen
    package, on_node = cluster.nodes[_NODE].machine.package, {_HOSTNAME: _NODE}
    top_clocks = [core.max_mhz for core in package.cores]

    async def is_slowed() -> bool:
        reading = await cluster.nodes[_NODE].reading()
        bounds = reading.power_control.bounds if reading.power_control else None
        is_warm = any((cpu.temperature_celsius or 0) >= _WARM_CELSIUS for cpu in reading.cpus)
        return is_warm and bounds is not None and bounds.speed < _CLEARLY_SLOWED

    async def is_restored() -> bool:
        return [core.max_mhz for core in package.cores] == top_clocks

    screen.heading("How hot?")
    screen.say(
        f"A PowerProfile gives {_NODE} [bold]limits: {{maxCelsius: {_MAX_CELSIUS}}}[/]. Then a pod keeps "
        "every core busy, so that no choice of cores can help. The agent lowers their clocks as they warm up."
    )
    spec = {"nodeSelector": {"matchLabels": on_node}, "limits": {"maxCelsius": _MAX_CELSIUS}}
    await cluster.configure(manifest(names.API_VERSION, "PowerProfile", _PROFILE, spec=spec))
    busy = pod(_POD, len(INTEL.cpus), nodeSelector=on_node)
    busy["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "100m"}
    await cluster.create(busy)
    await cluster.until(f"the agent to slow {_NODE}", is_slowed)
    rows = await top.node_rows(stage.as_user, top.Query(labels=f"{_HOSTNAME}={_NODE}"))
    screen.page(f"kubectl green top nodes -l {_HOSTNAME}={_NODE}", top.draw_nodes, rows)

    screen.say(
        "So sudden a load can pass the bound by a few degrees, until the clocks have settled. "
        "Deleting the profile gives the node its clocks back, as would a pause or the uninstall."
    )
    await cluster.plane.client.delete(kinds.PODS, f"{cluster.namespace}/{_POD}")
    await stage.kubectl(f"delete powerprofile {_PROFILE}")
    await cluster.until("the agent to restore the clocks", is_restored)


async def add_gpu_node(stage: Stage) -> None:
    """It plays no scene, since a job is measured for minutes before it gets a limit."""
    cluster = stage.cluster
    labels = {REGION: "frankfurt", INSTANCE_TYPE: _GPU_INSTANCE_TYPE}
    await cluster.add_node(_GPU_NODE, INTEL, labels, gpus=_GPUS, power_control=True)
    gpu_watts = {"gpuIdleWatts": IDLE_WATTS, "gpuPeakWatts": FULL_WATTS}
    await cluster.configure(power_profile(_GPU_INSTANCE_TYPE, idle_watts=55, peak_watts=180, **gpu_watts))
    await cluster.until_agents_heard()
    stage.screen.heading("GPUs")
    stage.screen.say(f"The node {_GPU_NODE} has joined, and offers {_GPUS} stand-in GPUs as {RESOURCE}.")
    with ignoring(ApiError.is_not_found):  # Kubernetes has had ResourceSlices since 1.34.
        await cluster.all(kinds.RESOURCE_SLICES)
        await cluster.add_node(
            _CLAIMS_NODE, INTEL, labels, gpus=_GPUS, gpus_in_slices=True, power_control=True
        )
        await cluster.until_agents_heard()
        stage.screen.say(f"The node {_CLAIMS_NODE} offers as many to ResourceClaims of the class {DRIVER}.")
