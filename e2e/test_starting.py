"""A program that is started wrongly says in one line what to do."""

import socket

import pytest

from green_api import names
from green_sim.hardware.machine import Machine
from green_sim.hardware.makes import INTEL
from green_sim.sandbox.control_plane import control_plane, start_agent, start_scheduler
from green_sim.sandbox.processes import LOOPBACK, free_port, until


@pytest.fixture(scope="module")
async def plane():
    """Its own, with no scheduler running and a CRD that may be taken away."""
    async with control_plane() as plane:
        await plane.install()
        yield plane


@pytest.fixture
def start_our_agent(plane, tmp_path):
    roots = {f"{name}-root": path for name, path in Machine(INTEL, tmp_path).roots.items()}
    return lambda flags: start_agent(plane, "n1", roots | flags)


@pytest.fixture(params=["scheduler", "agent"])
def start(request, plane, start_our_agent):
    return start_our_agent if request.param == "agent" else lambda flags: start_scheduler(plane, flags)


async def last_words(program):
    """All that it wrote, which must be one line, before it failed."""
    await until("it to exit", lambda: not program.process.pid)
    assert await program.process.stop() == 1
    (line,) = program.process.log().splitlines()
    return line


async def test_a_missing_kubeconfig(start, tmp_path):
    line = await last_words(await start({"kubeconfig": tmp_path / "nowhere"}))

    assert str(tmp_path / "nowhere") in line
    assert "--kubeconfig" in line


async def test_a_port_in_use(start):
    with socket.create_server((LOOPBACK, 0)) as taken:
        address = f"{LOOPBACK}:{taken.getsockname()[1]}"
        line = await last_words(await start({"listen": address}))

    assert address in line
    assert "--listen" in line


async def test_an_api_server_that_is_down(plane, tmp_path):
    nobody = f"https://{LOOPBACK}:{free_port()}"
    (tmp_path / "kubeconfig").write_text(plane.kubeconfig.read_text().replace(plane.url, nobody))

    assert nobody in await last_words(await start_scheduler(plane, {"kubeconfig": tmp_path / "kubeconfig"}))


async def test_a_scheduler_with_the_agents_permissions(plane):
    too_few = await plane.token_kubeconfig(names.NAMESPACE, "green-agent")

    line = await last_words(await start_scheduler(plane, {"kubeconfig": too_few}))

    assert "kubectl apply -f manifests/" in line


async def test_an_agent_with_no_permission_says_so_and_still_serves_readings(plane, start_our_agent):
    agent = await start_our_agent({"kubeconfig": await plane.token_kubeconfig("default", "default")})
    await agent.until_ready()

    await until("the advice", lambda: "kubectl apply -f manifests/" in agent.process.log())
    assert await agent.get(names.READINGS_PATH)
    assert await agent.process.stop() == 0
    assert "Traceback" not in agent.process.log()


async def test_a_missing_crd(plane):
    await plane.kubectl("delete", "crd", "gridzones.green-scheduler.io")
    try:
        line = await last_words(await start_scheduler(plane))
    finally:
        await plane.install()

    assert "gridzones.green-scheduler.io" in line
    assert "kubectl apply -f crds/" in line
