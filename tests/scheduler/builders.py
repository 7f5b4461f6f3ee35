"""Kubernetes objects as plain dictionaries, as the API server would send them."""

from itertools import count

from green_api.readings import Cpu, Reading

PREFIX = "green-scheduler.io/"
_uids = count(1)


def metadata(name, namespace="", labels=None, annotations=None, owner=None, **more):
    """Annotations are given without our prefix."""
    return {
        "name": name,
        "namespace": namespace,
        "uid": f"uid-{next(_uids)}",
        "labels": labels or {},
        "annotations": {PREFIX + key: value for key, value in (annotations or {}).items()},
        "ownerReferences": [reference_to(owner)] if owner else [],
        **more,
    }


def reference_to(owner):
    named = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True, **named}


def node(name, cpu="8", memory="32Gi", labels=None, extra=None, **spec):
    resources = {"cpu": cpu, "memory": memory, "pods": "110", **(extra or {})}
    return {
        "kind": "Node",
        "metadata": metadata(name, labels={"kubernetes.io/hostname": name, **(labels or {})}),
        "spec": spec,
        "status": {"capacity": resources, "allocatable": resources},
    }


def container(cpu=None, memory=None, limit=None, extra=None, **fields):
    requests = {name: amount for name, amount in (("cpu", cpu), ("memory", memory)) if amount}
    resources = {"requests": requests | (extra or {}), "limits": {"cpu": limit} if limit else {}}
    return {"name": "main", "image": "app:1", "resources": resources, **fields}


def pod(name, cpu="1", memory=None, namespace="default", labels=None, annotations=None, owner=None, **spec):
    return {
        "kind": "Pod",
        "metadata": metadata(name, namespace, labels, annotations, owner),
        "spec": {"schedulerName": "green", "containers": [container(cpu, memory)], **spec},
        "status": {},
    }


def batch_pod(name, cpus="1", **fields):
    """A pod that `auto` pins."""
    return pod(name, **{"restartPolicy": "Never", "containers": [container(cpus, limit=cpus)], **fields})


def workload(kind, name, annotations=None, owner=None, api_version="batch/v1", **spec):
    meta = metadata(name, "default", annotations=annotations, owner=owner)
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, "spec": spec}


def policy(name="default", namespace="green-system", **spec):
    return {"kind": "CarbonPolicy", "metadata": metadata(name, namespace), "spec": spec}


def zone(name, grams, **spec):
    """Claims the nodes labelled `zone: NAME`."""
    spec = {
        "nodeSelector": {"matchLabels": {"zone": name}},
        "source": {"fixed": {"gramsPerKwh": grams}},
        **spec,
    }
    return {"kind": "GridZone", "metadata": metadata(name), "spec": spec}


def profile(name, idle, peak, **spec):
    """Describes the nodes labelled `make: NAME`."""
    spec = {"nodeSelector": {"matchLabels": {"make": name}}, "idleWatts": idle, "peakWatts": peak, **spec}
    return {"kind": "PowerProfile", "metadata": metadata(name), "spec": spec}


def reading(node, celsius, busy=None, threads=1, numa_nodes=1, scope="core", **fields):
    """One temperature for each core. As on Linux, a core's second thread is numbered after all the first."""
    cores = len(celsius)
    cpus = [
        Cpu(
            id=cpu,
            package=cpu % cores * numa_nodes // cores,
            core=cpu % cores,
            numa_node=cpu % cores * numa_nodes // cores,
            siblings=tuple(range(cpu % cores, cores * threads, cores)),
            utilization=(busy or {}).get(cpu, 0.0),
            temperature_celsius=celsius[cpu % cores],
            critical_celsius=100,
            temperature_scope=scope if celsius[cpu % cores] else None,
        )
        for cpu in range(cores * threads)
    ]
    return Reading(
        node, "2030-01-01T00:00:00Z", "epoch", **{"cpu_manager_policy": "none", "cpus": tuple(cpus), **fields}
    )


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def node_affinity(*terms):
    return {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
    }


HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"


def thing(kind, name, namespace="", labels=None, **fields):
    return {"kind": kind, "metadata": metadata(name, namespace, labels, resourceVersion="1"), **fields}


def term(topology=HOST, labels=None, **fields):
    return {"topologyKey": topology, "labelSelector": {"matchLabels": labels or {"app": "web"}}, **fields}


def attracted(*terms):
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": list(terms)}}


def repelled(*terms):
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": list(terms)}}


def spread(topology=ZONE, skew=1, when="DoNotSchedule", **fields):
    return {**term(topology), "maxSkew": skew, "whenUnsatisfiable": when, **fields}


def storage_class(name="local", provisioner="kubernetes.io/no-provisioner", **fields):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer", **fields}
    return thing("StorageClass", name, **fields)


def claim(name, size="1Gi", bound_to=None, **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local", **spec}
    item = thing(
        "PersistentVolumeClaim", name, "default", spec=spec | {"resources": {"requests": {"storage": size}}}
    )
    return bind_claim(item, bound_to) if bound_to else item


def bind_claim(item, volume_name):
    item["spec"]["volumeName"] = volume_name
    item["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes"
    return item


def volume(name, on=None, size="1Gi", labels=None, **spec):
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "local",
        "capacity": {"storage": size},
        **spec,
    }
    if on:
        spec["nodeAffinity"] = {
            "required": {"nodeSelectorTerms": [{"matchExpressions": [expression(HOST, "In", on)]}]}
        }
    return thing("PersistentVolume", name, labels=labels, spec=spec, status={"phase": "Available"})


def mounting(*claims):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
