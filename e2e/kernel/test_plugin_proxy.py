"""The plugin reads a DaemonSet's agent through the API server, which proxies to no loopback address."""

from e2e.kernel.kubelet.cluster import NODE_ADDRESS
from e2e.kernel.kubelet.namespaces import namespaces, need_namespaces
from e2e.plugin_steps import as_admin
from green_api import names
from green_api.kube import kinds
from green_sim.hardware.machine import Machine
from green_sim.hardware.makes import INTEL
from green_sim.sandbox import manifests
from green_sim.sandbox.binaries import find_binaries
from green_sim.sandbox.control_plane import control_plane, start_agent
from green_sim.sandbox.processes import until
from kubectl_green.top import Query, node_rows

PORT = 9999


async def add_agents_pod(plane, namespace, node):
    pod = manifests.pod("agent", labels=dict([names.AGENT_LABEL]), nodeName=node)
    pod["spec"]["containers"][0]["ports"] = [{"name": "http", "containerPort": PORT}]
    await plane.until_served(kinds.SERVICE_ACCOUNTS.path(f"{namespace}/default"))
    await plane.client.create(kinds.NODES, "", manifests.node(node, cpus=16))
    await plane.client.create(kinds.PODS, namespace, pod)
    await plane.client.patch(kinds.PODS, f"{namespace}/agent", {"status": {"podIP": NODE_ADDRESS}}, "status")


async def test_only_a_pod_of_the_schedulers_namespace_is_read(tmp_path):
    need_namespaces()
    await find_binaries()  # while there is still a network to download them from
    with namespaces([NODE_ADDRESS]):
        async with control_plane() as plane:
            await plane.install()
            roots = {f"{root}-root": path for root, path in Machine(INTEL, tmp_path).roots.items()}
            await start_agent(plane, "n1", roots | {"listen": f"{NODE_ADDRESS}:{PORT}"})
            await add_agents_pod(plane, names.NAMESPACE, "n1")
            await add_agents_pod(plane, "default", "n2")

            async def heard():
                rows = (await node_rows(as_admin(plane), Query())).items
                return rows if rows[0].cores else None

            ours, tenants = await until("the agent to be read", heard)
            proxied = (await plane.client.request("GET", "/metrics")).decode()

    assert len(ours.cores) == 8
    assert tenants.problem == "no agent"
    assert 'resource="pods",scope="resource",subresource="proxy"' in proxied
