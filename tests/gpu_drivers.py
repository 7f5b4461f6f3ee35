"""Devices as NVIDIA's and AMD's DRA drivers publish them, and claims that have been given some."""

from e2e import device_steps as dra

NVIDIA, AMD = "gpu.nvidia.com", "gpu.amd.com"
A100 = "NVIDIA A100-SXM4-40GB"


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
