"""The modes that only put a ceiling on what the owner set: tiers and budget."""

import math

from msgspec import Struct, field

from green_api.resources.carbon_aware_scaler import CarbonAwareScalerSpec
from green_scheduler.core.controllers.scaling import off_hours
from green_scheduler.core.controllers.scaling.budget import affordable
from green_scheduler.core.controllers.scaling.meter import Draw
from green_scheduler.core.controllers.scaling.saving import Saving, Shifted
from green_scheduler.core.controllers.scaling.sites import Site
from green_scheduler.core.controllers.scaling.tiers import tier_at
from green_scheduler.core.controllers.scaling.verdict import Verdict
from green_scheduler.core.model.target import JOB, Target

_LOOKAHEAD_SECONDS = 7 * 86_400.0


class Capped(Struct, omit_defaults=True):
    """This is stored."""

    level: int | None = None  # the tier's position, or the budget's replicas
    saving: Saving = field(default_factory=Saving)
    shifted: Shifted = field(default_factory=Shifted)


class Capping:
    def __init__(self, spec: CarbonAwareScalerSpec, state: Capped) -> None:
        self._spec = spec
        self._state = state
        self._watts: float | None = None  # of a replica, with the building's overhead
        self._foreseen: tuple[object, tuple[float, int] | None] = (None, None)

    def review(self, target: Target, site: Site, draw: Draw | None, now: float, elapsed: float) -> Verdict:
        spec, state = self._spec, self._state
        if zone := off_hours.unknown_zone(spec.off_hours):
            return Verdict.unready("UnknownTimeZone", f"There is no time zone {zone}")
        self._watts = draw.watts * site.pue if draw else None
        state.level = self._level(site.intensity, state.level)
        size = self._size(target, state.level, now)
        is_held = size < target.owners
        if is_held and size and target.work.killed_at:
            return Verdict.unready(
                "ActiveDeadline",
                f"With fewer pods, {target.ref} could be killed by its activeDeadlineSeconds",
            )
        return Verdict(
            True,
            "Capped" if is_held else "OffHours" if self._is_off(now) else "NotCapped",
            self._message(target, size, now),
            {target.ref: size} if is_held else {},
            self._next_change(target, site, size, now),
            saving=self._saving(target, site, draw, elapsed),
        )

    def _saving(self, target: Target, site: Site, draw: Draw | None, elapsed: float) -> Saving | None:
        state, grams_per_unit = self._state, site.grams(draw.watts, 1) if draw else None
        if target.drives:
            return None  # what the autoscaler would have run is not known
        if target.ref.kind == JOB:
            state.shifted.add(min(target.size, target.work.pods_left or target.size), site.intensity, elapsed)
            return state.shifted.saving(grams_per_unit)
        exposure = site.intensity * elapsed
        state.saving.add(target.owners * exposure, target.size * exposure, grams_per_unit)
        return state.saving

    def _level(self, intensity: float, held: int | None) -> int | None:
        spec, hysteresis = self._spec, self._spec.hysteresis_percent / 100
        if spec.tiers:
            return tier_at(spec.tiers, intensity, held, hysteresis)
        if spec.budget and self._watts is not None:
            return affordable(spec.budget.grams_per_hour, self._watts, intensity, held, hysteresis)
        return None

    def _size(self, target: Target, level: int | None, moment: float) -> int:
        spec = self._spec
        if level is None or self._is_off(moment):
            return target.owners
        ceiling = spec.tiers[level].max_replicas if spec.tiers else level
        ceiling = min(ceiling, spec.max_replicas or ceiling)
        return min(max(ceiling, spec.min_replicas or 0, target.floor), target.owners)

    def _is_off(self, moment: float) -> bool:
        return any(start <= moment < end for start, end in off_hours.spans(self._spec.off_hours, moment))

    def _next_change(self, target: Target, site: Site, size: int, now: float) -> tuple[float, int] | None:
        """As far as the forecast goes. It is worked out again only when its grounds have changed."""
        series, level = site.series, self._state.level
        power = round(math.log1p(self._watts or 0), 2)
        grounds = series, series.since(now), now // 3600, level, size, target.owners, target.floor, power
        known, change = self._foreseen
        if grounds == known and not (change and change[0] <= now):
            return change
        edges = series.edges[(series.edges > now) & (series.edges < now + _LOOKAHEAD_SECONDS)].tolist()
        edges += (edge for span in off_hours.spans(self._spec.off_hours, now) for edge in span if edge > now)
        change = None
        for moment in sorted(edges):
            if (intensity := series.at(moment)) is None:
                break
            level = self._level(intensity, level)
            if (then := self._size(target, level, moment)) != size:
                change = moment, then
                break
        self._foreseen = grounds, change
        return change

    def _message(self, target: Target, size: int, now: float) -> str:
        if self._is_off(now):
            return "There is no ceiling in these hours."
        if self._state.level is None:
            return f"There is no ceiling until the power of {target.ref} is known."
        what = f"the maximum of {target.ref}" if target.drives else target.ref
        if size < target.owners:
            return f"Holding {what} at {size} of the {target.owners} replicas that its owner set."
        return f"Leaving {what} at the {target.owners} replicas that its owner set."
