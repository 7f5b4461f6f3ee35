"""The hard rules again, the slow and obvious way, sharing no code with the engine."""

from collections import Counter

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Judge:
    """Knows only the fields that `history` makes. `placed` pairs each pod with its node's name."""

    def __init__(self, objects, placed):
        self.objects = objects
        self.nodes = objects["Node"]
        self.placed = placed

    def broken_rules(self, pod, node_name):
        node, spec = self.nodes[node_name], pod["spec"]
        here = [other for other, where in self.placed if where == node_name]
        holds = {
            "cordon": not node["spec"].get("unschedulable"),
            "taints": self.tolerates(pod, node),
            "node selector": self.selects(pod, node),
            "cpu": not cpu(pod) or sum(map(cpu, [pod, *here])) <= int(node["status"]["allocatable"]["cpu"]),
            "ports": not any(ports(pod) & ports(other) for other in here),
            "affinity": self.has_company(pod, node),
            "anti-affinity": not any(
                self.repels(pod, other, node, where) or self.repels(other, pod, node, where)
                for other, where in self.placed
            ),
            "spread": all(
                self.is_even(pod, node, each) for each in spec.get("topologySpreadConstraints", ())
            ),
            "volumes": all(self.can_mount(name, node_name) for name in claims(pod)),
            "attachments": self.can_attach(pod, node_name, here),
        }
        return [rule for rule, held in holds.items() if not held]

    def tolerates(self, pod, node):
        return not node["spec"].get("taints") or bool(pod["spec"].get("tolerations"))

    def selects(self, pod, node):
        return pod["spec"].get("nodeSelector", {}).items() <= labels(node).items()

    def together(self, key, node, other_name):
        other = self.nodes.get(other_name)
        return other is not None and key in labels(node) and labels(other).get(key) == labels(node)[key]

    def term_selects(self, term, owner, pod):
        if "namespaceSelector" in term:
            namespace = self.objects["Namespace"][pod["metadata"]["namespace"]]
            in_scope = matches(term["namespaceSelector"], namespace)
        else:
            in_scope = pod["metadata"]["namespace"] == owner["metadata"]["namespace"]
        return in_scope and matches(term["labelSelector"], pod)

    def repels(self, owner, pod, node, other_name):
        return any(
            self.term_selects(term, owner, pod) and self.together(term["topologyKey"], node, other_name)
            for term in terms(owner, "podAntiAffinity")
        )

    def has_company(self, pod, node):
        for term in terms(pod, "podAffinity"):
            key = term["topologyKey"]
            hosts = [where for other, where in self.placed if self.term_selects(term, pod, other)]
            hosts = [where for where in hosts if where in self.nodes and key in labels(self.nodes[where])]
            is_first = not hosts and self.term_selects(term, pod, pod) and key in labels(node)
            if not (is_first or any(self.together(key, node, where) for where in hosts)):
                return False
        return True

    def is_even(self, pod, node, constraint):
        key, selector = constraint["topologyKey"], constraint["labelSelector"]
        if key not in labels(node):
            return False
        domain_of = {
            name: labels(each)[key]
            for name, each in self.nodes.items()
            if key in labels(each) and self.selects(pod, each)
        }
        counts = Counter(dict.fromkeys(domain_of.values(), 0))
        for other, where in self.placed:
            alive = "deletionTimestamp" not in other["metadata"]
            same_namespace = other["metadata"]["namespace"] == pod["metadata"]["namespace"]
            if where in domain_of and alive and same_namespace and matches(selector, other):
                counts[domain_of[where]] += 1
        skew = counts[labels(node)[key]] + matches(selector, pod) - min(counts.values(), default=0)
        return skew <= constraint["maxSkew"]

    def can_mount(self, name, node_name):
        claim = self.objects["PersistentVolumeClaim"].get(name)
        volume = claim and self.objects["PersistentVolume"].get(claim["spec"].get("volumeName"))
        if not volume:
            return False
        in_use = any(name in claims(other) for other, _ in self.placed)
        if in_use and claim["spec"]["accessModes"] == ["ReadWriteOncePod"]:
            return False
        affinity = volume["spec"].get("nodeAffinity")
        return (
            not affinity
            or node_name in affinity["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"]
        )

    def can_attach(self, pod, node_name, here):
        limit = self.objects["CSINode"].get(node_name)
        attached = {name for other in here for name in claims(other) if self.has_volume(name)}
        if not limit or claims(pod) <= attached:
            return True
        return len(attached | claims(pod)) <= limit["spec"]["drivers"][0]["allocatable"]["count"]

    def has_volume(self, name):
        claim = self.objects["PersistentVolumeClaim"].get(name)
        return claim and claim["spec"]["volumeName"] in self.objects["PersistentVolume"]


def labels(item):
    return item["metadata"]["labels"]


def matches(selector, item):
    return selector["matchLabels"].items() <= labels(item).items()


def terms(pod, kind):
    return pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, ())


def cpu(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


def ports(pod):
    return {port["hostPort"] for port in pod["spec"]["containers"][0].get("ports", ())}


def claims(pod):
    return {volume["persistentVolumeClaim"]["claimName"] for volume in pod["spec"].get("volumes", ())}
