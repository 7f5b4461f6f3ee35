"""What is known of a node apart from its readings."""

from typing import NamedTuple

from green_scheduler.core.controllers.accounting.tariff import EmissionFactors
from green_scheduler.core.energy.draw import Unmetered
from green_scheduler.core.model.power import NodeModel


class NodePowerInfo(NamedTuple):
    cpus: float
    gpus: int  # physical cards
    devices: int  # that may draw as much as a GPU: these, and any other extended resource
    model: NodeModel
    metered_idle_watts: float
    unmetered: Unmetered  # what RAPL does not see of it
    tariff: EmissionFactors
