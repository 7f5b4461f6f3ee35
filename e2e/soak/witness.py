"""Reads every version of every pod from etcd, so it misses nothing while the API server is away."""

import base64
import json
import time
from dataclasses import dataclass

import aiohttp

from e2e.soak.churn import ORDER
from e2e.steps import etcd_tls


@dataclass
class Life:
    """A pod's times are those at which the witness heard of them."""

    name: str
    order: str
    millicpus: int
    created: float
    ungated: float | None = None
    bound: float | None = None
    node: str | None = None
    ended: float | None = None
    succeeded: bool = False
    is_deleted: bool = False


class Witness:
    def __init__(self):
        self.lives = {}  # by UID
        self.loads = {}  # by node: each change, as its time and the millicpus held from then on

    async def watch(self, plane):
        keys = {"key": b"/registry/pods/", "range_end": b"/registry/pods0"}
        request = {name: base64.b64encode(key).decode() for name, key in keys.items()}
        body = {"create_request": {**request, "prev_kv": True, "start_revision": 1}}
        url = f"{plane.etcd_url}/v3/watch"
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), read_bufsize=2**24) as session,
            session.post(url, json=body, ssl=etcd_tls(plane), raise_for_status=True) as response,
        ):
            async for line in response.content:
                for event in json.loads(line)["result"].get("events", ()):
                    is_gone = event.get("type") == "DELETE"
                    pod = json.loads(base64.b64decode(event["prev_kv" if is_gone else "kv"]["value"]))
                    self.see(pod, time.time(), is_gone)
        raise ConnectionError("etcd ended the witness's watch")

    def see(self, pod, now, is_gone=False):
        metadata, spec, phase = pod["metadata"], pod["spec"], pod["status"]["phase"]
        cpu = spec["containers"][0]["resources"]["requests"]["cpu"]
        millicpus = int(cpu[:-1]) if cpu.endswith("m") else int(cpu) * 1000
        new = Life(metadata["name"], metadata["labels"][ORDER], millicpus, now)
        life = self.lives.setdefault(metadata["uid"], new)
        life.is_deleted |= is_gone
        if life.ungated is None and not spec.get("schedulingGates"):
            life.ungated = now
        if life.bound is None and spec.get("nodeName"):
            life.bound, life.node = now, spec["nodeName"]
            self._load(life.node, now, millicpus)
        if life.ended is None and (is_gone or phase in ("Succeeded", "Failed")):
            life.ended, life.succeeded = now, phase == "Succeeded"
            if life.node:
                self._load(life.node, now, -millicpus)

    def _load(self, node, now, change):
        loads = self.loads.setdefault(node, [(0.0, 0)])
        loads.append((now, loads[-1][1] + change))
