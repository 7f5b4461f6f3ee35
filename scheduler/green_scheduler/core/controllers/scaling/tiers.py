"""A ceiling on replicas by the intensity, after the carbon-aware KEDA operator."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from green_api.resources.scaler_modes import Tier


def tier_at(tiers: Sequence[Tier], intensity: float, held: int | None = None, hysteresis: float = 0) -> int:
    """The position of the tier in force. `held` is the one that was, and `hysteresis` a ratio.

    A threshold counts as crossed once the intensity is past it by that share of it, but by no more than
    a quarter of the way to the next, so that every tier can be reached.
    """
    thresholds = [tier.up_to_grams_per_kwh for tier in tiers]
    if held is not None:
        gaps = [high - low for low, high in pairwise([0, *thresholds])]
        for at, threshold in enumerate(thresholds[:-1]):
            is_above = at >= held
            band = min(threshold * hysteresis, gaps[at + is_above] / 4)
            thresholds[at] += band if is_above else -band
    return bisect_left(thresholds[:-1], intensity)
