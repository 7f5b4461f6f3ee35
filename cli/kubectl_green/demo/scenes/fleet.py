"""Five machines in four grid zones."""

import time

from green_sim.hardware.makes import AMD, ARM, CLOUD_VM, INTEL
from green_sim.sandbox.manifests import INSTANCE_TYPE, REGION, fixed, grid_series, grid_zone, power_profile
from kubectl_green.demo.screen import heat
from kubectl_green.demo.stage import Stage

_HOUR = 3600
_PARIS_DAY = (56, 52, 48, 47, 51, 60, 68, 63)  # g/kWh, three hours each


async def play(stage: Stage) -> None:
    cluster, screen = stage.cluster, stage.screen
    await _add_nodes(stage)
    await _describe_grids_and_power(stage)
    await cluster.until_agents_heard()

    screen.heading("The cluster")
    screen.say("Five simulated machines. On each, the real agent reads the /sys and /proc of the model.")
    rows = []
    for name, node in cluster.nodes.items():
        reading = await node.reading()
        known = [cpu.temperature_celsius for cpu in reading.cpus if cpu.temperature_celsius is not None]
        extremes = (heat(min(known)), heat(max(known))) if known else ("unknown", "unknown")
        rows.append((name, node.machine.make.description, str(len(reading.cpus)), *extremes))
    screen.table(("NODE", "HARDWARE", "CPUS", "COOLEST °C", "HOTTEST °C"), rows)
    screen.say("A GridZone says how clean some nodes' electricity is, and a PowerProfile what they draw.")
    await stage.kubectl("get gridzones")
    await stage.kubectl("get powerprofiles")


async def _add_nodes(stage: Stage) -> None:
    def labels(region: str, instance_type: str) -> dict[str, str]:
        return {REGION: region, INSTANCE_TYPE: instance_type}

    add = stage.cluster.add_node
    # Twins, but for the air that they breathe. Each has one busy core, and two that run hot.
    uneven = {"background": {0: 0.8}, "hot_spots": {1: 14, 2: 9}}
    await add("paris-1", INTEL, labels("paris", "intel-16"), air_celsius=36, **uneven)
    await add("paris-2", INTEL, labels("paris", "intel-16"), air_celsius=22, **uneven)
    await add("frankfurt-1", AMD, labels("frankfurt", "amd-32"), background={0: 1.0})
    await add("stockholm-1", ARM, labels("stockholm", "arm-16"))
    await add("virginia-1", CLOUD_VM, labels("virginia", "vm-8"))


async def _describe_grids_and_power(stage: Stage) -> None:
    start = time.time() // _HOUR * _HOUR
    week = {start + step * 3 * _HOUR: grams for step, grams in enumerate(_PARIS_DAY * 7)}
    await stage.cluster.create(grid_series("paris", week))
    await stage.cluster.configure(
        grid_zone("paris", {"configMap": {"name": "paris"}}, pue=1.3),
        grid_zone("frankfurt", fixed(380), pue=1.3),
        grid_zone("stockholm", fixed(25), pue=1.1),
        grid_zone("virginia", fixed(410), pue=1.2),
        power_profile("intel-16", idle_watts=55, peak_watts=180),
        power_profile("amd-32", idle_watts=70, peak_watts=225),
        power_profile("arm-16", idle_watts=35, peak_watts=75, performance={"cpu": 0.8}),
        power_profile("vm-8", idle_watts=20, peak_watts=70),
    )
