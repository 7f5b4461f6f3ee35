"""Which of several matching resources applies."""

from collections.abc import Iterable
from typing import TypeVar

from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile

R = TypeVar("R", CarbonPolicy, GridZone, PowerProfile)


def by_precedence(resources: Iterable[R]) -> list[R]:
    """The highest priority first, and then by name."""
    return sorted(resources, key=lambda resource: (-resource.spec.priority, resource.metadata.name))
