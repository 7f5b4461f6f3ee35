"""`green-agent` as a process, with no cluster to reach."""

import json
import os
import time

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from green_agent.main import routes
from green_api import names
from green_api.readings import Reading
from green_sim.sandbox.control_plane import Program, executable
from green_sim.sandbox.processes import Process, free_port, spell_flags, until
from tests.agent.bmc_stand_ins import PASSWORD, redfish_stand_in
from tests.agent.trees import write, write_chip, write_cpus, write_zone


@pytest.fixture
def start(roots, tmp_path):
    processes = []

    def start(**flags):
        flags = {"node-name": "n1", "listen": f"127.0.0.1:{free_port()}", "interval": "50ms"} | flags
        flags |= {f"{name}-root": path for name, path in roots._asdict().items()}
        command = [executable("green-agent"), *spell_flags(flags)]
        process = Process(command, tmp_path / "agent.log", {"KUBECONFIG": str(tmp_path / "missing")})
        processes.append(process)
        process.start()
        return Program(process, f"http://{flags['listen']}")

    yield start
    for process in processes:
        process.kill()


def kubeconfig(folder, server):
    contexts = [{"name": "c", "context": {"cluster": "c"}}]
    config = {
        "current-context": "c",
        "contexts": contexts,
        "clusters": [{"name": "c", "cluster": {"server": server}}],
    }
    write(folder, {"kubeconfig": json.dumps(config)})
    return folder / "kubeconfig"


async def reading_where(agent, holds):
    async def look():
        agent.process.check()
        body = await agent.get(names.READINGS_PATH)
        reading = body and msgspec.json.decode(body, type=Reading)
        return reading if reading and holds(reading) else None

    return await until("a reading", look)


async def test_serves_and_stops_with_no_cluster_and_a_hung_sensor(roots, start):
    write_cpus(roots, cores=1)
    chip = write_chip(roots, 0, "coretemp", {"Core 0": 61})
    os.mkfifo(chip / "fan1_input")  # Opening it blocks for ever.
    write_zone(roots, "intel-rapl:0", "package-0", 0)
    agent = start()
    await agent.until_ready()
    write_zone(roots, "intel-rapl:0", "package-0", 5_000_000)

    reading = await reading_where(agent, lambda reading: reading.power.energy_joules == 5)

    assert (reading.node, [cpu.temperature_celsius for cpu in reading.cpus]) == ("n1", [61, 61])
    assert [reading.sensors[name] for name in ("hwmon", "fans", "pods")] == ["ok", "failing", "absent"]
    assert await agent.metric("green_agent_cpu_temperature_celsius", package="0") == 61
    assert await agent.metric("green_agent_energy_joules_total") == 5
    assert await agent.process.stop() == 0
    assert agent.process.log().count("found no kubeconfig") == 1
    assert "Traceback" not in agent.process.log()


async def test_the_first_whole_node_meter_that_works_is_the_source(roots, start, tmp_path):
    write(roots.sys / "class/hwmon/hwmon0", {"name": "power_meter", "power1_average": 300_000_000})
    write_zone(roots, "intel-rapl:0", "package-0", 0)
    with redfish_stand_in(tmp_path) as bmc:
        (tmp_path / "n1").write_bytes(bmc.credentials.read_bytes())
        flags = {"url": bmc.url, "ca": bmc.authority, "credentials": tmp_path / "{node}"}
        agent = start(**{f"redfish-{name}": value for name, value in flags.items()}, **{"log-level": "debug"})
        reading = await reading_where(agent, lambda r: r.power.source == "redfish" and r.uptime_seconds > 0.2)
    assert reading.power.energy_joules == pytest.approx(344 * reading.uptime_seconds, rel=0.01)
    assert [zone.name for zone in reading.power.zones] == ["package-0"]
    assert [reading.sensors[name] for name in ("redfish", "acpi", "ipmi")] == ["ok", "ok", "absent"]
    assert PASSWORD not in agent.process.log()


async def test_an_unreachable_server_is_one_line(start, tmp_path):
    agent = start(kubeconfig=kubeconfig(tmp_path, f"http://127.0.0.1:{free_port()}"))
    reading = await reading_where(agent, lambda reading: "no answer" in reading.sensor_messages["pods"])
    assert reading.sensors["pods"] == "failing"
    assert await agent.get("/readyz")
    assert agent.process.log().count("no answer") == 1


@pytest.mark.parametrize("fault", ["missing kubeconfig", "broken kubeconfig", "port in use"])
async def test_a_bad_start_ends_with_one_line(start, tmp_path, fault):
    write(tmp_path, {"broken kubeconfig": "clusters: ["})
    async with TestServer(web.Application(), host="127.0.0.1") as other:
        flags = {"listen": f"127.0.0.1:{other.port}"} if "port" in fault else {"kubeconfig": tmp_path / fault}
        process = start(**flags).process
        await until("the agent to give up", lambda: not process.pid)
    assert await process.stop() == 1
    assert f"--{next(iter(flags))}" in process.log().splitlines()[-1]
    assert "Traceback" not in process.log()


async def test_stalled_sampling_is_unhealthy_but_ready(sampling, monkeypatch):
    sampler = sampling.sampler
    await sampler.sample()
    app = web.Application()
    app.add_routes(routes(sampler, sampling.metrics))
    async with TestClient(TestServer(app, host="127.0.0.1")) as client:

        async def statuses():
            return [(await client.get(path)).status for path in (names.READINGS_PATH, "/healthz", "/readyz")]

        assert await statuses() == [200, 200, 200]
        monkeypatch.setattr(sampler, "_sampled_at", time.monotonic() - 60)
        assert await statuses() == [503, 503, 200]


async def test_a_stale_mount_of_the_cpu_manager_s_state_asks_for_a_restart(roots, start, tmp_path):
    write(tmp_path, {"state": '{"policyName": "none"}'})
    roots.kubelet.mkdir(exist_ok=True)
    with (tmp_path / "state").open() as mounted:
        (roots.kubelet / "cpu_manager_state").symlink_to(f"/proc/{os.getpid()}/fd/{mounted.fileno()}")
        agent = start()
        await agent.until_ready()
        assert await agent.get("/healthz")
        (tmp_path / "state").unlink()
        await reading_where(agent, lambda reading: reading.sensors["cpuManager"] == "failing")
        assert not await agent.get("/healthz")
