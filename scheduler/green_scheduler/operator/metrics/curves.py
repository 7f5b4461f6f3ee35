"""Each node's power curve, for Prometheus. The series are made at each scrape, so they go with the node."""

from collections.abc import Iterator
from heapq import nsmallest

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from green_scheduler.core.engine import Engine
from green_scheduler.core.model.power import NodeModel

_PREFIX = "green_scheduler_node_"
# A scrape holds up binding, and each node costs it some 50 µs.
_MAX_NODES = 1000


class CurveMetrics(Collector):
    engine: Engine | None = None  # while this replica leads

    def collect(self) -> Iterator[GaugeMetricFamily]:
        idle = _gauge("idle_watts", "What the node draws with nothing running, its GPUs left out.")
        peak = _gauge("peak_watts", "What the node draws with every CPU busy, its GPUs left out.")
        origin = _gauge("curve_info", "Always 1. The label says where the node's curve came from.", "origin")
        for name, model in self._models():
            idle.add_metric([name], model.idle_watts)
            peak.add_metric([name], model.peak_watts)
            origin.add_metric([name, model.origin], 1)
        yield from (idle, peak, origin)

    def _models(self) -> Iterator[tuple[str, NodeModel]]:
        if self.engine:
            for name in nsmallest(_MAX_NODES, self.engine.node_names()):
                yield name, self.engine.node_power(name).model


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(_PREFIX + name, text, labels=["node", *labels])
