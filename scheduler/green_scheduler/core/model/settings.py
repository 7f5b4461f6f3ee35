"""What applies to one pod, once its annotations and the policies have been resolved."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from green_api.resources.carbon_policy import Pinning, PlacementStrategy, Strategy
from green_api.resources.power_profile import WorkloadType
from green_scheduler.core.model.selectors import Selector

TEMPERATURE_WEIGHT = 0.65
RUNTIME_SECONDS = 3600.0


class DeferralPolicy(NamedTuple):
    """What was asked about waiting. Times are in seconds."""

    max_delay: float | Literal["auto"] | None
    deadline: float | None
    limit: float
    strategy: Strategy
    min_saving_percent: float
    min_saving_grams: float  # for the whole run
    threshold: float
    boot_time: float | None

    @property
    def batch_key(self) -> object:
        """Every setting except the delay, the deadline and the limit. Pods that share it plan together."""
        return self.strategy, self.min_saving_percent, self.min_saving_grams, self.threshold, self.boot_time


@dataclass(frozen=True, slots=True)
class Settings:
    observe: bool  # nothing is delayed, pinned or scaled: under Observe, and during a pause
    paused: bool
    deferral: DeferralPolicy | None  # None if nobody gave it a delay or a deadline
    pinning: Pinning
    repinning: bool
    temperature_weight: float
    strategy: PlacementStrategy
    weights: Mapping[str, float] | None  # None for the strategy's own
    fastest_first: bool
    headroom_percent: float
    runtime: float
    longest_runtime: float | None  # None if the run time is a mere guess
    workload_type: WorkloadType
    latency_sensitive: bool
    architectures: tuple[str, ...]  # what its images run on; empty if it does not say
    default_architectures: tuple[str, ...]
    replicas: Selector  # selects the pods that it is a replica of; empty if there are none
    complaints: tuple[str, ...]  # one for each invalid annotation
