"""A comparison, with where its inputs came from."""

from dataclasses import dataclass, field
from functools import cached_property

from green_sim.replay.compare import Comparison, Result
from green_sim.replay.footprint import Grids
from green_sim.replay.policies import BASELINE
from green_sim.replay.results import Figures, figures_of
from green_sim.replay.scenario import Scenario

OURS = "green"


@dataclass(frozen=True)
class Origin:
    format: str  # of the workload
    grid_files: dict[str, str] = field(default_factory=dict)  # by zone
    fleet_file: str | None = None
    skipped: dict[str, int] = field(default_factory=dict)  # rows of the workload, by reason
    notes: list[str] = field(default_factory=list)
    is_synthetic: bool = False


@dataclass(frozen=True)
class Study:
    comparison: Comparison
    origin: Origin

    @property
    def scenario(self) -> Scenario:
        return self.comparison.scenario

    @cached_property
    def baseline(self) -> Figures:
        """It need not be among the results."""
        outcome = self.comparison.baseline
        return figures_of(outcome, outcome, self.scenario, Grids(self.comparison.machines))

    @property
    def rivals(self) -> list[Result]:
        return [result for result in self.comparison.results if result.policy.name != BASELINE]

    @property
    def featured(self) -> Result:
        """Ours, or else the best of those that a cluster could run."""
        return max(
            self.rivals or self.comparison.results,
            key=lambda each: (
                each.policy.name == OURS,
                not each.policy.knows_the_future,
                each.figures.saved_percent,
            ),
        )

    @property
    def largest_saving(self) -> float:
        """Or loss, in grams, by any one cause."""
        results = self.comparison.results
        return max(abs(grams) for each in results for grams in savings_of(each.figures).values())


def savings_of(figures: Figures) -> dict[str, float]:
    return {
        "Time": figures.saved_by_time_grams,
        "Place": figures.saved_by_place_grams,
        "Hardware": figures.saved_by_hardware_grams,
        "Idle": figures.saved_by_idle_grams,
    }
