"""Builds the objects of dynamic resource allocation, and reads what became of a ResourceClaim.

No DRA driver runs in these tests. They write the ResourceSlices that a driver would publish.
"""

from green_sim.sandbox import manifests

API_VERSION = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
CLASS = "gpu.example.com"

_ATTRIBUTE_TYPES = {bool: "bool", int: "int", str: "string"}


def device(name, capacity=None, **attributes):
    """A device. An attribute is a bool, an int or a string, or a dict such as `{"version": "1.2.3"}`."""
    typed = {
        key: value if isinstance(value, dict) else {_ATTRIBUTE_TYPES[type(value)]: value}
        for key, value in attributes.items()
    }
    amounts = {key: {"value": amount} for key, amount in (capacity or {}).items()}
    return {"name": name, "attributes": typed, "capacity": amounts}


def resource_slice(node, devices, driver=DRIVER, name="", generation=1, slices=1):
    """A slice of the node's own pool. `devices` is a list, or a count of devices named `gpu-0` and so on."""
    if isinstance(devices, int):
        devices = [device(f"gpu-{index}", index=index) for index in range(devices)]
    pool = {"name": node, "generation": generation, "resourceSliceCount": slices}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    return manifests.manifest(API_VERSION, "ResourceSlice", name or f"{node}-{driver}", spec=spec)


def selectors(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name=CLASS, driver=DRIVER):
    """The class of all the driver's devices."""
    spec = {"selectors": selectors(f"device.driver == '{driver}'")}
    return manifests.manifest(API_VERSION, "DeviceClass", name, spec=spec)


def request(*expressions, name="gpu", count=1, class_name=CLASS, **exactly):
    """A request for `count` devices that pass the expressions, or with `count="All"` for all that do."""
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    fields = {"deviceClassName": class_name, "selectors": selectors(*expressions), **amount, **exactly}
    return {"name": name, "exactly": fields}


def resource_claim(name, *requests, **devices):
    """By default it asks for one device. Further keywords are fields of `spec.devices`."""
    spec = {"devices": {"requests": list(requests or [request()]), **devices}}
    return manifests.manifest(API_VERSION, "ResourceClaim", name, spec=spec)


def claim_template(name, *requests, **devices):
    spec = {"spec": resource_claim(name, *requests, **devices)["spec"]}
    return manifests.manifest(API_VERSION, "ResourceClaimTemplate", name, spec=spec)


def claiming_pod(name, claims=(), templates=(), cpus=0.1, **fields):
    """A pod that uses these ResourceClaims, and one of its own from each of these templates."""
    entries = [
        *({"name": each, "resourceClaimName": each} for each in claims),
        *({"name": each, "resourceClaimTemplateName": each} for each in templates),
    ]
    pod = manifests.pod(name, cpus, resourceClaims=entries, **fields)
    pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": entry["name"]} for entry in entries]
    return pod


async def submit_unsupported_pod(cluster, name):
    """It asks for a device by a plain resource, for which only a later kube-scheduler makes the claim."""
    await cluster.create(device_class(class_name := f"{cluster.namespace}-{name}"))
    pod = manifests.pod(name, 0.1)
    pod["spec"]["containers"][0]["resources"]["limits"][
        f"deviceclass.resource.kubernetes.io/{class_name}"
    ] = "1"
    await cluster.create(pod)


def devices_of(claim):
    """The (driver, pool, device) of each device that is allocated to the ResourceClaim."""
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return [(result["driver"], result["pool"], result["device"]) for result in results]


def reserved_for(claim):
    """The names of the pods that the ResourceClaim is reserved for."""
    return [consumer["name"] for consumer in claim.get("status", {}).get("reservedFor", ())]
