"""Submits a copy of a pod to one scheduler, and hears its first answer."""

import asyncio
import contextlib
import copy
import itertools
from typing import NamedTuple

from green_api.kube import kinds
from green_api.kube.watch import Watch
from green_api.objects.pod import Pod
from green_sim.sandbox.manifests import manifest

from .props import keep_off
from .stage import key_of

_PATIENCE_SECONDS = 60
_UNSEEN_CLAIM = "waiting for ephemeral volume controller"


class Answer(NamedTuple):
    uid: str
    message: str
    nominated: str


class Probes:
    def __init__(self, client, stage):
        self.watch = Watch(client, kinds.PODS, Pod, self._seen, lambda _: None)
        self.residents = {}  # by UID, as last seen
        self._client = client
        self._stage = stage
        self._numbers = itertools.count()
        self._answers = []
        self._news = asyncio.Event()

    def _seen(self, pod):
        if pod.spec.node_name:
            self.residents[pod.metadata.uid] = pod
        elif (said := pod.status.condition("PodScheduled")) and said.reason != "SchedulingGated":
            self._answers.append(Answer(pod.metadata.uid, said.message, pod.status.nominated_node_name))
        self._news.set()

    async def until(self, look):
        """Looks again whenever a pod changes."""
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while not (found := look()):
                self._news.clear()
                await self._news.wait()
        return found

    @contextlib.asynccontextmanager
    async def asking(self, model, scheduler, *, avoiding=(), preempts=False):
        pod = copy.deepcopy(model)
        pod["metadata"]["name"] += f"-{next(self._numbers)}"
        policy = "PreemptLowerPriority" if preempts else "Never"
        pod["spec"] |= {"schedulerName": scheduler, "preemptionPolicy": policy}
        keep_off(pod, avoiding)
        self._answers.clear()
        uid, claims = await self._submit(pod)

        def is_answer(answer):
            return answer.uid == uid and not (claims and _UNSEEN_CLAIM in answer.message)

        yield await self.until(lambda: next(filter(is_answer, self._answers), None))
        for item in (pod, *claims):
            await self._stage.remove(item)

    async def _submit(self, pod):
        """An ephemeral volume's claim names its pod's UID, so the pod waits for it behind a gate."""
        templates = {
            volume["name"]: volume["ephemeral"]["volumeClaimTemplate"]
            for volume in pod["spec"]["volumes"]
            if "ephemeral" in volume and _fate(volume["ephemeral"]["volumeClaimTemplate"]) != "absent"
        }
        pod["spec"]["schedulingGates"] = [{"name": name} for name in templates]
        metadata = (await self._stage.add(pod))["metadata"]
        claims = [_claim(metadata, name, template) for name, template in templates.items()]
        for claim in claims:
            await self._stage.add(claim)
        if claims:
            await self._client.patch(kinds.PODS, key_of(pod), {"spec": {"schedulingGates": None}})
        return metadata["uid"], claims


def _fate(template):
    return template["metadata"]["labels"]["fate"]


def _claim(pod, volume, template):
    uid = pod["uid"] if _fate(template) == "owned" else "of-another-pod"
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod["name"], "uid": uid, "controller": True}
    metadata = {"namespace": pod["namespace"], "ownerReferences": [owner]}
    return manifest("v1", "PersistentVolumeClaim", f"{pod['name']}-{volume}", metadata, spec=template["spec"])
