"""What is known of a node apart from its readings."""

from typing import NamedTuple

from green_scheduler.core.accounting.tariff import Tariff
from green_scheduler.core.power.model import NodeModel


class Plant(NamedTuple):
    cpus: float
    gpus: int
    gpu_share: float  # of one, that a pod gets for each that it requests
    model: NodeModel
    metered_idle_watts: float
    tariff: Tariff
