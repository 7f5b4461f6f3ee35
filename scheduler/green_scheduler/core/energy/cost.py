"""The one cost function, and what a pod's run would cost on each node by it."""

from typing import NamedTuple, TypeVar

import numpy as np

from green_scheduler.core.energy.draw import Draw
from green_scheduler.core.model.decisions import Supply
from green_scheduler.core.model.node import Floats, Ints, Mask

Number = TypeVar("Number", float, Floats)


def cost(watts: Number, grams_per_kwh: Number | float, pue: float = 1.0) -> Number:
    """The grams of carbon for each hour of drawing these watts at a node.

    Placement, the planner and the scalers all seek the least of this. Leave `pue` out if the watts or the
    intensity already include it.
    """
    return watts / 1000 * pue * grams_per_kwh


class Outlook(NamedTuple):
    """The electricity of every node, over one run."""

    supplies: list[Supply]
    costs: Floats  # by row: the cost of a kWh at the node, or a typical one where that is unknown
    zone_of: Ints  # by row: the node's place in `supplies`, or their number if it has none
    known: Mask  # the rows whose cost comes from data

    def supply(self, row: int) -> Supply | None:
        position: int = self.zone_of.item(row)
        return self.supplies[position] if position < len(self.supplies) else None


class Slowing(NamedTuple):
    """What the nodes' bounds would do to one pod, by row."""

    speeds: Floats  # as a share of the speed without them
    idle_per_cpu: Floats  # in watts


class RunCosts(NamedTuple):
    """What one pod would add to each node's power and carbon."""

    cpus: float
    draw: Draw
    outlook: Outlook
    # The share of the run for which each node would be gone but for the pod, which so causes its idle power.
    kept_alive: Mask | Floats
    slowing: Slowing | None = None  # None if the pod would run at full speed everywhere
    copying: Floats | None = None  # for a pod that copies data: the grams an hour that it causes elsewhere

    def per_cpu(self) -> Floats:
        """The watts for each CPU of the pod, counted over the time that it would run at full speed.

        A slowed core draws less for longer, which about cancels out. What remains is that the pod holds its
        part of the node for longer, so it pays that part's idle power for the added time. At half speed, a
        CPU that adds 20 W to a node that idles at 10 W a CPU counts as 30 W.
        """
        if self.slowing is None:
            return self.draw.per_cpu
        speeds, idle_per_cpu = self.slowing
        return self.draw.per_cpu + idle_per_cpu * (1 / speeds - 1) * (1 - self.kept_alive)

    def watts(self) -> Floats:
        idle = self.draw.idle if self.slowing is None else self.draw.idle / self.slowing.speeds
        return self.per_cpu() * self.cpus + idle * self.kept_alive

    def for_ranking(self) -> Floats:
        """The cost on each node. Unknown figures count as typical, and never as the best."""
        own = cost(self.watts(), self.outlook.costs)
        return own if self.copying is None else own + self.copying

    def grams_per_hour(self, row: int) -> float | None:
        """The cost on one node, for the receipt. None unless both its power curve and its grid are known."""
        supply, draw = self.outlook.supply(row), self.draw
        if supply is None or supply.grams_per_kwh is None or not draw.known[row]:
            return None
        watts: float = draw.per_cpu.item(row) * self.cpus + draw.idle.item(row) * self.kept_alive.item(row)
        if self.slowing:
            watts = self.watts().item(row)
        return cost(watts, supply.grams_per_kwh, supply.pue)

    def mean_over_own(self, own: int, fitting: Mask) -> float | None:
        """The grams of the same work on the mean node that fits, over the grams on this one.

        That is the baseline of the saving by place, which must not rest on a guess. So a node whose intensity
        is unknown is left out, and where either curve is unknown both nodes are taken to use the same energy.
        Returns None if that leaves nothing to compare with.
        """
        draw, outlook = self.draw, self.outlook
        compared = fitting & outlook.known
        count = np.count_nonzero(compared)
        if not compared[own] or count == 1 < np.count_nonzero(fitting):
            return None
        grams = outlook.costs
        if draw.known[own]:
            grams = np.where(draw.known, grams * draw.per_cpu / draw.per_cpu.item(own), grams)
        return float(grams @ compared / count / outlook.costs.item(own))
