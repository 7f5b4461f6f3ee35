"""What a node without a meter draws at this moment, and each of its pods: one second of accounting."""

from collections.abc import Iterable, Mapping

from green_scheduler.core.controllers.accounting.interval import NodeUse, PodUse, share_out
from green_scheduler.core.controllers.accounting.pod_account import held_gpus
from green_scheduler.core.model.footprint import (
    DEFAULT_CPUS,
    NodeEstimate,
    PresentPower,
    Watts,
    held_gpu_watts,
)
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import CPU


def present_power(
    node: Node,
    estimate: NodeEstimate,
    pods: Iterable[Pod],
    pod_cpus: Mapping[str, float],
    busy_cpus: float | None,
) -> PresentPower:
    model, uses, held = estimate.model, dict[str, PodUse](), 0.0
    busy_gpu_watts = held_gpu_watts(model)
    for pod in pods:
        requested = pod.shape.requests.get(CPU, 0) / 1000
        gpus = held_gpus(pod.shape.requests, pod.shape.claimed_gpus, node)
        uses[pod.key] = PodUse(
            pod_cpus.get(pod.key, requested or DEFAULT_CPUS), requested, gpus * busy_gpu_watts
        )
        held = min(held + gpus, estimate.gpus)
    if busy_cpus is None:
        busy_cpus = sum(use.cpu_seconds for use in uses.values())
    whole = NodeUse(
        joules=estimate.curve.at(busy_cpus / estimate.cpus),
        idle_joules=estimate.curve.at(0),
        gpu_joules=held * busy_gpu_watts + (estimate.gpus - held) * model.gpu_idle_watts,
        busy_seconds=min(busy_cpus, estimate.cpus),
        capacity_seconds=estimate.cpus,
    )
    shares = zip(uses, share_out(whole, list(uses.values())).pods, strict=True)
    by_pod = {key: Watts(share.active + share.idle, share.gpu) for key, share in shares}
    return PresentPower(Watts(whole.joules, whole.gpu_joules), by_pod)
