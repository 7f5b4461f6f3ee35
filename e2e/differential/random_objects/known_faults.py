"""Keeps the cases clear of three faults of kube-scheduler 1.34.3, which we do not copy."""


def avoid(pod, residents):
    _require_a_namespace_label(pod["spec"]["affinity"])
    if "topologySpreadConstraints" in pod["spec"]:
        _outrank_no_terminating_pod(pod, residents)
    for spec in pod.get("ownClaims", {}).values():
        for request in spec["devices"]["requests"]:
            _ask_for_all_only_first(request.get("firstAvailable", ()))


def _require_a_namespace_label(affinity):
    """If a waiting pod's selector would match a namespace without labels, it selects every namespace."""
    pod_rules = (affinity.get(kind, {}) for kind in ("podAffinity", "podAntiAffinity"))
    for term in (term for rule in pod_rules for terms in rule.values() for term in terms):
        if expressions := (term.get("namespaceSelector") or {}).get("matchExpressions"):
            expressions.append({"key": "team", "operator": "Exists"})


def _outrank_no_terminating_pod(pod, residents):
    """Preemption takes a terminating pod off a spread count that never held it, and so evicts in vain."""
    for other in residents:
        metadata = other["metadata"]
        if "deletionTimestamp" in metadata and metadata["namespace"] == pod["metadata"]["namespace"]:
            pod["spec"]["priority"] = min(pod["spec"]["priority"], other["spec"]["priority"])


def _ask_for_all_only_first(subrequests):
    """After the first device of a later subrequest for all, it goes on as if with the first subrequest."""
    for each in subrequests[1:]:
        if each.get("allocationMode") == "All":
            each |= {"allocationMode": "ExactCount", "count": 1}
