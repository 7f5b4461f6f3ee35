"""What a node's labels say of it: its cloud, region and instance type, its processor and its GPUs."""

from typing import NamedTuple, Self

from green_scheduler.core.energy.catalogue import tables
from green_scheduler.core.model import power
from green_scheduler.core.model.node import ARCHITECTURE, INSTANCE_TYPE, REGION, Node

# The labels that say what and where a node is. Of several, the first that the node has counts.
_TYPE = (INSTANCE_TYPE, "beta.kubernetes.io/instance-type")
_REGION = (REGION, "failure-domain.beta.kubernetes.io/region")
_GPU = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "karpenter.azure.com/sku-gpu-name",
)
_PROVIDERS = {
    "k8s.io/cloud-provider-aws": "aws",
    "eks.amazonaws.com/nodegroup": "aws",
    "eks.amazonaws.com/compute-type": "aws",
    "karpenter.k8s.aws/instance-family": "aws",
    "cloud.google.com/gke-nodepool": "gcp",
    "kubernetes.azure.com/cluster": "azure",
}
# The labels, with their values in lower case, that mark a node as spot capacity.
_SPOT = {
    "karpenter.sh/capacity-type": "spot",
    "eks.amazonaws.com/capacityType": "spot",
    "node.kubernetes.io/lifecycle": "spot",
    "kubernetes.azure.com/scalesetpriority": "spot",
    "kubernetes.azure.com/priority": "spot",
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "cloud.google.com/gke-provisioning": "spot",
}

_NFD = "feature.node.kubernetes.io/"
# Intel's server processors, by the model number that CPUID gives.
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


class Machine(NamedTuple):
    """All that the catalogue goes by. Nodes of one pool are equal in it, so they share one estimate."""

    type_name: str  # empty if the node has none, or one that only looks like a cloud's
    provider: str | None
    cpus: float
    gib: float = 0
    processor: str | None = None
    is_arm: bool = False
    gpu_name: str = ""
    gpus: float = 0

    @classmethod
    def of(cls, node: Node) -> Self:
        name = instance_type(node)
        provider = provider_of(node)
        if provider == "gcp" and name.startswith("custom-"):
            name = f"n1-{name}"
        elif provider != "aws" and name.startswith("m1."):
            name, provider = "", None  # OpenStack's stock flavors share their names with AWS's oldest types.
        return cls(
            type_name=name,
            provider=provider,
            cpus=power.plausible_cpus(node),
            gib=power.plausible_gib(node),
            processor=_processor_family(node),
            is_arm=node.labels.get(ARCHITECTURE) == "arm64",
            gpu_name=_first(node, _GPU)
            or (node.claimable_gpus.product.lower() if node.claimable_gpus else ""),
            gpus=power.plausible_gpus(node),
        )


def provider_of(node: Node) -> str | None:
    """The cloud whose own labels the node has."""
    return next((cloud for label, cloud in _PROVIDERS.items() if label in node.labels), None)


def is_spot(node: Node) -> bool:
    return any(node.labels.get(label, "").lower() == value for label, value in _SPOT.items())


def instance_type(node: Node) -> str:
    return _first(node, _TYPE)


def region_of(node: Node) -> tables.Region | None:
    return tables.regions().get(name) if (name := _first(node, _REGION)) else None


def _processor_family(node: Node) -> str | None:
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
