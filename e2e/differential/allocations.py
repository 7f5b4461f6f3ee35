"""Checks the devices that a scheduler gave to a pod, from the manifests alone.

It shares no code with the product and runs no CEL: the generator gives each selector in Python too. The rules
are those in the API reference of `resource.k8s.io/v1`.
"""

import itertools
import json
from collections import Counter

from .random_objects.devices import SELECTORS, attribute


def faults(objects, node, claims):
    """Says what is wrong with the allocations of these claims, all made for one pod on this node."""
    view = _NodeView(objects, node)
    for claim in claims:
        others = (each for each in (*view.claims, *claims) if each is not claim)
        in_use = {
            _identity(each) for other in others for each in _results(other) if not each.get("adminAccess")
        }
        # Within one pod, kube-scheduler also keeps ordinary requests off what it gave with admin access.
        siblings = {_identity(each) for other in claims if other is not claim for each in _results(other)}
        wanted, results = claim["spec"]["devices"], _results(claim)
        found = list(view.faults_of_devices(wanted, results, in_use)) or [
            *view.faults_of_preference(wanted, results, in_use | siblings),
            *view.faults_of_config(wanted, claim["status"]["allocation"]["devices"]),
            *view.faults_of_reach(claim["status"]["allocation"].get("nodeSelector"), results),
        ]
        yield from (f"{claim['metadata']['name']} on {node}: {fault}" for fault in found)


class _NodeView:
    """The cluster as seen from one node."""

    def __init__(self, objects, node):
        def of_kind(kind):
            return {each["metadata"]["name"]: each for each in objects if each["kind"] == kind}

        self.claims = list(of_kind("ResourceClaim").values())
        self._nodes = of_kind("Node")
        self._classes = {name: each["spec"] for name, each in of_kind("DeviceClass").items()}
        specs = [each["spec"] for each in of_kind("ResourceSlice").values()]
        reached = [spec for spec in specs if _reaches(spec, self._nodes[node])]
        self._devices = {
            (*_pool(spec), device["name"]): (spec, device)
            for spec in reached
            if not any(
                _pool(other) == _pool(spec) and other["pool"]["generation"] > spec["pool"]["generation"]
                for other in reached
            )
            for device in spec["devices"]
        }

    def faults_of_devices(self, wanted, results, in_use):
        if unknown := [_identity(each) for each in results if _identity(each) not in self._devices]:
            yield f"the node is not offered {unknown}"
            return
        if len({*map(_identity, results)}) < len(results):
            yield "it has one device twice"
        if len(results) > 32:
            yield "it has over 32 devices"
        named = {each["request"] for each in results}
        for request in wanted.get("requests", ()):
            chosen = {name: each for name, each in _choices(request).items() if name in named}
            named -= chosen.keys()
            if len(chosen) != 1:
                yield f"request {request['name']} is met {len(chosen)} times"
            for name, choice in chosen.items():
                given = [each for each in results if each["request"] == name]
                yield from (
                    f"request {name} {fault}" for fault in self._faults_of_request(choice, given, in_use)
                )
        if named:
            yield f"it has no request {sorted(named)}"
        for constraint in wanted.get("constraints", ()):
            covered = (_identity(each) for each in results if _covers(constraint, each["request"]))
            values = [
                attribute(each[0], self._devices[each][1], constraint["matchAttribute"]) for each in covered
            ]
            if any(value is None or value != values[0] for value in values):
                yield f"its devices differ in {constraint['matchAttribute']}"

    def _faults_of_request(self, choice, results, in_use):
        given, matching = {*map(_identity, results)}, self._matching(choice)
        is_admin = choice.get("adminAccess", False)
        if not given <= matching:
            yield f"does not select {sorted(given - matching)}"
        if len(given) != self._count(choice):
            yield f"wants {self._count(choice)} devices and has {len(given)}"
        if given & in_use and not is_admin:
            yield f"has {sorted(given & in_use)}, which another claim holds"
        if any(each.get("adminAccess", False) != is_admin for each in results):
            yield "has the wrong adminAccess"

    def faults_of_preference(self, wanted, results, in_use):
        """An earlier subrequest must not have been possible beside the devices that the others got."""
        for request in wanted.get("requests", ()):
            choices = _choices(request)
            rest = [each for each in results if each["request"] not in choices]
            used = {each["request"] for each in results}
            for name in itertools.takewhile(lambda name, used=used: name not in used, choices):
                ways = itertools.combinations(self._matching(choices[name]), self._count(choices[name]))
                for way in ways:
                    instead = [dict(zip(_RESULT, (name, *device), strict=True)) for device in way]
                    if not any(self.faults_of_devices(wanted, rest + instead, in_use)):
                        yield f"it passed over {name}, which {sorted(way)} would meet"
                        break

    def faults_of_config(self, wanted, allocated):
        """A driver applies a request's configs in order, so each request must see the right list."""
        used = {each["request"] for each in allocated.get("results", ())}
        choices = {
            name: each for request in wanted.get("requests", ()) for name, each in _choices(request).items()
        }
        for name in sorted(used):
            of_class = self._classes[choices[name]["deviceClassName"]].get("config", ())
            of_claim = (each for each in wanted.get("config", ()) if _covers(each, name))
            right = [
                *(_config("FromClass", each) for each in of_class),
                *(_config("FromClaim", each) for each in of_claim),
            ]
            found = (
                _config(each["source"], each) for each in allocated.get("config", ()) if _covers(each, name)
            )
            # kube-scheduler repeats a claim's config for each request that it names, which changes nothing.
            if list(Counter(found)) != right:
                yield f"request {name} has the wrong config"

    def faults_of_reach(self, selector, results):
        """The next pod of the claim goes by this selector, so it must say where the devices can be used."""
        specs = [self._devices[_identity(each)][0] for each in results]
        for name, node in self._nodes.items():
            is_reached = all(_reaches(spec, node) for spec in specs)
            if is_reached != (selector is None or _selects(selector, node)):
                yield f"its nodeSelector is wrong about {name}"

    def _matching(self, choice):
        selectors = (
            *self._classes[choice["deviceClassName"]].get("selectors", ()),
            *choice.get("selectors", ()),
        )
        return {
            identity
            for identity, (spec, device) in self._devices.items()
            if all(SELECTORS[each["cel"]["expression"]](spec["driver"], device) for each in selectors)
        }

    def _count(self, choice):
        return len(self._matching(choice)) if choice.get("allocationMode") == "All" else choice["count"]


_RESULT = ("request", "driver", "pool", "device")


def _results(claim):
    return claim["status"]["allocation"].get("devices", {}).get("results", [])


def _identity(result):
    return result["driver"], result["pool"], result["device"]


def _pool(slice_spec):
    return slice_spec["driver"], slice_spec["pool"]["name"]


def _choices(request):
    """The ways to meet a request, best first, by the name that a result gives them."""
    if "exactly" in request:
        return {request["name"]: request["exactly"]}
    return {f"{request['name']}/{each['name']}": each for each in request["firstAvailable"]}


def _covers(item, request):
    """Whether a constraint or a config is about this request."""
    return not item.get("requests") or not {request, request.partition("/")[0]}.isdisjoint(item["requests"])


def _config(source, config):
    return source, json.dumps(config["opaque"], sort_keys=True)


def _reaches(slice_spec, node):
    if "nodeSelector" in slice_spec:
        return _selects(slice_spec["nodeSelector"], node)
    return slice_spec.get("allNodes") or slice_spec["nodeName"] == node["metadata"]["name"]


def _selects(selector, node):
    facts = node["metadata"]["labels"] | {"metadata.name": node["metadata"]["name"]}

    def holds(rule):
        is_met = (
            facts.get(rule["key"]) in rule["values"] if "In" in rule["operator"] else rule["key"] in facts
        )
        return is_met != ("Not" in rule["operator"])

    terms = selector["nodeSelectorTerms"]
    return any(
        all(map(holds, (*term.get("matchExpressions", ()), *term.get("matchFields", ())))) for term in terms
    )
