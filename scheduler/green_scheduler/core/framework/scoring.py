"""What a placement strategy is, and what holds for all of them: ties, headroom and heat."""

from typing import NamedTuple, Protocol

import numpy as np

from green_scheduler.core.cache.cluster import Index
from green_scheduler.core.energy.draw import Draw
from green_scheduler.core.energy.zones import Outlook
from green_scheduler.core.model.arrays import Floats, Ints, Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shape

BEST = 100.0
TIE = 1.05
# So that the worst contender still ranks above a node that is hot or past its headroom.
_MIN_MERIT = 0.001


class Contenders(NamedTuple):
    """The nodes in the running, each mask within the one before."""

    eligible: Mask
    rested: Mask  # neither hot nor past their headroom
    contenders: Mask  # and not holding too many of the pod's replicas


class ScoreContext(NamedTuple):
    """One pod's choice of node."""

    shape: Shape
    settings: Settings
    now: float
    field: Contenders
    draw: Draw
    outlook: Outlook
    kept_alive: Mask  # the nodes whose idle power the pod would be to blame for

    @property
    def cpus(self) -> float:
        return max(self.shape.nominal_cpu, 1) / 1000

    def added_watts(self) -> Floats:
        return self.draw.per_cpu * self.cpus + self.draw.idle * self.kept_alive


class StrategyScore(NamedTuple):
    score: Floats
    strained: int  # better than every contender, but not rested
    stacked: int  # better than every contender and rested, but no contender
    stranding: int = 0  # contenders that would be better, but for what the pod would strand there

    @classmethod
    def by_cost(cls, cost: Floats, field: Contenders) -> "StrategyScore":
        """`100 · best ÷ own` for the contenders, with those within 5% of the best tied; 0 for the rest."""
        contending = np.where(field.contenders, cost, np.inf)
        best = contending.min()
        better = cost < best / TIE
        return cls(
            score=np.where(contending <= best * TIE, BEST, BEST * best / contending),
            strained=int(np.count_nonzero(better & field.eligible & ~field.rested)),
            stacked=int(np.count_nonzero(better & field.rested)),
        )

    @classmethod
    def by_merit(cls, rows: Ints, merit: Floats, field: Contenders) -> "StrategyScore":
        """Likewise `100 · own ÷ best`, from a merit between 0 and 1 for each of these rows."""
        cost = np.full(len(field.eligible), np.inf)
        cost[rows] = 1 / np.maximum(merit, _MIN_MERIT)
        return cls.by_cost(cost, field)


class Strategy(Protocol):
    def standing(self, contest: ScoreContext) -> StrategyScore: ...


class Preference(Index):
    """Its weighted score is added to the strategy's. `Ranker` lists them all."""

    weight: int

    def score(self, pod: Pod, settings: Settings, nodes: Mask) -> Floats | None:
        """From 0 to 100 on the given nodes, and anything elsewhere. None if the pod does not care."""
        raise NotImplementedError


def percent_of_highest(values: Floats, nodes: Mask) -> Floats | None:
    highest = values.max(where=nodes, initial=0)
    return np.floor(100 * values / highest) if highest else None
