"""What some work cost and saved. This is stored: new fields go at the end, with a default."""

from msgspec import Struct


class Figures(Struct, array_like=True, gc=False):
    joules: float = 0.0  # at the node, without the building's overhead
    measured_joules: float = 0.0
    unpriced_joules: float = 0.0  # for which no intensity at all was known, so that they are in no grams
    grams: float = 0.0
    market_grams: float = 0.0  # by a zone's market-based factor, and where it states none as `grams`
    embodied_grams: float = 0.0
    saved_by_time: float = 0.0
    saved_by_place: float = 0.0
    cpu_seconds: float = 0.0
    missing_seconds: float = 0.0  # of pods' time in which their grid had no data

    def add(self, other: "Figures") -> None:
        self.joules += other.joules
        self.measured_joules += other.measured_joules
        self.unpriced_joules += other.unpriced_joules
        self.grams += other.grams
        self.market_grams += other.market_grams
        self.embodied_grams += other.embodied_grams
        self.saved_by_time += other.saved_by_time
        self.saved_by_place += other.saved_by_place
        self.cpu_seconds += other.cpu_seconds
        self.missing_seconds += other.missing_seconds

    @property
    def measured_share(self) -> float:
        return self.measured_joules / self.joules if self.joules else 0.0

    @property
    def has_grams(self) -> bool:
        return self.unpriced_joules < self.joules
