"""From a GridZone's spec to its source."""

from green_api.kube.client import Client
from green_api.resources import grid_zone
from green_scheduler.grid.config_map import FromConfigMap
from green_scheduler.grid.fixed import Fixed
from green_scheduler.grid.source import Source


def source_for(spec: grid_zone.Source, client: Client, own_namespace: str) -> Source | None:
    """None for a kind of source that only a newer CRD knows."""
    if spec.fixed:
        return Fixed(spec.fixed)
    if spec.config_map:
        return FromConfigMap(spec.config_map, client, own_namespace)
    return None
