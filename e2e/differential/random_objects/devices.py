"""Device classes, slices and ResourceClaims. Each CEL selector is also given in Python, for the checker.

kube-scheduler visits a node's pools, and a pool's slices, in random order. So whatever can raise an error
is arranged so that the order makes no difference: an invalid pool, a selector that errs, and a constraint
on a request for all devices.
"""

from e2e import device_steps as build
from green_sim.sandbox.manifests import manifest

from .dice import HOST, NODE_LABELS, NODES

# The GPUs are NVIDIA's, so that the scheduler also counts them as it counts real ones.
GPU, NIC, FABRIC = "gpu.nvidia.com", "nic.example.com", "fabric.example.com"
NUMA = "topology.example.com/numa"

_GIB = {"16Gi": 16, "40Gi": 40, "40960Mi": 40, "80Gi": 80}
_GPU = f"device.attributes['{GPU}']"
_MEMORY = f"device.capacity['{GPU}'].memory"
_TOPOLOGY = "device.attributes['topology.example.com']"


def attribute(driver, device, name):
    """Returns the attribute with this full name, as `{type: value}`, or None."""
    named = device["attributes"]
    return named.get(name) or named.get(name.removeprefix(f"{driver}/"))


def _has(name, *values):
    return lambda driver, device: attribute(driver, device, name) in values


def _memory(test):
    return lambda driver, device: driver == GPU and test(_GIB[device["capacity"]["memory"]["value"]])


def _of(*drivers):
    return lambda driver, _: driver in drivers


_IS_GPU = f"device.driver == '{GPU}'"
_FOR_GPUS = {
    f"{_IS_GPU} && {_GPU}.productName == 'A100'": _has(f"{GPU}/productName", {"string": "A100"}),
    f"{_IS_GPU} && {_GPU}.productName.lowerAscii().matches('^[ah]100$')": _has(
        f"{GPU}/productName", {"string": "A100"}, {"string": "H100"}
    ),
    f"has({_GPU}.index) && {_GPU}.index < 2": _has(f"{GPU}/index", {"int": 0}, {"int": 1}),
    f"'index' in {_GPU} && {_GPU}.index in [0, 2]": _has(f"{GPU}/index", {"int": 0}, {"int": 2}),
    f"{_GPU}.?ecc.orValue(false) == true": _has(f"{GPU}/ecc", {"bool": True}),
    f"{_IS_GPU} && {_MEMORY}.compareTo(quantity('40Gi')) >= 0": _memory(lambda gib: gib >= 40),
    f"{_MEMORY}.isLessThan(quantity('50G')) && {_IS_GPU}": _memory(lambda gib: gib <= 40),
    f"{_IS_GPU} && {_GPU}.driverVersion.isGreaterThan(semver('550.9.0'))": _has(
        f"{GPU}/driverVersion", {"version": "550.54.0"}, {"version": "570.0.0-rc.1"}
    ),
}
_FOR_ALL = {
    f"cel.bind(t, {_TOPOLOGY}, has(t.numa) && t.numa == 0)": _has(NUMA, {"int": 0}),
    f"{_TOPOLOGY}.?numa.orValue(1) != 0": lambda *device: attribute(*device, NUMA) != {"int": 0},
    "device.driver.endsWith('.example.com')": _of(NIC, FABRIC),
    "true": _of(GPU, NIC, FABRIC),
}
# It errs on a GPU that lacks the attribute. Either all of a node's GPUs have it, or none.
_MAY_ERR = f"{_IS_GPU} && {_GPU}.cudaComputeCapability.major() >= 8"
_CLASSES = {
    "gpu": {f"{_IS_GPU} && {_GPU}.type == 'gpu'": _of(GPU)},
    "large-gpu": {
        _IS_GPU: _of(GPU),
        f"{_MEMORY}.isGreaterThan(quantity('16Gi'))": _memory(lambda gib: gib > 16),
    },
    "nic": {f"device.driver == '{NIC}'": _of(NIC)},
    "fabric": {f"device.driver == '{FABRIC}'": _of(FABRIC)},
    "anything": {},
}
SELECTORS = {
    **_FOR_GPUS,
    **_FOR_ALL,
    _MAY_ERR: _has(f"{GPU}/cudaComputeCapability", {"version": "8.0.0"}),
    **{expression: test for selectors in _CLASSES.values() for expression, test in selectors.items()},
}

# A claim that only another kind of consumer has reserved is one that neither scheduler may clear.
_CONSUMER = {"apiGroup": "example.com", "resource": "holders", "name": "holder", "uid": "of-a-holder"}


class Devices:
    """One scenario's devices, and the claims that hold some of them already."""

    def __init__(self, dice, nodes):
        self._dice = dice
        self._splits_pools = dice.chance(0.5)
        shared = [each for number in range(dice.one(0, 1, 2)) for each in self._shared_pool(f"pool-{number}")]
        # A slice can outlast its node, so one of these has none.
        owners = NODES[: len(nodes) + 1]
        slices = [*shared, *(each for node in owners for each in self._own_slices(node, is_alone=not shared))]
        offered = [(each["spec"], device) for each in slices for device in each["spec"]["devices"]]
        taken = {(spec["driver"], spec["pool"]["name"], each["name"]): spec for spec, each in offered}
        held = dice.sample(list(taken), len(taken) // dice.one(4, 6, 12))
        self.held = [self._held(f"held-{number}", each, taken[each]) for number, each in enumerate(held)]
        self.objects = [*map(self._class, _CLASSES), *slices, *self.held]

    def _class(self, name):
        config = [self._config(f"{name}-{number}") for number in range(self._dice.one(0, 0, 1, 2))]
        spec = {"selectors": build.selectors(*_CLASSES[name]), "config": config}
        return manifest(build.API_VERSION, "DeviceClass", name, spec=spec)

    def _config(self, label):
        return {"opaque": {"driver": GPU, "parameters": {"label": label, "sharing": {"slices": [2, 0.5]}}}}

    def _own_slices(self, node, is_alone):
        dice = self._dice
        gpus = self._gpus(node, dice.one(0, 1, 2, 3, 4, 4, 4))
        if gpus and is_alone and dice.chance(0.1):
            return [build.resource_slice(node, gpus, GPU, f"{node}-twice-{each}", slices=2) for each in "ab"]
        parts = [gpus[:1], gpus[1:]] if self._splits_pools and dice.chance(0.5) else [gpus]
        announced = len(parts) + dice.chance(0.08)
        slices = [
            build.resource_slice(node, part, GPU, f"{node}-gpus-{number}", generation=2, slices=announced)
            for number, part in enumerate(parts)
        ]
        if dice.chance(0.2):
            slices.append(build.resource_slice(node, self._gpus(node, 4), GPU, f"{node}-outdated"))
        if dice.chance(0.7):
            slices.append(build.resource_slice(node, self._plain("nic", dice.one(1, 2)), NIC))
        return slices

    def _gpus(self, node, count):
        dice = self._dice
        alike = {
            "type": "gpu",
            "driverVersion": {"version": dice.one("550.9.0", "550.54.0", "570.0.0-rc.1")},
            **dice.maybe(0.75, {"cudaComputeCapability": {"version": dice.one("7.5.0", "8.0.0", "8.0.0")}}),
        }
        return [
            build.device(
                f"gpu-{index}",
                {"memory": dice.choice(list(_GIB))},
                index=index,
                uuid=f"GPU-{node}-{index}",
                **{dice.one("productName", f"{GPU}/productName"): dice.one("A100", "A100", "H100", "L4")},
                **dice.labels({"ecc": (True, True, False)}, 0.7),
                **alike,
                **self._numa(),
            )
            for index in range(count)
        ]

    def _plain(self, prefix, count):
        return [build.device(f"{prefix}-{index}", **self._numa()) for index in range(count)]

    def _numa(self):
        return self._dice.labels({NUMA: (0, 0, 0, 0, 1, 1, 1, "0")}, 0.92)

    def _shared_pool(self, name):
        """Devices that several nodes reach. A later generation may reach only some of those nodes."""
        dice = self._dice
        for generation in range(1, dice.one(2, 2, 3)):
            term = {"matchExpressions": dice.several(lambda _: dice.expression(NODE_LABELS | {HOST: NODES}))}
            by_name = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [NODES[1]]}]}
            selector = {"nodeSelectorTerms": [term | dice.maybe(0.2, by_name)]}
            spec = {
                "driver": FABRIC,
                "pool": {"name": name, "generation": generation, "resourceSliceCount": 1},
                "devices": self._plain("port", dice.one(1, 2)),
                **({"allNodes": True} if dice.chance(0.3) else {"nodeSelector": selector}),
            }
            yield manifest(build.API_VERSION, "ResourceSlice", f"{name}-{generation}", spec=spec)

    def _held(self, name, device, slice_spec):
        access = self._dice.maybe(0.15, {"adminAccess": True})
        claim = build.resource_claim(name, build.request(name="one", class_name="anything", **access))
        claim["metadata"] |= {"namespace": "red", "finalizers": ["resource.kubernetes.io/delete-protection"]}
        result = {"request": "one", **dict(zip(("driver", "pool", "device"), device, strict=True)), **access}
        allocation = {"devices": {"results": [result]}}
        if node := slice_spec.get("nodeName"):
            by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            allocation["nodeSelector"] = {"nodeSelectorTerms": [by_name]}
        elif "nodeSelector" in slice_spec:
            allocation["nodeSelector"] = slice_spec["nodeSelector"]
        return claim | {"status": {"allocation": allocation, "reservedFor": [_CONSUMER]}}

    def share_with(self, pod, probability):
        """Now and then lets the pod use a claim that is allocated already."""
        if self.held and pod["metadata"]["namespace"] == "red" and self._dice.chance(probability):
            entry = {"name": "shared", "resourceClaimName": self._dice.choice(self.held)["metadata"]["name"]}
            pod["spec"].setdefault("resourceClaims", []).append(entry)

    def claim_for(self, pod):
        """Gives the pod claims. The specs of its own go under `ownClaims`, as each probe needs new ones."""
        dice = self._dice
        self.share_with(pod, 0.15)
        entries, pod["ownClaims"] = pod["spec"].setdefault("resourceClaims", []), {}
        for name in ("first", "second")[: dice.one(0, 1) if entries else dice.one(1, 1, 1, 2)]:
            entries.append({"name": name, dice.one("resourceClaimName", "resourceClaimTemplateName"): name})
            pod["ownClaims"][name] = self._claim_spec()
        if dice.chance(0.03):
            entries.append({"name": "needless", "resourceClaimTemplateName": "needless"})

    def _claim_spec(self):
        dice = self._dice
        requests = [self._request(name) for name in "abc"[: dice.choices((0, 1, 2, 3), (1, 24, 12, 2))[0]]]
        names = [each["name"] for each in requests]
        names += [
            f"{each['name']}/{sub['name']}" for each in requests for sub in each.get("firstAvailable", ())
        ]

        def some_requests():
            return dice.maybe(0.6, {"requests": dice.some(names)}) if names else {}

        matched = dice.sample(
            (NUMA, NUMA, f"{GPU}/productName", f"{GPU}/driverVersion"), dice.one(0, 0, 0, 1, 1, 2)
        )
        ways = [way for each in requests for way in each.get("firstAvailable") or [each["exactly"]]]
        if any("allocationMode" in way for way in ways) and not all(map(self._has_one_order, ways)):
            matched = []
        constraints = [{"matchAttribute": each, **some_requests()} for each in matched]
        config = [self._config(f"own-{number}") | some_requests() for number in range(dice.one(0, 0, 1, 2))]
        return {"devices": {"requests": requests, "constraints": constraints, "config": config}}

    def _has_one_order(self, way):
        """Whether all the devices that it can get on a node are in one slice."""
        return not self._splits_pools and way["deviceClassName"] not in ("fabric", "anything")

    def _request(self, name):
        dice = self._dice
        if dice.chance(0.3):
            choices = [{"name": each, **self._wanted()} for each in "xyz"[: dice.one(1, 2, 2, 3)]]
            return {"name": name, "firstAvailable": choices}
        return {"name": name, "exactly": self._wanted() | dice.maybe(0.1, {"adminAccess": True})}

    def _wanted(self):
        dice = self._dice
        class_name = dice.choices([*_CLASSES, "missing"], (40, 12, 10, 8, 16, 1))[0]
        suitable = list(_FOR_ALL) if class_name in ("nic", "fabric") else [*_FOR_GPUS, *_FOR_ALL]
        expressions = dice.sample(suitable, dice.one(0, 0, 0, 0, 1, 1, 1, 2))
        if class_name == "gpu" and dice.chance(0.08):
            expressions.append(_MAY_ERR)
        count = dice.choices((1, 2, 3, 33), (70, 24, 5, 1))[0]
        amount = {"allocationMode": "All"} if dice.chance(0.1) else {"count": count}
        return {"deviceClassName": class_name, "selectors": build.selectors(*expressions), **amount}
