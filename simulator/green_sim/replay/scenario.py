"""All that a replay is given: the jobs, the grid data, the forecast, and what the fleet's machines draw."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from green_api.errors import SetupError
from green_api.gpus import NodeGpus, gpus_in
from green_api.objects.node import Node
from green_api.plausible import MAX_NODE_CPUS, MAX_NODE_GPUS
from green_api.resources.grid_zone import ConfigMapPrice, GridZone, Price
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.decisions import Fault
from green_scheduler.core.model.events import Configured, Event, PriceKnown
from green_scheduler.core.model.node import Floats
from green_scheduler.core.model.prices import NodePricing
from green_scheduler.core.model.requests import CPU, MEMORY, amounts
from green_scheduler.core.model.selectors import Selector
from green_scheduler.core.model.series import Series, Signal
from green_sim.replay.fleet import Fleet, NodeOptions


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
    data_gigabytes: float = (
        0.0  # What all its pods need where they run. Only a replay across clusters moves it.
    )
    data_zone: str | None = None  # None for the manager's zone.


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


class FilePrices(NamedTuple):
    """A zone's prices of electricity, from a file."""

    per_kwh: Series
    currency: str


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
    prices: Mapping[str, FilePrices] = field(default_factory=dict)  # By zone. They replace a zone's own.

    def delay_of(self, job: Job, policy_delay: float | None = None) -> float | None:
        """The job's own delay comes first, then the scenario's, and then the policy's."""
        if job.max_delay is not None:
            return job.max_delay
        return policy_delay if self.max_delay is None else self.max_delay

    def latest_start(self, job: Job, policy_delay: float | None = None) -> float:
        delay = self.delay_of(job, policy_delay)
        return job.submit + delay if delay else math.inf


# The part of a node's idle power that does not fall with its frequency. The rest falls with the cube.
_STATIC_SHARE = 0.5


@dataclass(frozen=True)
class Machines:
    """Columns with one entry for each node of the fleet. A pod is as busy as its request."""

    names: list[str]
    zones: list[str]
    intensities: dict[str, Series]  # By zone.
    pricings: list[NodePricing]
    stand_ins: list[str]  # What stands in for hardware that we have no figures of, or nothing.
    pue: Floats
    cpus: Floats  # These three are what is allocatable to pods.
    memory: Floats
    gpus: Floats
    watts_per_cpu: Floats
    watts_per_gpu: Floats
    idle_watts: Floats  # What it draws besides its pods, while it has any.
    empty_watts: Floats  # What it draws while it has none, and is on.
    standby_watts: Floats
    powers_down: Floats  # 1 if the fleet says that it draws nothing while it is empty, and otherwise 0.
    speed: Floats
    gpu_speed: Floats


def engine_with(events: Iterable[Event]) -> Engine:
    """Returns an engine that has heard these events, for its queries. A defect in it is raised."""
    engine = Engine(accounting=False)
    for event in events:
        engine.apply(event)
    for decision in engine.step(0.0, budget=0):
        if isinstance(decision, Fault):
            raise decision.error
    return engine


def machines_of(scenario: Scenario) -> Machines:
    fleet = scenario.fleet
    configured = Configured((), tuple(_with_prices(zone, scenario) for zone in fleet.zones), fleet.profiles)
    prices = (PriceKnown(zone, each.per_kwh) for zone, each in scenario.prices.items())
    engine = engine_with([configured, *prices, *(node for node, _ in fleet.nodes)])
    intensities = _intensities(scenario)
    names = [node.metadata.name for node, _ in fleet.nodes]
    zones = [_zone_of(name, engine) for name in names]
    rows = [figures_of_node(node, options, engine, fleet.is_endless) for node, options in fleet.nodes]
    columns = {figure: np.array([row[figure] for row in rows], float) for figure in rows[0]}
    stand_ins = [engine.node_power(name).model.stand_in for name in names]
    return Machines(names, zones, intensities, list(map(engine.node_pricing, names)), stand_ins, **columns)


def _with_prices(zone: GridZone, scenario: Scenario) -> GridZone:
    """Gives a zone whose prices come from a file a source for them. It keeps its surcharge."""
    if (given := scenario.prices.get(zone.metadata.name)) is None:
        return zone
    price = Price(
        currency=given.currency,
        surcharge_per_kwh=(zone.spec.price or Price()).surcharge_per_kwh,
        config_map=ConfigMapPrice(name="replayed"),
    )
    return zone.model_copy(update={"spec": zone.spec.model_copy(update={"price": price})})


def _zone_of(name: str, engine: Engine) -> str:
    if (zone := engine.node_power(name).zone) is None:
        raise SetupError(f"no GridZone of the fleet selects the node {name}")
    return zone


def figures_of_node(node: Node, options: NodeOptions, engine: Engine, is_endless: bool) -> dict[str, float]:
    """Returns one node's entry in each column."""
    power = engine.node_power(node.metadata.name)
    allocatable, model = amounts(node.status.allocatable), power.model
    capacity = amounts(node.status.capacity)
    all_cpus, gpus = capacity.get(CPU, allocatable[CPU]) / 1000, gpus_in(allocatable)
    if not is_endless:  # As in the scheduler, a claim of more than a machine can have is not believed.
        all_cpus = min(all_cpus, MAX_NODE_CPUS)
    # Power is drawn by cards, and what a job counts as a GPU may be a slice of one, or a turn on one.
    devices = capacity if gpus_in(capacity) else allocatable
    installed = NodeGpus.of(devices, node.metadata.labels)
    cards_per_gpu = installed.held_by(devices) / max(gpus_in(devices), 1)
    idle = model.idle_watts + min(installed.cards, MAX_NODE_GPUS) * model.gpu_idle_watts
    saved_by_slowing = model.idle_watts * (1 - _STATIC_SHARE) * (1 - options.lowest_frequency**3)
    return {
        "pue": power.pue,
        "cpus": allocatable[CPU] / 1000,
        "memory": allocatable.get(MEMORY, 0),
        "gpus": gpus,
        "watts_per_cpu": (model.peak_watts - model.idle_watts) / all_cpus,
        "watts_per_gpu": (model.gpu_peak_watts - model.gpu_idle_watts) * cards_per_gpu,
        "idle_watts": idle,
        "empty_watts": idle - saved_by_slowing,
        "standby_watts": model.standby_watts,
        "powers_down": options.when_empty == "PowerDown",
        "speed": power.cpu_speed,
        "gpu_speed": power.gpu_speed,
    }


def _intensities(scenario: Scenario) -> dict[str, Series]:
    stated = {zone.metadata.name: zone.spec.source.fixed for zone in scenario.fleet.zones}
    if unused := sorted(scenario.grids.keys() - stated.keys()):
        zones = ", ".join(stated) or "none"
        raise SetupError(
            f"the fleet has no GridZone named {unused[0]} (it has: {zones}); use --grid ZONE=FILE"
        )
    intensities = {name: Series.constant(fixed.grams_per_kwh) for name, fixed in stated.items() if fixed}
    intensities |= {name: signal.intensity for name, signal in scenario.grids.items()}
    if missing := [name for name in stated if name not in intensities]:
        raise SetupError(f"the GridZone {missing[0]} has no data; add --grid {missing[0]}=FILE")
    return intensities
