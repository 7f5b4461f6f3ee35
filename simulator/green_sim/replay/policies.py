"""The policies that a replay compares. Each is a CarbonPolicy, and the engine does the rest."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from green_api.errors import SetupError
from green_api.resources.carbon_policy import CarbonPolicy, CarbonPolicySpec
from green_api.times import parse_duration
from green_scheduler.core.deferral.windows import JOB_AUTO_SECONDS
from green_sim.replay.documents import read_documents, validated

BASELINE = "default"
USUAL = ("default", "threshold", "cask", "green", "oracle")


class Policy(NamedTuple):
    name: str
    description: str
    spec: CarbonPolicySpec
    knows_the_future: bool = False

    @property
    def delay(self) -> float | None:
        """What it allows a job that states none."""
        stated = self.spec.deferral.max_delay
        if stated is None:
            return None
        return JOB_AUTO_SECONDS if stated.lower() == "auto" else parse_duration(stated)


def _policy(name: str, description: str, knows_the_future: bool = False, **spec: Any) -> Policy:
    return Policy(name, description, CarbonPolicySpec.model_validate(spec), knows_the_future)


_AT_ONCE = {"maxDelay": "0"}
_SPREAD = {"strategy": "LeastAllocated", "headroomPercent": 0}
_PACK = {"strategy": "MostAllocated", "headroomPercent": 0}

BUILT_IN = {
    policy.name: policy
    for policy in (
        _policy("default", "kube-scheduler's spreading, at once", placement=_SPREAD, limits=_AT_ONCE),
        _policy("binpack", "the fullest node that fits, at once", placement=_PACK, limits=_AT_ONCE),
        _policy(
            "threshold",
            "waits while the grid is above 200 g/kWh",
            placement=_SPREAD,
            deferral={"strategy": "Threshold"},
        ),
        _policy(
            "cask",
            "CASK's Weighted placement with Drop",
            placement={"strategy": "Weighted"},
            deferral={"strategy": "Drop"},
        ),
        _policy("green", "green-scheduler's defaults"),
        _policy(
            "oracle",
            "green with a perfect forecast and no minimum saving",
            True,
            deferral={"minSavingPercent": 0},
        ),
    )
}


def named(name: str) -> Policy:
    """A built-in one, or a file with one CarbonPolicy, which is then the cluster's and named for the file."""
    if name.lower() in BUILT_IN:
        return BUILT_IN[name.lower()]
    if not os.path.isfile(path := Path(name)):
        raise SetupError(f"{name!r} is neither a CarbonPolicy file nor one of {', '.join(BUILT_IN)}")
    documents = read_documents(path)
    if [each.body.get("kind") for each in documents] != ["CarbonPolicy"]:
        raise SetupError(f"{path}: expected just one CarbonPolicy")
    return Policy(path.stem, f"the CarbonPolicy in {path.name}", validated(CarbonPolicy, documents[0]).spec)
