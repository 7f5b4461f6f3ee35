"""What a Job that only copies data causes outside its own pods. This follows LinTS.

A copy draws power at both of its ends for as long as it runs, so its clean hour is that of both grids. The
data goes from its source, through the zone in which the pods run, to its target. Each step between two zones
takes the network's energy for the stated gigabytes, half of it at either end. If no size is stated, a machine
at each far end is taken to draw as much as the pods do.

For example, pods in `west` copy 1,000 GB from there to `east`, and use 0.01 kWh themselves. At 0.001 kWh a
gigabyte, the run then takes 0.51 kWh in west and 0.5 kWh in east.
"""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from green_api import names
from green_scheduler.core.energy.cost import RunCosts
from green_scheduler.core.energy.zones import Zones
from green_scheduler.core.model.node import Floats
from green_scheduler.core.model.owner import Chain
from green_scheduler.core.model.settings import Data


def share_of_one_pod(chain: Chain) -> float:
    """The stated size is that of the whole run, and a Job's pods copy equal parts of it."""
    return 1 / (chain.job.width * chain.job.waves) if chain.job else 1.0


class Copy(NamedTuple):
    source: str | None  # None if this cluster has no zone
    target: str
    kwh: float | None  # the network's energy for one step between two zones; None if no size is stated

    @classmethod
    def of(cls, data: Data, zones: Zones, share: float = 1.0) -> Self | None:
        """The copy that a run makes, or that share of it. None if it is no copy."""
        if data.copy_to_zone is None:
            return None
        return cls(data.zone or zones.home(), data.copy_to_zone, data.kwh * share if data.gigabytes else None)

    def complaint(self, zones: Zones) -> str | None:
        for annotation, zone in ((names.DATA_ZONE, self.source), (names.COPY_TO_ZONE, self.target)):
            if zone and zone not in zones.by_name:
                return f"{annotation}: no GridZone is named {zone}"
        return None

    def kwh_by_zone(self, zone: str, own_kwh: float) -> dict[str, float]:
        """The energy outside the pods, if they run in this zone and use `own_kwh` themselves."""
        source = self.source or zone
        if self.kwh is None:
            return {end: own_kwh for end in (source, self.target) if end != zone}
        by_zone = defaultdict[str, float](float)
        for step in pairwise((source, zone, self.target)):
            for end in step if step[0] != step[1] and self.kwh else ():
                by_zone[end] += self.kwh / 2
        return by_zone

    def grams(self, zones: Zones, zone: str, own_kwh: float, start: float, seconds: float) -> float | None:
        """What that energy emits in a run from `start`. None unless each zone has data of the same kind."""
        by_zone = self.kwh_by_zone(zone, own_kwh)
        series = zones.comparable((zone, *by_zone), start)
        if not series.keys() >= {zone, *by_zone}:
            return None
        return sum(kwh * (series[end].mean(start, max(seconds, 1)) or 0) for end, kwh in by_zone.items())

    def hourly_grams_by_node(
        self, zones: Zones, costs: RunCosts, now: float, seconds: float
    ) -> Floats | None:
        """For placement, so that no pod takes the data on a detour through a slightly cleaner zone."""
        hours, watts = max(seconds, 1) / 3600, costs.watts()
        by_node = np.full(len(watts), np.nan)
        for zone, nodes in zones.nodes().items():
            if nodes.any():
                grams = self.grams(zones, zone, float(watts[nodes].mean()) / 1000 * hours, now, seconds)
                by_node[nodes] = np.nan if grams is None else grams / hours
        # What is unknown must not look clean.
        return None if np.isnan(by_node).all() else np.nan_to_num(by_node, nan=np.nanmax(by_node))
