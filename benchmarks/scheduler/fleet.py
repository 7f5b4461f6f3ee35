"""The nodes, zones, profiles and pods of the benchmarks."""

from green_sim.sandbox import manifests

ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
GRIDS = {"north": 40, "west": 210, "east": 560}
MAKES = {"old": (120, 480), "new": (90, 340), "dense": (140, 400), "lean": (60, 300)}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def name(number):
    return f"node-{number:04}"


def nodes(count, agents_url=None):
    for number in range(count):
        region, make = list(GRIDS)[number % 3], list(MAKES)[number % 4]
        labels = {
            manifests.REGION: region,
            ZONE: f"{region}-{number // 3 % 3}",
            manifests.INSTANCE_TYPE: make,
        }
        agent_url = f"{agents_url}/{name(number)}" if agents_url else ""
        yield manifests.node(name(number), 32, 128, labels=labels, agent_url=agent_url)


def configuration():
    zones = (manifests.grid_zone(region, manifests.fixed(grams), pue=1.2) for region, grams in GRIDS.items())
    return [*zones, *(manifests.power_profile(make, *watts) for make, watts in MAKES.items())]


def pod(name, app="plain", cpu="100m", memory="128Mi", **spec):
    container = {
        "name": "main",
        "image": "simulated",
        "resources": {"requests": {"cpu": cpu, "memory": memory}},
    }
    return manifests.pod(name, labels={"app": app}, containers=[container], **spec)


def plain(count):
    return (pod(f"pod-{number}") for number in range(count))


def all_different(count):
    for number in range(count):
        avoided = {"key": HOST, "operator": "NotIn", "values": [name(number)]}
        yield pod(
            f"pod-{number}",
            f"app-{number}",
            cpu=f"{100 + number % 400}m",
            memory=f"{131072 + number}Ki",
            tolerations=[{"key": f"team-{number}", "operator": "Exists"}],
            affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [avoided]}]}}},
        )


def _in_groups(count, spec_for):
    """A hundred applications, whose pods arrive mixed."""
    for number in range(count):
        app = f"app-{number % 100}"
        yield pod(f"pod-{number}", app, **spec_for({"labelSelector": {"matchLabels": {"app": app}}}))


def anti_affinity(count):
    return _in_groups(
        count, lambda own: {"affinity": {"podAntiAffinity": {REQUIRED: [own | {"topologyKey": HOST}]}}}
    )


def spread(count):
    even = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return _in_groups(count, lambda own: {"topologySpreadConstraints": [own | even]})


def behind_unschedulable(count):
    yield from (pod(f"huge-{number}", "huge", cpu=f"{33_000 + number}m") for number in range(count // 10))
    yield from plain(count)
