"""Which pods were given which devices, from the kubelet's checkpoint. It still lists pods that have gone."""

import re
from collections import defaultdict

import msgspec

from green_agent.files import HeldFile
from green_agent.roots import Roots

# NVIDIA's plugin and GKE's each number the replicas of a shared device.
_REPLICA = re.compile(r"(::|/vgpu)[0-9]+$")


class _Entry(msgspec.Struct):
    uid: str = msgspec.field(name="PodUID")
    by_numa_node: dict[str, list[str]] | None = msgspec.field(name="DeviceIDs")


class _Data(msgspec.Struct, rename="pascal"):
    pod_device_entries: list[_Entry] | None = None


class _File(msgspec.Struct, rename="pascal"):
    data: _Data


class Checkpoint:
    def __init__(self, roots: Roots) -> None:
        self._file = HeldFile(roots.kubelet / "device-plugins/kubelet_internal_checkpoint")

    def holders(self) -> dict[str, set[str]]:
        """Pods' UIDs by device. The file appears with the first device plugin."""
        try:
            entries = msgspec.json.decode(self._file.read(), type=_File).data.pod_device_entries
        except FileNotFoundError:
            return {}
        except msgspec.DecodeError:
            raise ValueError(f"{self._file.path} is not a device checkpoint") from None
        holders = defaultdict(set)
        for entry in entries or ():
            for devices in (entry.by_numa_node or {}).values():
                for device in devices:
                    holders[_REPLICA.sub("", device)].add(entry.uid)
        return holders
