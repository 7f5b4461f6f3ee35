"""A stand-in for the kubelet. It runs no containers: a pod is a cgroup that loads a simulated machine."""

import asyncio
import time
from http import HTTPStatus

from green_api.kube import kinds
from green_api.kube.backoff import Backoff
from green_api.kube.client import STRATEGIC_PATCH, ApiError, Client
from green_api.kube.watch import Watch
from green_sim.hardware.machine import Machine
from green_sim.sandbox import pods
from green_sim.sandbox.pods import Pod


class Kubelet:
    def __init__(self, client: Client, node: str, machine: Machine) -> None:
        self._client = client
        self._machine = machine
        self._pods: dict[str, Pod] = {}
        self._started: dict[str, float] = {}  # by UID, for as long as the pod has a cgroup
        self._due: asyncio.Queue[str] = asyncio.Queue()
        self._watch = Watch(
            client, kinds.PODS, Pod, self._changed, self._deleted, fields=f"spec.nodeName={node}"
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch.run())
            while True:
                await self._tend_with_retries(await self._due.get())

    def _changed(self, pod: Pod) -> None:
        key = pod.metadata.key
        if key in self._pods and self._pods[key].metadata.uid != pod.metadata.uid:
            self._deleted(key)
        self._pods[key] = pod
        self._due.put_nowait(key)

    def _deleted(self, key: str) -> None:
        self._stop(self._pods.pop(key))

    async def _tend_with_retries(self, key: str) -> None:
        backoff = Backoff()
        while pod := self._pods.get(key):
            try:
                await self._tend(pod)
                return
            except ApiError as error:
                if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    return  # the watch will bring what has changed
                if not error.transient:
                    raise
                await backoff.wait(error)

    async def _tend(self, pod: Pod) -> None:
        uid, key = pod.metadata.uid, pod.metadata.key
        if pod.metadata.deletion_timestamp:
            self._stop(pod)
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
            await self._client.delete(kinds.PODS, key, options)
        elif pod.status.phase == "Pending":
            await self._report(pod, pods.running(pod, self._start(pod)))
        elif pod.status.phase != "Running":
            self._stop(pod)
        elif (run_seconds := pod.run_seconds) is not None:
            since = self._start(pod)
            if (left := since + run_seconds - time.time()) > 0:
                asyncio.get_running_loop().call_later(left, self._due.put_nowait, key)
            else:
                await self._report(pod, pods.succeeded(pod, since))

    def _start(self, pod: Pod) -> float:
        """Start it unless it runs already, and say since when it does."""
        if (uid := pod.metadata.uid) not in self._started:
            self._started[uid] = time.time()
            self._machine.start_pod(uid, pod.status.qos_class, pod.busy_cpus)
        return self._started[uid]

    def _stop(self, pod: Pod) -> None:
        if self._started.pop(pod.metadata.uid, None):
            self._machine.stop_pod(pod.metadata.uid)

    async def _report(self, pod: Pod, status: object) -> None:
        # With the version, a report on a pod that has changed meanwhile is a conflict.
        patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status}
        await self._client.patch(kinds.PODS, pod.metadata.key, patch, "status", STRATEGIC_PATCH)
