"""Stand-in GPUs, whose power and speed follow the power limit that the agent writes.

They appear as AMD cards, because amdgpu shows a card in plain files, while NVIDIA's needs a library. The
class also plays the device plugin, and writes the kubelet's record of which pod holds which card. Or it
plays AMD's DRA driver, and describes the cards for a ResourceSlice.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from green_sim.hardware.files import Tree, within

RESOURCE = "amd.com/gpu"
DRIVER = "gpu.amd.com"  # also the name of its DeviceClass
TOP_WATTS, MIN_WATTS = 250, 100
IDLE_WATTS, FULL_WATTS = 40, 240

# Down to this speed the voltage falls with the clock, so power falls fast and a limit saves energy. Below it
# only the clock falls, towards a power at which no work is done. That is why a deep limit raises the energy.
_KNEE_SPEED = 0.85
_STALLED_WATTS = 60
_EXPONENT = 4
_FIRST_HWMON = 10  # after the processor's chips


def speed_at(limit_watts: float) -> float:
    """Returns a busy card's speed, as a share of its speed without a limit. At 175 W that is 0.91."""
    knee_watts = IDLE_WATTS + (FULL_WATTS - IDLE_WATTS) * _KNEE_SPEED**_EXPONENT
    if limit_watts < knee_watts:
        return _KNEE_SPEED * (limit_watts - _STALLED_WATTS) / (knee_watts - _STALLED_WATTS)
    return min(float(((limit_watts - IDLE_WATTS) / (FULL_WATTS - IDLE_WATTS)) ** (1 / _EXPONENT)), 1)


@dataclass
class Card:
    address: str
    hwmon: str  # its folder, below /sys
    device: str  # its name in a ResourceSlice
    limit_watts: float = TOP_WATTS
    loads: dict[str, float] = field(default_factory=dict)  # by the UID of each pod that holds it

    @property
    def load(self) -> float:
        """The share of the time that it works."""
        return min(sum(self.loads.values()), 1)

    @property
    def watts(self) -> float:
        return IDLE_WATTS + self.load * (min(FULL_WATTS, self.limit_watts) - IDLE_WATTS)


class Gpus:
    """The cards of one machine. Time passes only in `advance`."""

    def __init__(self, sys: Path, kubelet: Path, count: int, model: str, *, in_slices: bool = False) -> None:
        self.in_slices = in_slices  # whether a DRA driver offers them, in place of a device plugin
        self._model = model
        self.cards: list[Card] = []
        self.work_seconds: dict[str, float] = {}  # by UID: what the pod has done, in seconds at full speed
        self.lost_seconds: dict[str, float] = {}  # by UID: how far limits have put the pod behind
        self._sys, self._kubelet = Tree(sys), Tree(kubelet)
        for index in range(count):
            self._add_card(index, model)
        self.advance(0)

    def start_pod(self, uid: str, count: int, load: float = 1.0) -> None:
        self._hold(uid, [card for card in self.cards if not card.loads][:count], load)
        self._write_checkpoint()

    def start_claiming_pod(self, uid: str, devices: Collection[str], load: float = 1.0) -> None:
        self._hold(uid, [card for card in self.cards if card.device in devices], load)

    def devices(self) -> list[dict[str, object]]:
        """The cards as a ResourceSlice lists them."""
        alike = {"type": "amdgpu", "productName": self._model, "partitionProfile": "spx_nps1"}
        return [
            {
                "name": card.device,
                "attributes": {
                    name: {"string": value} for name, value in (alike | {"pciAddr": card.address}).items()
                },
            }
            for card in self.cards
        ]

    def _hold(self, uid: str, cards: list[Card], load: float) -> None:
        for card in cards:
            card.loads[uid] = load
            self.work_seconds[uid] = self.lost_seconds[uid] = 0.0

    def stop_pod(self, uid: str) -> None:
        """The checkpoint stays as it is. A kubelet too rewrites it only when it next hands out a device."""
        for card in self._cards_of(uid):
            del card.loads[uid]
        self.work_seconds.pop(uid, None)
        self.lost_seconds.pop(uid, None)

    def advance(self, seconds: float) -> None:
        for card in self.cards:
            # The file is empty while a writer is between truncating and writing.
            if microwatts := (self._sys.root / card.hwmon / "power1_cap").read_text().strip():
                card.limit_watts = int(microwatts) // 10**6
            readings = {
                "power1_average": round(card.watts * 1e6),
                "temp1_input": round(30 + card.watts / 6) * 1000,
                "device/gpu_busy_percent": round(100 * card.load),
            }
            self._sys.write(within(card.hwmon, readings))
        for uid in self.work_seconds:
            speed = min(speed_at(card.limit_watts) for card in self._cards_of(uid))
            self.work_seconds[uid] += seconds * speed
            self.lost_seconds[uid] += seconds * (1 - speed)

    def _cards_of(self, uid: str) -> list[Card]:
        return [card for card in self.cards if uid in card.loads]

    def _add_card(self, index: int, model: str) -> None:
        address, chip = f"0000:{index + 3:02x}:00.0", f"hwmon{_FIRST_HWMON + index}"
        device = f"devices/pci0000:00/{address}"
        card = Card(address, f"{device}/hwmon/{chip}", f"gpu-{index}-{128 + index}")
        caps = {"cap": TOP_WATTS, "cap_default": TOP_WATTS, "cap_max": TOP_WATTS, "cap_min": MIN_WATTS}
        self._sys.write(within(device, {"product_name": model, "power/control": "on"}))
        self._sys.write(within(card.hwmon, {"name": "amdgpu", "temp1_label": "edge", "temp1_crit": 100_000}))
        self._sys.write({f"{card.hwmon}/power1_{name}": watts * 10**6 for name, watts in caps.items()})
        (self._sys.root / card.hwmon / "device").symlink_to(f"../../../{address}")
        (self._sys.root / "class/hwmon").mkdir(parents=True, exist_ok=True)
        (self._sys.root / "class/hwmon" / chip).symlink_to(f"../../{card.hwmon}")
        self.cards.append(card)

    def _write_checkpoint(self) -> None:
        entries = [
            {
                "PodUID": uid,
                "ResourceName": RESOURCE,
                "DeviceIDs": {"0": [card.address for card in self._cards_of(uid)]},
            }
            for uid in self.work_seconds
        ]
        checkpoint = json.dumps({"Data": {"PodDeviceEntries": entries}})
        self._kubelet.write({"device-plugins/kubelet_internal_checkpoint": checkpoint})
