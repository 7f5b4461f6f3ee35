"""Watches this node and its pods, and reads their ResourceClaims. The agent writes nothing."""

import asyncio
import contextlib
import logging
from functools import partial
from http import HTTPStatus
from typing import Any

from green_agent.claimed_gpus import ClaimHolders
from green_agent.pods import NodePods, Pod
from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.kube.credentials import Credentials
from green_api.kube.watch import Watch
from green_api.objects.node import Node
from green_api.power_limits import NodeLimits
from green_api.readings import Health

log = logging.getLogger(__name__)

# Every node's agent renews its watches, so they do it rarely, to spare the API server.
_RENEWAL_SECONDS = 300.0
# The first sample waits this long for the Node object, so that an agent that starts during GPU maintenance
# does not open NVML.
_NODE_TIMEOUT_SECONDS = 2.0

# NVIDIA's driver and MIG managers stop a GPU client with a label value such as `paused-for-driver-upgrade`.
_DEPLOY_PREFIX = "nvidia.com/gpu.deploy."
_PAUSED = "paused-for-"
_UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
# A node can wait for days in `upgrade-required` until it has its turn. Every other state is part of the work.
_NOT_UPGRADING = ("", "upgrade-required", "upgrade-done")
_BUSY_VALUES = {
    "nvidia.com/mig.config.state": ("pending", "rebooting"),
    "nvidia.com/vgpu.config.state": ("pending",),
    "nvidia.com/gpu.workload.config": ("vm-passthrough",),  # The cards are being taken from the driver.
}


class Cluster:
    def __init__(self, kubeconfig: str | None, node: str, pods: NodePods) -> None:
        """Raises if a named kubeconfig is unusable. With none named, the agent can run without a cluster."""
        self.node_checked = asyncio.Event()  # set once the node is known, or the wait for it has ended
        self.claims = ClaimHolders(node, pods)
        self._maintenance: str | None = None
        self.limits_fault: str | None = None  # why the node's bounds cannot be read
        self._limits: NodeLimits | None = None
        self._client: Client | None = None
        try:
            self._client = Client(Credentials(kubeconfig), "green-agent")
        except SetupError as error:
            if kubeconfig:
                raise
            log.warning("serving readings without pods or pins: %s", error)
            self._why_absent = str(error)
            self.node_checked.set()
            return
        watch = partial(Watch[Any], self._client, renewal=_RENEWAL_SECONDS, from_cache=True)
        self._pod_watch = watch(kinds.PODS, Pod, pods.changed, pods.deleted, fields=f"spec.nodeName={node}")
        # A deletion of the Node is ignored: its last known state stands until it registers again.
        own = f"metadata.name={node}"
        self._node_watch = watch(kinds.NODES, Node, self._node_changed, lambda _: None, fields=own)

    async def run(self) -> None:
        if self._client:
            async with self._client, asyncio.TaskGroup() as tasks:
                tasks.create_task(self._pod_watch.run())
                tasks.create_task(self.claims.run(self._client))
                with contextlib.suppress(ApiError, TimeoutError):
                    await asyncio.wait_for(self._node_watch.sync(), _NODE_TIMEOUT_SECONDS)
                self.node_checked.set()
                await self._pod_watch.synced.wait()  # Until then, both watches would log the same fault.
                await self._node_watch.run()

    def gpu_maintenance(self) -> str | None:
        """Returns why the GPUs must be left alone, if they must. Any thread may call it."""
        return self._maintenance

    def node_limits(self, scheduler_name: str) -> NodeLimits | None:
        """Returns the bounds that this scheduler has set on the node, if any. Any thread may call it."""
        limits = self._limits
        return limits if limits and limits.scheduler == scheduler_name else None

    def health(self) -> tuple[Health, str | None]:
        """Returns the state of the pod watch and its message. A reading lists it as the sensor `pods`."""
        if not self._client:
            return "absent", self._why_absent
        if fault := self._pod_watch.fault:
            denied = fault.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            return "denied" if denied else "failing", fault.advice(kinds.PODS)
        if self._pod_watch.synced.is_set():
            return "ok", None
        return "failing", "the pods are not listed yet"

    def _node_changed(self, node: Node) -> None:
        self._maintenance = maintenance_reason(node)
        annotation = node.metadata.annotations.get(names.NODE_LIMITS)
        try:
            self._limits, self.limits_fault = NodeLimits.parse(annotation) if annotation else None, None
        except ValueError as error:
            fault = f"the node's annotation {names.NODE_LIMITS} is invalid: {str(error)[:200]}"
            if fault != self.limits_fault:
                log.warning("%s", fault)
            self._limits, self.limits_fault = None, fault


def maintenance_reason(node: Node) -> str | None:
    """Returns why the agent must keep NVML closed, or None if the GPUs may be read.

    The driver refuses to reset a GPU, change its MIG mode or unload while any process has NVML open. NVIDIA's
    GPU operator announces such work in the node's labels, and an administrator cordons the node.
    """
    if node.spec.unschedulable:
        return "the node is cordoned"
    for key, value in node.metadata.labels.items():
        if (
            (key.startswith(_DEPLOY_PREFIX) and _PAUSED in value)
            or (key == _UPGRADE_STATE and value not in _NOT_UPGRADING)
            or value in _BUSY_VALUES.get(key, ())
        ):
            return f"the GPU operator is at work ({key}={value})"
    return None
