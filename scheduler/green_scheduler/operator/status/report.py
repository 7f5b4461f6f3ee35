"""What goes into a custom resource's status."""

from typing import Any, NamedTuple


class Report(NamedTuple):
    """The Ready condition, and the status's other fields."""

    ready: bool
    reason: str
    message: str
    fields: dict[str, Any]

    def status(self, since: str, generation: int) -> dict[str, Any]:
        """`since` is when Ready last changed."""
        condition = {
            "type": "Ready",
            "status": str(self.ready),
            "reason": self.reason,
            "message": self.message,
            "lastTransitionTime": since,
            "observedGeneration": generation,
        }
        return self.fields | {"conditions": [condition]}
