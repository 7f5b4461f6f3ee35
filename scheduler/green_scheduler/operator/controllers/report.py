"""What goes into a custom resource's status."""

from typing import Any, NamedTuple


class Report(NamedTuple):
    """The Ready condition, and the status's other fields."""

    ready: bool
    reason: str
    message: str
    fields: dict[str, Any]
