"""What one node draws, and where that knowledge came from."""

from typing import NamedTuple


class NodeModel(NamedTuple):
    idle_watts: float
    peak_watts: float
    origin: str
    gpu_idle_watts: float = 30.0
    gpu_peak_watts: float = 250.0
    embodied_grams_per_second: float | None = None

    def watts(self, utilization: float) -> float:
        """The whole node without its GPUs."""
        return self.idle_watts + (self.peak_watts - self.idle_watts) * min(max(utilization, 0.0), 1.0)
