"""Says where the schedulers differ, and how much the cases put to the test."""

import json
import re
from collections import Counter

from .court import DEVICE_ERROR
from .extender import FITS

_TALLY = re.compile(r"nodes are available: (.*?)\.(?: no new claims| still not| preemption:| not found|$)")
_PARTICULARS = re.compile(r'^\d+ |"[^"]*" ?| \{.*\}|\w+/case-\S+ ')
_DEVICE_FAULTS = re.compile(r"CEL runtime error|being updated|invalid|constraint|claim limit|$")


def mismatch(case):
    target = "differential-devices" if "ownClaims" in case.pod else "differential"
    return (
        f"MISMATCH in {case.pod['metadata']['name']}; repeat it with: "
        f"make {target} SEED={case.seed} CASES=1\n"
        f"  kube-scheduler: {case.theirs}\n  ours:           {case.ours}\n  pod: {json.dumps(case.pod)}"
    )


def summary(cases):
    shares = Counter(map(_share, cases))
    evictions = [case.theirs for case in cases if case.theirs.nominated]
    several = sum(len(each.victims) > 1 for each in evictions)
    lines = [
        f"{len(cases)} cases, {sum(not case.agrees for case in cases)} mismatches",
        "Feasible nodes: " + ", ".join(f"{n} {shares[n] / len(cases):.0%}" for n in ("none", "some", "all")),
        f"Messages compared: {sum(bool(case.theirs.message) for case in cases)}",
        f"Preemptions compared: {len(evictions)}, {several} with several victims",
        f"Allocations of ResourceClaims checked: {sum(case.ours.allocations for case in cases)}",
        "Cases in which kube-scheduler rejected a node, by reason:",
        *(f"{count:6} {reason}" for reason, count in reasons(cases).most_common()),
    ]
    return "\n".join(lines)


def reasons(cases):
    return Counter(reason for case in cases for reason in _reasons(case.their_message) - {FITS})


def _reasons(message):
    if DEVICE_ERROR in message:
        return {f"an error, so asked node by node: {_DEVICE_FAULTS.findall(message)[0]}"}
    tally = found[1] if (found := _TALLY.search(message)) else message
    return {_PARTICULARS.sub("", part).strip() for part in tally.split(", ")}


def _share(case):
    return {0: "none", case.nodes: "all"}.get(len(case.theirs.feasible), "some")
