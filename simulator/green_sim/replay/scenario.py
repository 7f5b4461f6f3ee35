"""All that a replay is given."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from green_api.errors import SetupError
from green_scheduler.core.model.series import Signal
from green_sim.replay.fleet import Fleet
from green_sim.replay.jobs import Job


class Foresight(NamedTuple):
    """Which forecast a policy gets."""

    is_learned: bool = True
    noise: float = 0.0  # else the truth, with noise of this share of its mean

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
    grids: Mapping[str, Signal]  # what really happened, by zone
    jobs: list[Job]  # in order of submission
    fleet: Fleet
    max_delay: float | None = None  # for the jobs that state none
    foresight: Foresight = Foresight()  # noqa: RUF009
    seed: int = 0
    source: str = "the workload"  # its file, for errors
    pass_interval: float | None = None  # if the scheduler acts only so often, as a batch system does

    def delay_of(self, job: Job, policy_delay: float | None = None) -> float | None:
        if job.max_delay is not None:
            return job.max_delay
        return policy_delay if self.max_delay is None else self.max_delay

    def latest_start(self, job: Job, policy_delay: float | None = None) -> float:
        delay = self.delay_of(job, policy_delay)
        return job.submit + delay if delay else math.inf
