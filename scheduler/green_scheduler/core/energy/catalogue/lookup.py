"""A node's model from its labels: by its instance type, else by its processor, else typical."""

from functools import lru_cache
from statistics import fmean

import numpy as np

from green_scheduler.core.energy.catalogue import instance_types, labels, tables
from green_scheduler.core.model.node import ARCHITECTURE, Node
from green_scheduler.core.model.power import (
    LOADS,
    NodeModel,
    PowerCurve,
    plausible_cpus,
    plausible_gib,
    typical_model,
)

_UNKNOWN = "unknown"
_GENERAL_PURPOSE = {"aws": "m5.xlarge", "gcp": "n2-standard-4", "azure": "standard_d4ds_v4"}
# Newer than the catalogue's data.
_STAND_INS = {
    "Sapphire Rapids": "Ice Lake",
    "Emerald Rapids": "Ice Lake",
    "Granite Rapids": "Ice Lake",
    "EPYC 4th Gen": "EPYC 3rd Gen",
    "EPYC 5th Gen": "EPYC 3rd Gen",
}


def look_up(node: Node) -> NodeModel:
    cpus, processor = plausible_cpus(node), labels.processor(node)
    model = _by_type(node, cpus, processor) or _by_processor(node, cpus, processor) or typical_model(cpus)
    if node.cpus > cpus:
        model = model._replace(origin=f"{model.origin}, for {cpus} of the CPUs that it claims", known=False)
    gpu_name = labels.gpu_product(node)
    return _with_gpu(model, gpu_name) if gpu_name else model


def _by_type(node: Node, cpus: float, processor: str | None) -> NodeModel | None:
    name, provider = labels.instance_type(node), labels.provider(node)
    if provider == "gcp" and name.startswith("custom-"):
        name = f"n1-{name}"
    elif provider != "aws" and name.startswith("m1."):
        return None  # OpenStack's stock flavors share these names with AWS's oldest types
    is_arm = node.labels.get(ARCHITECTURE) == "arm64"
    if parsed := instance_types.parse(name):
        instance = tables.instances().get(name) or instance_types.nearest(parsed, cpus)
        origin = name if instance.name == name else f"{name} as {instance.name}"
        is_arm = is_arm or parsed.maker == "arm"
    elif provider and not processor:
        instance = tables.instances()[_GENERAL_PURPOSE[provider]]
        origin, processor = f"{provider} as {instance.name}", _UNKNOWN
    else:
        return None
    # The sources' Arm figures are copied from x86 or guessed from a rated power, so we have none.
    families = _UNKNOWN if is_arm else processor or instance.processors or _UNKNOWN
    if families == _UNKNOWN:
        origin += ", CPU typical"
    model = _model(origin, families, cpus, instance.gib / instance.vcpus)
    model = model._replace(embodied_kg=instance.embodied_kg * cpus / instance.vcpus)
    # A later generation has a later GPU.
    return _with_gpu(model, f"{name} {instance.gpu}") if instance.name == name else model


def _by_processor(node: Node, cpus: float, family: str | None) -> NodeModel | None:
    if family is None:
        return None
    origin = f"{family} as {_STAND_INS[family]}" if family in _STAND_INS else family
    return _model(origin, family, cpus, plausible_gib(node) / cpus)


@lru_cache(maxsize=1024)
def _model(origin: str, families: str, cpus: float, gib_per_cpu: float) -> NodeModel:
    """The mean of the processors that it may have, with the memory that their own figures leave out."""
    processors = [tables.processors()[_STAND_INS.get(name, name)] for name in families.split("/")]
    memory, shape = tables.devices()["memory"], tables.shape()
    more_gib = max(gib_per_cpu - fmean(each.gib for each in processors), 0)
    idle = cpus * (fmean(each.idle_watts for each in processors) + more_gib * memory.idle_watts)
    peak = cpus * (fmean(each.peak_watts for each in processors) + more_gib * memory.peak_watts)
    shares = np.interp(LOADS, [point.load for point in shape], [point.share for point in shape])
    return NodeModel(
        curve=PowerCurve.through(idle + (peak - idle) * shares),
        origin=f"catalogue {origin}",
        known=families != _UNKNOWN,
        performance=fmean(each.performance for each in processors),
        embodied_kg=cpus * fmean(each.embodied_kg for each in processors),
    )


def _with_gpu(model: NodeModel, name: str) -> NodeModel:
    gpu = labels.gpu_named_in(name)
    return model._replace(gpu_idle_watts=gpu.idle_watts, gpu_peak_watts=gpu.peak_watts) if gpu else model
