"""What a scaler has saved, as an estimate. All of this is stored."""

from msgspec import Struct


class Saving(Struct, array_like=True):
    """Against a baseline that the mode names."""

    baseline: float = 0.0  # in any unit that goes with grams, so that a share needs no known power
    saved: float = 0.0
    grams: float | None = None

    def add(self, baseline: float, actual: float, grams_per_unit: float | None) -> None:
        self.baseline += baseline
        self.saved += baseline - actual
        if grams_per_unit is not None:
            self.grams = (self.grams or 0) + (baseline - actual) * grams_per_unit

    @property
    def percent(self) -> float | None:
        return 100 * self.saved / self.baseline if self.baseline else None


class Shifted(Struct, array_like=True):
    """For work that is only put off. The baseline is the same use of energy, spread evenly over the time."""

    seconds: float = 0.0
    exposure: float = 0.0  # the intensity, integrated
    used: float = 0.0
    emitted: float = 0.0

    def add(self, rate: float, intensity: float, seconds: float) -> None:
        self.seconds += seconds
        self.exposure += intensity * seconds
        self.used += rate * seconds
        self.emitted += rate * intensity * seconds

    def saving(self, grams_per_unit: float | None) -> Saving:
        saving = Saving()
        if self.used:
            saving.add(self.used * self.exposure / self.seconds, self.emitted, grams_per_unit)
        return saving
