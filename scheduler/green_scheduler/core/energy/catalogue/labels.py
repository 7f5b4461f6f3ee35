"""What a node's labels say of where and what it is."""

import re

from green_scheduler.core.energy.catalogue import tables
from green_scheduler.core.model.node import Node

_TYPE = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
_REGION = ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region")
_GPU = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
)
_PROVIDERS = {
    "k8s.io/cloud-provider-aws": "aws",
    "eks.amazonaws.com/nodegroup": "aws",
    "eks.amazonaws.com/compute-type": "aws",
    "karpenter.k8s.aws/instance-family": "aws",
    "cloud.google.com/gke-nodepool": "gcp",
    "kubernetes.azure.com/cluster": "azure",
}

_NFD = "feature.node.kubernetes.io/"
# CPUID's family and model.
_INTEL = {
    "45": "Sandy Bridge",
    "62": "Ivy Bridge",
    "63": "Haswell",
    "79": "Broadwell",
    "86": "Broadwell",
    "85": "Skylake",
    "106": "Ice Lake",
    "108": "Ice Lake",
    "158": "Coffee Lake",
    "143": "Sapphire Rapids",
    "207": "Emerald Rapids",
    "173": "Granite Rapids",
}
_FIRST_ROME_MODEL, _FIRST_GENOA_MODEL = 48, 16


def instance_type(node: Node) -> str:
    return _first(node, _TYPE)


def provider(node: Node) -> str | None:
    return next((name for key, name in _PROVIDERS.items() if key in node.labels), None)


def region(node: Node) -> tables.Region | None:
    return tables.regions().get(name) if (name := _first(node, _REGION)) else None


def gpu_product(node: Node) -> str:
    return _first(node, _GPU)


def gpu_named_in(text: str) -> tables.Device | None:
    return next(filter(None, map(tables.devices().get, re.split("[^a-z0-9]", text.lower()))), None)


def processor(node: Node) -> str | None:
    """The family of a server processor, by Node Feature Discovery's labels."""
    vendor, family, model = (
        node.labels.get(f"{_NFD}cpu-model.{key}", "") for key in ("vendor_id", "family", "id")
    )
    match vendor, family:
        case "Intel", "6":
            # Cascade Lake has Skylake's model number, and one more instruction.
            is_cascade_lake = model == "85" and f"{_NFD}cpu-cpuid.AVX512VNNI" in node.labels
            return "Cascade Lake" if is_cascade_lake else _INTEL.get(model)
        case "AMD", "23" if model.isdecimal():
            return "EPYC 1st Gen" if int(model) < _FIRST_ROME_MODEL else "EPYC 2nd Gen"
        case "AMD", "25" if model.isdecimal():
            return "EPYC 3rd Gen" if int(model) < _FIRST_GENOA_MODEL else "EPYC 4th Gen"
        case "AMD", "26":
            return "EPYC 5th Gen"
    return None


def _first(node: Node, keys: tuple[str, ...]) -> str:
    return next((node.labels[key].lower() for key in keys if key in node.labels), "")
