"""Submits a copy of a pod to one scheduler, and hears its first answer."""

import asyncio
import contextlib
import copy
import itertools
import re
from typing import NamedTuple

from green_api.kube import kinds
from green_api.kube.watch import Watch
from green_api.objects.pod import Pod
from green_sim.sandbox.manifests import manifest

from .own_claims import OwnClaims, claim_name
from .props import keep_off
from .stage import key_of

_PATIENCE_SECONDS = 60
# A scheduler can see a pod before it sees the claims that were made for it.
_UNSEEN_VOLUME_CLAIM = "waiting for ephemeral volume controller"
_UNSEEN_DEVICE_CLAIM = re.compile(r"could not find ResourceClaim|resourceclaim\S* \S+ not found")


class Answer(NamedTuple):
    uid: str
    message: str
    nominated: str
    # The pod's own ResourceClaims that the scheduler allocated. It is filled in once the probe is over.
    allocated: list


class Probes:
    def __init__(self, client, stage):
        self.watch = Watch(client, kinds.PODS, Pod, self._seen, lambda _: None)
        self.residents = {}  # by UID, as last seen
        self._client = client
        self._stage = stage
        self._numbers = itertools.count()
        self._answers = []
        self._news = asyncio.Event()
        self.own_claims = OwnClaims(client, stage, self._news.set)

    def _seen(self, pod):
        if pod.spec.node_name:
            self.residents[pod.metadata.uid] = pod
        elif (said := pod.status.condition("PodScheduled")) and said.reason != "SchedulingGated":
            self._answers.append(Answer(pod.metadata.uid, said.message, pod.status.nominated_node_name, []))
        self._news.set()

    async def until(self, look):
        """Looks again whenever a pod changes, or a ResourceClaim goes."""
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
        uid, volume_claims, device_claims = await self._submit(pod)

        def is_answer(answer):
            is_early = volume_claims and _UNSEEN_VOLUME_CLAIM in answer.message
            return answer.uid == uid and not is_early and not _UNSEEN_DEVICE_CLAIM.search(answer.message)

        answer = await self.until(lambda: next(filter(is_answer, self._answers), None))
        yield answer
        for item in (pod, *volume_claims, *device_claims):
            await self._stage.remove(item)
        await self.until(lambda: self.own_claims.are_gone(device_claims))
        answer.allocated.extend(self.own_claims.allocated(device_claims))

    async def _submit(self, pod):
        """A generated claim names its pod's UID, so the pod waits for its claims behind a gate."""
        specs = pod.pop("ownClaims", {})
        for entry in pod["spec"].get("resourceClaims", ()):
            if entry.get("resourceClaimName") in specs:
                entry["resourceClaimName"] = claim_name(pod, entry["name"])
        templates = {
            volume["name"]: volume["ephemeral"]["volumeClaimTemplate"]
            for volume in pod["spec"]["volumes"]
            if "ephemeral" in volume and _fate(volume["ephemeral"]["volumeClaimTemplate"]) != "absent"
        }
        is_gated = bool(templates or pod["spec"].get("resourceClaims"))
        pod["spec"]["schedulingGates"] = [{"name": "claims"}] * is_gated
        stored = await self._stage.add(pod)
        volume_claims = [_claim(stored["metadata"], name, template) for name, template in templates.items()]
        for claim in volume_claims:
            await self._stage.add(claim)
        device_claims = await self.own_claims.create(stored, specs)
        if is_gated:
            await self._client.patch(kinds.PODS, key_of(pod), {"spec": {"schedulingGates": None}})
        return stored["metadata"]["uid"], volume_claims, device_claims


def _fate(template):
    return template["metadata"]["labels"]["fate"]


def _claim(pod, volume, template):
    uid = pod["uid"] if _fate(template) == "owned" else "of-another-pod"
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod["name"], "uid": uid, "controller": True}
    metadata = {"namespace": pod["namespace"], "ownerReferences": [owner]}
    return manifest("v1", "PersistentVolumeClaim", f"{pod['name']}-{volume}", metadata, spec=template["spec"])
