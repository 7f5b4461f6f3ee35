"""The policy of the kubelet's CPU manager. Under `static` the kubelet owns every cpuset."""

import msgspec

from green_agent.files import HeldFile
from green_agent.roots import Roots
from green_agent.sensors.probe import AbsentError


class _State(msgspec.Struct, rename="camel"):
    policy_name: str = ""
    data: str = ""  # newer kubelets nest the state here, as JSON in a string


_decode = msgspec.json.Decoder(_State).decode


class CpuManager:
    def __init__(self, roots: Roots) -> None:
        self._file = HeldFile(roots.kubelet / "cpu_manager_state")

    def read(self) -> str:
        try:
            state = _decode(self._file.read())
            if policy := state.policy_name or _decode(state.data).policy_name:
                return policy.lower()
        except FileNotFoundError:
            raise AbsentError(f"there is no {self._file.path}") from None
        except msgspec.DecodeError:
            pass
        raise ValueError(f"{self._file.path} names no policy")
