"""A job as the objects that the API server would show the scheduler."""

from functools import lru_cache
from urllib.parse import quote

from msgspec.structs import replace

from green_api import names
from green_api.objects.meta import Expression, Metadata, OwnerReference
from green_api.objects.node import NodeSelector, NodeSelectorTerm
from green_api.objects.pod import Affinity, Container, Gate, NodeAffinity, Pod, PodSpec, Resources
from green_api.objects.workload import Workload, WorkloadSpec
from green_api.times import format_time
from green_scheduler.core.model.pod import KUEUE_NAME, KUEUE_SIZE
from green_scheduler.core.model.selectors import Selector
from green_sim.replay.fleet import GPU
from green_sim.replay.jobs import Job


@lru_cache(maxsize=4096)
def spec_of(cpus: float, memory: int, gpus: int, node_selector: Selector, is_gated: bool) -> PodSpec:
    amounts = {"cpu": f"{round(cpus * 1000)}m", "memory": str(memory), GPU: str(gpus)}
    return PodSpec(
        scheduler_name="another" if is_gated else names.SCHEDULER_NAME,
        restart_policy="Never",
        containers=(Container(resources=Resources(requests=amounts)),),
        affinity=_affinity(node_selector) if node_selector else None,
        scheduling_gates=(Gate(names.DEFER_GATE),) if is_gated else (),
    )


def _affinity(selector: Selector) -> Affinity:
    term = NodeSelectorTerm(match_expressions=tuple(Expression(*each) for each in selector))
    return Affinity(node_affinity=NodeAffinity(required=NodeSelector((term,))))


def owner_of(number: int, job: Job) -> Workload:
    name = str(number)
    created = format_time(job.submit, "microseconds")
    metadata = Metadata(name=name, namespace=_namespace(job), uid=name, creation_timestamp=created)
    return Workload(metadata, WorkloadSpec(parallelism=job.pods))


def pods_of(
    number: int, job: Job, spec: PodSpec, count: int, delay: float | None, runtime: float, is_owned: bool
) -> list[Pod]:
    """A pod is named for its job's number, so that a job's own name can be anything."""
    annotations, labels = {names.RUNTIME: f"{max(runtime, 0.001):.6f}s"}, {}
    if delay is not None:
        annotations[names.MAX_DELAY] = f"{delay:.6f}s"
    if job.deadline is not None:
        annotations[names.DEADLINE] = format_time(job.deadline, "microseconds")
    if count > 1:
        annotations[KUEUE_SIZE], labels[KUEUE_NAME] = str(count), str(number)
    owners = (OwnerReference("batch/v1", "Job", str(number), str(number), True),) if is_owned else ()
    shared = Metadata(
        generate_name="job",
        namespace=_namespace(job),
        creation_timestamp=format_time(job.submit, "microseconds"),
        labels=labels,
        annotations=annotations,
        owner_references=owners,
    )
    pod_names = (f"{number}.{index}" for index in range(count))
    return [Pod(replace(shared, name=name, uid=name), spec) for name in pod_names]


def number_of(name: str) -> int:
    return int(name.partition(".")[0])


def _namespace(job: Job) -> str:
    """A file's can be any text, but a slash would split a key."""
    return quote(job.namespace, safe="")
