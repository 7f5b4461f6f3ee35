"""Energy and carbon for Prometheus: by namespace, and two series for each pod while it runs."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from itertools import islice

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from green_scheduler.core.controllers.accounting.accountant import Accountant
from green_scheduler.core.controllers.accounting.figures import Figures

_PREFIX = "green_scheduler_"
MAX_PODS = 20_000
_LINES_PER_TURN = 2000


def pod_families() -> list[Metric]:
    labels = ["namespace", "pod"]
    return [
        CounterMetricFamily(_PREFIX + "pod_energy_joules", "A running pod's energy.", labels=labels),
        CounterMetricFamily(
            _PREFIX + "pod_carbon_grams", "A running pod's carbon, where it is known.", labels=labels
        ),
    ]


class EnergyMetrics(Collector):
    def __init__(self) -> None:
        self.follow(None)

    def follow(self, accountant: Accountant | None) -> None:
        self.accountant = accountant
        self._estimated: dict[str, float] = {}

    def collect(self) -> Iterator[Metric]:
        energy = CounterMetricFamily(
            _PREFIX + "energy_joules",
            "Energy at the nodes, measured or estimated. With (idle), (system) and (unmetered) it is all "
            "that they drew.",
            labels=["namespace", "source"],
        )
        carbon = CounterMetricFamily(
            _PREFIX + "carbon_grams", "Location-based carbon, with PUE.", labels=["namespace"]
        )
        embodied = CounterMetricFamily(
            _PREFIX + "embodied_grams", "The share of the hardware's embodied carbon.", labels=["namespace"]
        )
        missing = CounterMetricFamily(
            _PREFIX + "missing_grid_seconds", "Pod time for which the grid had no data.", labels=["namespace"]
        )
        saved = GaugeMetricFamily(
            _PREFIX + "saved_grams",
            "Estimated savings by time and by place. They may fall.",
            labels=["namespace", "by"],
        )
        for name, figures in self.accountant.totals.since_start.items() if self.accountant else ():
            energy.add_metric([name, "measured"], figures.measured_joules)
            energy.add_metric([name, "estimated"], self._estimated_joules(name, figures))
            missing.add_metric([name], figures.missing_seconds)
            if figures.has_grams:
                carbon.add_metric([name], figures.grams)
                saved.add_metric([name, "time"], figures.saved_by_time)
                saved.add_metric([name, "place"], figures.saved_by_place)
            if figures.embodied_grams:
                embodied.add_metric([name], figures.embodied_grams)
        yield from (energy, carbon, embodied, missing, saved)

    def _estimated_joules(self, namespace: str, figures: Figures) -> float:
        """The difference of two large sums wobbles, and Prometheus would take each dip for a restart."""
        joules = round(figures.joules - figures.measured_joules, 3)
        self._estimated[namespace] = max(self._estimated.get(namespace, 0.0), joules)
        return self._estimated[namespace]

    async def pod_lines(self) -> AsyncIterator[bytes]:
        """Written by hand and in turns, as the library would hold up binding for half a second."""
        books = list(self.accountant.books.values()) if self.accountant else []
        every = (account for book in books for account in book.accounts.values() if account.figures.joules)
        pods = {account.key: account.figures for account in islice(every, MAX_PODS)}  # one of two namesakes
        joules = [(key, figures.joules) for key, figures in pods.items()]
        grams = [(key, figures.grams) for key, figures in pods.items() if figures.has_grams]
        for family, samples in zip(pod_families(), (joules, grams), strict=True):
            name = f"{family.name}_total"
            yield f"# HELP {name} {family.documentation}\n# TYPE {name} counter\n".encode()
            for start in range(0, len(samples), _LINES_PER_TURN):
                yield "".join(
                    _line(name, *each) for each in samples[start : start + _LINES_PER_TURN]
                ).encode()
                await asyncio.sleep(0)


def _line(name: str, key: str, value: float) -> str:
    """The names of namespaces and pods need no escaping."""
    namespace, _, pod = key.partition("/")
    return f'{name}{{namespace="{namespace}",pod="{pod}"}} {value:.9g}\n'
