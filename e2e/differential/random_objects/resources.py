"""What a pod asks of a node: its containers with their ports, and the states of a resize."""

_CPUS = ("0", "250m", "500m", "500m", "1", "1", "1500m", "999500u")
_MEMORIES = ("0", "512Mi", "1G", "1Gi", "2Gi")
_RARE = {"ephemeral-storage": ("1Gi", "2Gi"), "hugepages-2Mi": ("2Mi", "4Mi"), "example.com/widget": "12"}


def demands(dice):
    """Fields of a pod's spec."""
    ports = dice.some((80, 443)) if dice.touches("ports") else []
    if not dice.touches("resources"):
        return {"containers": [_container(dice, "main", ports, rare=0)]}
    names = ("main", *dice.some(("second",), 0), *dice.some(("init-a", "init-b", "init-c"), 0, 3))
    listener = dice.choice(names)
    containers = [_container(dice, name, ports * (name == listener), rare=0.12) for name in names]
    spec = {
        "containers": [each for each in containers if not each["name"].startswith("init")],
        "initContainers": [
            each | dice.maybe(0.5, {"restartPolicy": "Always"})
            for each in containers
            if each["name"].startswith("init")
        ],
        **dice.maybe(0.25, {"overhead": {"cpu": dice.one("250m", "1"), "memory": dice.one("1", "1Gi")}}),
    }
    return spec | dice.maybe(0.2, _pod_level(dice))


def _container(dice, name, ports, rare):
    # The API server wants limits on the rare resources, and CPU or memory beside huge pages.
    limits = dice.labels(_RARE, rare)
    requests = dice.labels({"cpu": _CPUS}, 0.75) | dice.labels({"memory": _MEMORIES}, 1 if limits else 0.5)
    return {
        "name": name,
        "image": "simulated",
        "resources": {"requests": requests | limits, "limits": limits},
        "ports": [_port(dice, number) for number in ports],
    }


def _port(dice, number):
    options = dice.labels({"protocol": ("TCP", "UDP"), "hostIP": ("0.0.0.0", "127.0.0.1", "127.0.0.2")}, 0.5)
    return {"containerPort": number, "hostPort": dice.one(number, number, number, 0), **options}


def _pod_level(dice):
    """It may not be less than the containers' sum, so they are made small."""
    pages = dice.maybe(0.3, {"hugepages-2Mi": "4Mi"})
    requests = dice.labels({"cpu": ("500m", "1", "3")}, 0.7) | {"memory": dice.one("1Gi", "3Gi")}
    small = {"name": "main", "image": "simulated", "resources": {"requests": {"cpu": "500m"}}}
    resources = {"requests": requests | pages, "limits": pages}
    return {"containers": [small], "initContainers": [], "resources": resources}


def resizing(dice, spec):
    """Fields of the status of a pod whose containers hold other amounts than they ask for."""
    pending = {"type": "PodResizePending", "status": "True", "reason": dice.one("Deferred", "Infeasible")}
    return {
        "containerStatuses": [_report(dice, each) for each in spec["containers"]],
        "initContainerStatuses": [_report(dice, each) for each in spec.get("initContainers", ())],
        "conditions": dice.one([], [pending], [pending]),
    }


def _report(dice, container):
    amounts = {"cpu": _CPUS, "memory": _MEMORIES}
    return {
        "name": container["name"],
        **dice.maybe(0.85, {"resources": {"requests": dice.labels(amounts)}}),
        **dice.maybe(0.6, {"allocatedResources": dice.labels(amounts)}),
    }
