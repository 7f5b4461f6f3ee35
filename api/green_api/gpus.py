"""Which extended resources are GPUs, and how much of a card each unit is.

Kubernetes does not know what a GPU is. A device plugin offers a resource under a name of its own choice, and
one unit of it can be any of these:

- a whole card: `nvidia.com/gpu`, `amd.com/gpu`, `gpu.intel.com/i915`, or a renamed one, `nvidia.com/a100`;
- a slice of a card: `nvidia.com/mig-3g.20gb`, `amd.com/cpx_nps4`;
- a turn on a time-shared card or slice: `nvidia.com/gpu.shared`, or any of the above, if the node says so;
- an amount of the cards' memory or cores: `nvidia.com/gpumem`, `aliyun.com/gpu-mem`.

The first three are *devices*, which `gpus_in` counts. The last must never be counted: 16,000 MiB are not
16,000 GPUs. Power is drawn by *cards*, and `NodeGpus` converts devices to cards.

A DRA driver offers its GPUs in ResourceSlices, and pods get them through ResourceClaims. Those devices are
counted under one made-up resource, `CLAIMED_GPU`, so that whatever adds up GPUs need not know the difference.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple, Self

_Amounts = Mapping[str, int]
_Labels = Mapping[str, str]

CLAIMED_GPU = "resourceclaims/gpu"

_NVIDIA, _AMD, _INTEL = "nvidia.com", "amd.com", "gpu.intel.com"

_MIG_PROFILE = re.compile(r"(?<![0-9])([1-7])g\.([0-9]{1,4})gb")
# An MI300X is split into this many partitions in each of its compute modes.
_AMD_PARTITIONS = {"spx": 1, "dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}

# These match one word of a resource's name. NVIDIA's network cards share its domain, under names that the
# administrator picks, so a renamed GPU is recognised by its model: `t4`, `h100`, `GA102GL_A10`.
_GPU_WORD = re.compile(r"(v|p|q|m|s|shared)?gpus?[0-9]*|vcuda|directx")
_NVIDIA_MODEL = re.compile(r"([abhklmptv]|g[abh])[0-9]{1,4}[a-z]{0,2}|mig|tesla|quadro|geforce|[gr]tx[0-9]*")
_AMOUNT_WORD = re.compile(r"(v?gpu)?(mem|memory|vram|cores?)|milli(cores)?|tiles|ratio|percent(age)?")
_NETWORK_WORD = re.compile(r"rdma|roce|sriov|ib|hca|nics?[0-9]*|net|networks|nvswitch")

# Labels that give a node's number of NVIDIA cards, the most direct source first.
_NVIDIA_COUNTS = (
    "nvidia.com/gpu.count",
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
)


def is_gpu(resource: str) -> bool:
    """Whether one unit of this resource is a device: a card, a slice of one, or a turn on either."""
    return _meaning(resource) == "device"


def gpus_in(amounts: _Amounts) -> int:
    """The number of devices that a pod requests or a node offers."""
    return sum(amount for resource, amount in amounts.items() if is_gpu(resource))


def uses_gpu(requests: _Amounts) -> bool:
    """Whether a pod runs on a GPU. Under some plugins it asks only for a part of a card's memory."""
    return any(amount and _meaning(resource) for resource, amount in requests.items())


@lru_cache(maxsize=1024)
def _meaning(resource: str) -> Literal["device", "amount"] | None:
    """What one unit of the resource is, or None if it has nothing to do with GPUs."""
    domain, _, name = resource.lower().rpartition("/")
    words = re.split(r"[-_.]", name)

    def has(pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, words))

    if not domain or domain.startswith(("rdma", "networking.")) or has(_NETWORK_WORD):
        return None
    if domain == _INTEL:  # Its `monitoring` resources give an exporter a view of the cards, and no card.
        return "device" if name in ("i915", "xe") else "amount" if has(_AMOUNT_WORD) else None
    is_about_gpus = (
        has(_GPU_WORD)
        or ("gpu" in name and has(_AMOUNT_WORD))
        or (domain == _NVIDIA and has(_NVIDIA_MODEL))
        or (domain == _AMD and words[0] in _AMD_PARTITIONS)
    )
    if not is_about_gpus:
        return None
    # Koordinator counts all of its resources in hundredths of a card.
    return "amount" if has(_AMOUNT_WORD) or domain == "koordinator.sh" else "device"


class ClaimableGpus(NamedTuple):
    """The GPUs in one node's ResourceSlices."""

    devices: int
    cards: int
    cards_per_device: float  # the mean
    product: str  # such as "NVIDIA H100 80GB HBM3"; empty if the driver does not say


class ClaimedGpus(NamedTuple):
    """The GPUs that one pod has, or will want, through its ResourceClaims."""

    devices: int  # the room that it takes. Of the pods that share a claim, only one counts its devices
    cards: float  # what it answers for. The pods that share a claim have equal parts of its cards


@dataclass(frozen=True, slots=True)
class NodeGpus:
    """The physical cards of one node."""

    cards: int
    _cards_per_device: dict[str, float]
    _cards_per_amount: dict[str, float]

    @classmethod
    def of(cls, allocatable: _Amounts, labels: _Labels) -> Self:
        cards, per_device = 0, dict[str, float]()
        for maker in (_NVIDIA, _AMD, _INTEL):
            offered = {name: n for name, n in allocatable.items() if n and _maker(name) == maker}
            sizes = {name: _device_size(name, offered, labels) for name in offered if is_gpu(name)}
            # A scheduler's own plugin may offer the same cards once more, as `volcano.sh/vgpu-number` does.
            # So each domain's resources cover all the cards, and the lowest count among them is used.
            views = {
                _domain(name): {each: sizes[each] for each in sizes if _domain(each) == _domain(name)}
                for name in sizes
            }.values()
            fewest = min((_fewest_cards(view, offered) for view in views), default=0)
            count = _stated_cards(maker, offered, labels) or fewest
            for view in views:
                # If the devices add up to more than the cards, they are time-shared without a label.
                scale = min(count / sum(size * offered[name] for name, size in view.items()), 1)
                per_device |= {name: float(size * scale) for name, size in view.items()}
            cards += count
        amounts = {name: n for name, n in allocatable.items() if n and _meaning(name) == "amount"}
        cards = cards or int(bool(amounts))  # Memory that is on offer is on at least one card.
        return cls(cards, per_device, {name: cards / n for name, n in amounts.items()})

    def with_claimable(self, offer: ClaimableGpus) -> Self:
        """A device plugin beside a DRA driver offers the same cards once more, so the two are not added."""
        sizes = self._cards_per_device | {CLAIMED_GPU: offer.cards_per_device}
        return replace(self, cards=max(self.cards, offer.cards), _cards_per_device=sizes)

    def held_by(self, requests: _Amounts, claimed: ClaimedGpus | None = None) -> float:
        """How many cards a pod with these requests holds here. One `mig-3g.20gb` is 3/7 of a card.

        A pod that asks for no device, but for memory or cores, holds the larger of its shares of those.
        With `claimed`, its claims count by their own devices and not by the node's mean one.
        """
        if claimed:
            return min(self.held_by({**requests, CLAIMED_GPU: 0}) + claimed.cards, self.cards)
        devices = sum(self._cards_per_device.get(name, 0) * n for name, n in requests.items())
        shares = (self._cards_per_amount.get(name, 0) * n for name, n in requests.items())
        return min(devices or max(shares, default=0), self.cards)


def _domain(resource: str) -> str:
    return resource.partition("/")[0]


def _maker(resource: str) -> str:
    """Returns the maker's domain. Third-party plugins nearly all share out NVIDIA's cards."""
    return domain if (domain := _domain(resource)) in (_AMD, _INTEL) else _NVIDIA


def _device_size(resource: str, offered: _Amounts, labels: _Labels) -> Fraction:
    """The part of a card that one unit of the resource is, as far as its name and the node's labels say."""
    if _maker(resource) == _AMD:
        mode = resource.partition("/")[2]
        return partition_size(
            labels.get("amd.com/compute-memory-partition", "") if mode[:3] == "gpu" else mode
        )
    if _domain(resource) != _NVIDIA:
        return Fraction(1)
    return _slice_size(resource, labels) / _replicas(resource, offered, labels)


def _slice_size(resource: str, labels: _Labels) -> Fraction:
    """Returns a MIG slice's share of its card, or 1 if the resource is not a slice.

    On a node with one MIG profile, slices are offered as `nvidia.com/gpu`, and only a label has the profile.
    """
    product = labels.get("nvidia.com/gpu.product", "")
    places = (resource, product, labels.get("cloud.google.com/gke-gpu-partition-size", ""))
    return mig_size(" ".join(places), product)


def partition_size(mode: str) -> Fraction:
    """The share of an AMD card that one partition has in this mode, such as `cpx_nps4`."""
    return Fraction(1, _AMD_PARTITIONS.get(mode[:3].lower(), 1))


def mig_size(text: str, product: str) -> Fraction:
    """The share of its card that the first MIG profile in the text has, or 1 if the text names none."""
    if not (profile := _MIG_PROFILE.search(text)):
        return Fraction(1)
    slices, gigabytes = map(int, profile.groups())
    # A card has seven compute slices, but the A30 (with 6 GB in each) and the RTX PRO have four.
    in_card = 4 if gigabytes == 6 * slices or "RTX" in product else 7
    return min(Fraction(slices, in_card), Fraction(1))


def _replicas(resource: str, offered: _Amounts, labels: _Labels) -> int:
    """How many times over each device is offered. NVIDIA's labels keep the name from before `.shared`."""
    if f"{resource}.shared" in offered:
        return 1  # The shared devices were renamed, so these are the others.
    name = resource.removesuffix(".shared")
    stated = _number(labels, f"{name}.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")
    if not stated and _slice_size(resource, labels) < 1 and (slices := _number(labels, f"{name}.count")):
        stated = offered[resource] // slices
    return stated or 1


def _stated_cards(maker: str, offered: _Amounts, labels: _Labels) -> int:
    """The number of this maker's cards that the node itself gives, or 0."""
    if maker == _INTEL:
        # An integrated GPU has labels too, so they count only where the plugin offers something.
        by_label = _number(labels, "gpu.intel.com/device.count") if offered else 0
        return offered.get("gpu.intel.com/millicores", 0) // 1000 or by_label
    if maker == _AMD:
        return 0
    # Where slices are offered as whole GPUs, NVIDIA's own label counts the slices.
    counts_slices = "-MIG-" in labels.get("nvidia.com/gpu.product", "")
    # A cloud's label does not say who made the cards.
    keys = _NVIDIA_COUNTS if any(map(_meaning, offered)) else _NVIDIA_COUNTS[:1]
    hundredths = offered.get("koordinator.sh/gpu-core") or offered.get("tencent.com/vcuda-core", 0)
    return _number(labels, *keys[counts_slices:]) or hundredths // 100


def _fewest_cards(sizes: Mapping[str, Fraction], offered: _Amounts) -> int:
    """Returns the fewest cards that could hold the offered devices.

    No slice spans two cards. A card has room for two slices of 3/7, so sixteen of them need eight cards.
    """
    by_total = sum(size * offered[name] for name, size in sizes.items())
    by_kind = (Fraction(offered[name], 1 // size) for name, size in sizes.items())
    return math.ceil(max(by_total, *by_kind))


def _number(labels: _Labels, *keys: str) -> int:
    """The first of these labels that holds a number from 1 to 999, or 0."""
    texts = (labels.get(key, "") for key in keys)
    return next((int(text) for text in texts if re.fullmatch(r"[1-9][0-9]{0,2}", text)), 0)
