"""Kinds of which we read a field or two."""

from green_api.objects.meta import Metadata, Part


class Workload(Part):
    """Anything that can own a pod."""

    metadata: Metadata


class ConfigMap(Part):
    metadata: Metadata
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}
