"""What the scheduler has said of a custom resource."""

from typing import NamedTuple

from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile

Configuration = CarbonAwareScaler | CarbonPolicy | GridZone | PowerProfile


class Readiness(NamedTuple):
    ready: bool | None  # None until the scheduler has seen the present spec
    reason: str
    message: str


def readiness(resource: Configuration) -> Readiness:
    for said in resource.status.conditions:
        if said.type == "Ready" and said.observed_generation == resource.metadata.generation:
            return Readiness(said.status == "True", said.reason, said.message)
    return Readiness(None, "NotYetSeen", "The scheduler has not seen its present spec.")
