"""Which pods wait for us, how to lift their gate, and what became of each that was released."""

from typing import Literal, NamedTuple, Self

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import STRATEGIC_PATCH, Client
from green_api.objects.pod import Pod

Result = Literal["Bound", "Ungated", "Gated", "Asked", "Pending", "Skipped"]


class Outcome(NamedTuple):
    key: str
    result: Result
    node: str = ""
    why: str = ""

    @classmethod
    def of(cls, pod: Pod, scheduler_name: str, why_pending: str, *, despite_our_gate: bool = False) -> Self:
        """The outcome of a released pod, as it is now. A dry run asks as if our gate had been lifted."""
        key, spec = pod.metadata.key, pod.spec
        if spec.node_name:
            return cls(key, "Bound", spec.node_name)
        if pod.metadata.deletion_timestamp:
            return cls(key, "Skipped", why="it is being deleted")
        if has_our_gate(pod) and not despite_our_gate:
            return cls(key, "Pending", why=why_pending)
        if gates := ", ".join(gate.name for gate in spec.scheduling_gates if gate.name != names.DEFER_GATE):
            return cls(key, "Gated", why=f"it still waits for {gates}, which is not ours to lift")
        if spec.scheduler_name != scheduler_name:
            return cls(key, "Ungated", why=f"{spec.scheduler_name} chooses its node")
        return cls(key, "Pending", why=why_pending)

    @classmethod
    def gone(cls, pod: Pod) -> Self:
        return cls(pod.metadata.key, "Skipped", why="it has ended, or was deleted")

    def __str__(self) -> str:
        return f"{self.key}: {self.result}{self.node and f' to {self.node}'}{self.why and f' ({self.why})'}"


def has_our_gate(pod: Pod) -> bool:
    return any(gate.name == names.DEFER_GATE for gate in pod.spec.scheduling_gates)


def waits_for_us(pod: Pod, scheduler_name: str) -> bool:
    is_waiting = pod.status.phase == "Pending" and not (pod.spec.node_name or pod.metadata.deletion_timestamp)
    return is_waiting and (pod.spec.scheduler_name == scheduler_name or has_our_gate(pod))


async def lift_gate(client: Client, pod: Pod, annotations: dict[str, str] | None = None) -> None:
    """Removes our gate if the pod has it, and sets these annotations in the same write."""
    patch = {
        "metadata": {"uid": pod.metadata.uid, "annotations": annotations or {}},
        "spec": {"schedulingGates": [{"name": names.DEFER_GATE, "$patch": "delete"}]},
    }
    if not has_our_gate(pod):
        del patch["spec"]
    await client.patch(kinds.PODS, pod.metadata.key, patch, style=STRATEGIC_PATCH)
