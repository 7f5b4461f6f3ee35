"""The policies that a replay compares. Each is a manifest, and the core does the rest."""

import os
from pathlib import Path
from typing import Any, NamedTuple, get_args

from green_api.errors import SetupError
from green_api.resources.carbon_policy import CarbonPolicy, CarbonPolicySpec, QueueOrder
from green_api.times import parse_duration
from green_scheduler.core.controllers.deferral.windows import JOB_AUTO_SECONDS
from green_sim.replay.documents import read_documents, validated
from green_sim.replay.scaling import manifest

BASELINE = "default"
USUAL = ("default", "threshold", "cask", "green", "oracle")


class Policy(NamedTuple):
    name: str
    description: str
    spec: CarbonPolicySpec
    knows_the_future: bool = False
    scaler: manifest.Scaler | None = None  # it resizes the jobs that the baseline placed

    @property
    def is_ordered(self) -> bool:
        return self.spec.queue is not None and self.spec.queue.order not in (None, "Arrival")

    @property
    def delay(self) -> float | None:
        """What it allows a job that states none."""
        stated = self.spec.deferral.max_delay
        if stated is None:
            return None
        return JOB_AUTO_SECONDS if stated.lower() == "auto" else parse_duration(stated)


def _policy(name: str, description: str, *, knows_the_future: bool = False, **spec: Any) -> Policy:
    return Policy(name, description, CarbonPolicySpec.model_validate(spec), knows_the_future)


_AT_ONCE = {"maxDelay": "0"}
_SPREAD = {"strategy": "LeastAllocated", "headroomPercent": 0}
_FIRST = {"strategy": "FirstFit"}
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
            knows_the_future=True,
            deferral={"minSavingPercent": 0},
        ),
        _policy("firstfit", "the first node that fits, at once", placement=_FIRST, limits=_AT_ONCE),
        *(
            _policy(
                order.lower(),
                f"firstfit, with the queue in {order} order",
                placement=_FIRST,
                limits=_AT_ONCE,
                queue={"order": order},
            )
            for order in get_args(QueueOrder)
            if order != "Arrival"
        ),
    )
}


def named(name: str, resize_seconds: float = manifest.RESIZE_SECONDS) -> Policy:
    """A built-in one, or one named for its file: the cluster's CarbonPolicy, or a CarbonAwareScaler."""
    if name.lower() in BUILT_IN:
        return BUILT_IN[name.lower()]
    if not os.path.isfile(path := Path(name)):
        raise SetupError(f"{name!r} is neither a CarbonPolicy file nor one of {', '.join(BUILT_IN)}")
    documents = read_documents(path)
    ours = [each for each in documents if each.body.get("kind") in ("CarbonPolicy", manifest.KIND)]
    if [each.body["kind"] for each in ours] == [manifest.KIND]:
        scaler = manifest.read_scaler(ours[0], resize_seconds)
        return Policy(path.stem, f"the {manifest.KIND} in {path.name}", CarbonPolicySpec(), scaler=scaler)
    if [each.body.get("kind") for each in documents] != ["CarbonPolicy"]:
        raise SetupError(f"{path}: expected just one CarbonPolicy, or one {manifest.KIND}")
    return Policy(path.stem, f"the CarbonPolicy in {path.name}", validated(CarbonPolicy, documents[0]).spec)
