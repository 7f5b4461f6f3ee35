"""Devices as NVIDIA's and AMD's DRA drivers publish them, and claims that have been given some."""

from collections import Counter
from copy import deepcopy

from e2e import device_steps as dra

NVIDIA, AMD = "gpu.nvidia.com", "gpu.amd.com"
A100 = "NVIDIA A100-SXM4-40GB"
PLAIN = "nvidia.com/gpu"


def card(minor, product=A100, **more):
    return dra.device(f"gpu-{minor}", type="gpu", uuid=f"GPU-{minor}", productName=product, **more)


def mig(minor, profile, start):
    name = f"gpu-{minor}-mig-{profile.replace('.', '')}-19-{start}"
    ids = {"uuid": f"MIG-{start}", "parentUUID": f"GPU-{minor}"}
    return dra.device(name, type="mig", profile=profile, productName=A100, **ids)


def amd_card(index, address):
    fields = {"pciAddr": address, "partitionProfile": "spx_nps1", "productName": "AMD_Instinct_MI300X_OAM"}
    return dra.device(f"gpu-{index}-{128 + index}", type="amdgpu", renderIndex=128 + index, **fields)


def amd_partition(index, address, mode="cpx_nps4"):
    fields = {"parentPciAddr": address, "partitionProfile": mode, "renderIndex": 128 + index}
    return dra.device(f"gpu-{index}-{128 + index}", type="amdgpu-partition", **fields)


def in_namespace(item, namespace="default"):
    metadata = item["metadata"]
    metadata |= {"namespace": namespace, "uid": f"uid-of-{item['kind']}-{metadata['name']}"}
    return item


def offer(node, devices, driver=NVIDIA, **fields):
    """`devices` is a list, or a number of whole cards."""
    devices = [card(minor) for minor in range(devices)] if isinstance(devices, int) else devices
    return in_namespace(dra.resource_slice(node, devices, driver, **fields), "")


def gpu_class(name=dra.CLASS, driver=NVIDIA):
    return in_namespace(dra.device_class(name, driver), "")


def template(name, *requests):
    return in_namespace(dra.claim_template(name, *requests))


def allocated(name, node, *devices, driver=NVIDIA, **result):
    claim = in_namespace(dra.resource_claim(name, dra.request(count=len(devices))))
    results = [
        {"request": "gpu", "driver": driver, "pool": node, "device": each, **result} for each in devices
    ]
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [on_node]}}
    return claim | {"status": {"allocation": allocation}}


def naming(*claims):
    return [{"name": each, "resourceClaimName": each} for each in claims]


def from_templates(*templates):
    return [{"name": each, "resourceClaimTemplateName": each} for each in templates]


class Translator:
    """Rewrites objects that have `nvidia.com/gpu` so that they have the same GPUs through claims."""

    def __init__(self):
        self._taken = Counter()  # by node, for the pods that come already bound
        self._made = set()

    def __call__(self, *objects):
        """Changes the objects, and returns them after those that they now need."""
        return [each for item in objects for each in (*self._needed_by(item), item)]

    def _needed_by(self, item):
        name, namespace = item["metadata"]["name"], item["metadata"].get("namespace", "default")
        if item["kind"] == "Node":
            counts = [item["status"].get(part, {}).pop(PLAIN, None) for part in ("capacity", "allocatable")]
            if count := counts[0] or counts[1]:
                yield from self._once(gpu_class())
                yield offer(name, int(count))
            return
        spec = item.get("spec") or {}
        spec = spec.get("jobTemplate", {}).get("spec", spec)
        spec = spec.get("template", {}).get("spec", spec)
        if "containers" not in spec:
            return
        spec["containers"] = deepcopy(spec["containers"])  # A template and its pods may share them.
        sides = [side for each in spec["containers"] for side in each.get("resources", {}).values()]
        counts = [int(side[PLAIN]) for side in sides if PLAIN in side]
        for side in sides:
            side.pop(PLAIN, None)
        if not (count := max(counts, default=0)):
            return
        source, asked = f"gpus-{count}", dra.request(count=count)
        spec["resourceClaims"] = from_templates(source)
        yield from self._once(gpu_class())
        yield from self._once(in_namespace(template(source, asked), namespace))
        if item["kind"] == "Pod":
            claim = dra.resource_claim(f"{name}-gpus", asked)
            if node := spec.get("nodeName"):
                self._taken[node] += count
                minors = range(self._taken[node] - count, self._taken[node])
                claim = allocated(f"{name}-gpus", node, *(f"gpu-{minor}" for minor in minors))
            owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "controller": True}
            claim["metadata"]["ownerReferences"] = [owner | {"uid": item["metadata"].get("uid", name)}]
            made = [{"name": source, "resourceClaimName": f"{name}-gpus"}]
            item["status"] = item.get("status", {}) | {"resourceClaimStatuses": made}
            yield in_namespace(claim, namespace)

    def _once(self, item):
        if (key := str(item["metadata"])) not in self._made:
            self._made.add(key)
            yield item
