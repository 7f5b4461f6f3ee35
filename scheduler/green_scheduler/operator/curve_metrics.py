"""Each node's power curve, for Prometheus. The series are made at each scrape, so they go with the node."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from green_scheduler.core.engine import Engine

_PREFIX = "green_scheduler_node_"


class CurveMetrics(Collector):
    def __init__(self, engine: Engine) -> None:
        self._cluster, self._curves = engine.cluster, engine.ranker.curves

    def collect(self) -> Iterator[GaugeMetricFamily]:
        idle = _gauge("idle_watts", "What the node draws with nothing running, its GPUs left out.")
        peak = _gauge("peak_watts", "What the node draws with every CPU busy, its GPUs left out.")
        origin = _gauge("curve_info", "Always 1. The label says where the node's curve came from.", "origin")
        for row, node in enumerate(self._cluster.nodes):
            if node:
                model = self._curves.model(row)
                idle.add_metric([node.name], model.idle_watts)
                peak.add_metric([node.name], model.peak_watts)
                origin.add_metric([node.name, model.origin], 1)
        yield from (idle, peak, origin)


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(_PREFIX + name, text, labels=["node", *labels])
