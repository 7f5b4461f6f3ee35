"""What one node draws and embodies, and where that knowledge came from."""

from functools import lru_cache
from typing import NamedTuple

from green_api.resources.power_profile import PowerProfile
from green_scheduler.core.power.curve import Curve

# Where nothing is known: Cloud Carbon Footprint's means for one AWS vCPU.
TYPICAL_IDLE_WATTS_PER_CPU = 0.74
TYPICAL_PEAK_WATTS_PER_CPU = 3.5
_SECONDS_A_YEAR = 365 * 24 * 3600


class NodeModel(NamedTuple):
    curve: Curve
    origin: str
    known: bool  # False if the curve is a stand-in, which must never win a ranking
    performance: float = 1.0
    gpu_idle_watts: float = 35.0  # for one GPU; by default, a V100
    gpu_peak_watts: float = 305.0
    embodied_kg: float | None = None
    lifetime_years: float = 4.0

    def watts(self, utilization: float) -> float:
        """The whole node without its GPUs."""
        return self.curve.at(utilization)

    @property
    def idle_watts(self) -> float:
        return self.curve.points[0]

    @property
    def peak_watts(self) -> float:
        return self.curve.points[-1]

    @property
    def embodied_grams_per_second(self) -> float | None:
        """SCI's M for reserving the whole node for a second."""
        if self.embodied_kg is None:
            return None
        return self.embodied_kg * 1000 / (self.lifetime_years * _SECONDS_A_YEAR)

    def overridden_by(self, profile: PowerProfile) -> "NodeModel":
        """What the profile leaves out stays as it is."""
        spec = profile.spec
        stated = {"gpu_idle_watts", "gpu_peak_watts", "embodied_kg", "lifetime_years"}
        model = self._replace(**spec.model_dump(include=stated, exclude_none=True, by_alias=False))
        if spec.idle_watts is None or spec.peak_watts is None:
            return model
        curve = Curve.straight(spec.idle_watts, spec.peak_watts)
        return model._replace(curve=curve, origin=f"PowerProfile {profile.metadata.name}", known=True)


@lru_cache(maxsize=256)
def typical_model(cpus: float) -> NodeModel:
    curve = Curve.straight(TYPICAL_IDLE_WATTS_PER_CPU * cpus, TYPICAL_PEAK_WATTS_PER_CPU * cpus)
    return NodeModel(curve, "typical", known=False)
