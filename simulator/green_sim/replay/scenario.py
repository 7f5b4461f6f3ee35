"""All that a replay is given: the jobs, the fleet, the grid data, and how much of the future is known."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from green_api.errors import SetupError
from green_scheduler.core.model.selectors import Selector
from green_scheduler.core.model.series import Signal
from green_sim.replay.fleet import Fleet


class Job(NamedTuple):
    """Its pods start together, and the sizes are those of one pod. Times are in seconds, from 1970."""

    name: str
    submit: float
    duration: float  # On a node of typical performance.
    cpus: float
    memory: int = 0  # In bytes.
    gpus: int = 0
    pods: int = 1
    namespace: str = "default"
    max_delay: float | None = None
    deadline: float | None = None
    line: int = 0  # In its file, for errors.
    node_selector: Selector = ()


class Foresight(NamedTuple):
    """Which forecast a policy gets."""

    is_learned: bool = True
    noise: float = 0.0  # A forecast that is not learned is the truth, with noise of this share of its mean.

    @classmethod
    def parse(cls, text: str) -> "Foresight":
        if text.lower() in ("learned", "perfect"):
            return cls(text.lower() == "learned")
        if noisy := re.fullmatch(r"noisy:([0-9]{1,3}(\.[0-9]+)?) ?%", text.lower()):
            return cls(False, float(noisy[1]) / 100)
        raise SetupError(f"the forecast {text!r} is not learned, perfect or like noisy:5%")

    def __str__(self) -> str:
        if self.is_learned:
            return "learned"
        return f"noisy:{self.noise * 100:g}%" if self.noise else "perfect"


@dataclass(frozen=True)
class Scenario:
    grids: Mapping[str, Signal]  # What really happened, by zone.
    jobs: list[Job]  # In order of submission.
    fleet: Fleet
    max_delay: float | None = None  # For the jobs that state none.
    foresight: Foresight = Foresight()  # noqa: RUF009
    seed: int = 0
    source: str = "the workload"  # The workload's file, for errors.
    pass_interval: float | None = None  # If the scheduler acts only so often, as a batch system does.

    def delay_of(self, job: Job, policy_delay: float | None = None) -> float | None:
        """The job's own delay comes first, then the scenario's, and then the policy's."""
        if job.max_delay is not None:
            return job.max_delay
        return policy_delay if self.max_delay is None else self.max_delay

    def latest_start(self, job: Job, policy_delay: float | None = None) -> float:
        delay = self.delay_of(job, policy_delay)
        return job.submit + delay if delay else math.inf
