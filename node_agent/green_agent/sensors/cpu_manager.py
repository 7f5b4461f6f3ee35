"""Reads the policy of the kubelet's CPU manager. Under `static`, the kubelet owns every cpuset."""

import contextlib
import os

import msgspec

from green_agent.files import HeldFile
from green_agent.sensors.sensor import AbsentError, Host, Sensor
from green_api.readings import Reading


class _State(msgspec.Struct, rename="camel"):
    policy_name: str = ""
    data: str = ""  # newer kubelets nest the state here, as JSON in a string


_decode = msgspec.json.Decoder(_State).decode


class CpuManager(Sensor[str]):
    name = "cpuManager"
    changes_rarely = True

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._file = HeldFile(host.roots.kubelet / "cpu_manager_state")

    def read(self) -> str:
        if reason := self.restart_reason():
            raise ValueError(reason)
        return self._policy()

    def report(self, value: str, reading: Reading) -> None:
        reading.cpu_manager_policy = value

    def restart_reason(self) -> str | None:
        """Returns why the agent's container must restart to see the current policy, or None.

        The container mounts this one file, because the folder around it holds every pod's Secrets. The
        kubelet replaces the file by a rename, and the mount then still shows the old file, with a link count
        of zero. Under `static` that happens for every pod and is harmless. Under any other policy it means
        that the policy was changed, perhaps to `static`.
        """
        with contextlib.suppress(AbsentError, OSError, ValueError):
            if not os.stat(self._file.path).st_nlink and self._policy() != "static":
                return f"the kubelet has replaced {self._file.path}; a restart will mount the new file"
        return None

    def _policy(self) -> str:
        try:
            state = _decode(self._file.read())
            if policy := state.policy_name or _decode(state.data).policy_name:
                return policy.lower()
        except FileNotFoundError:
            raise AbsentError(f"there is no {self._file.path}") from None
        except msgspec.DecodeError:
            pass
        raise ValueError(f"{self._file.path} names no policy")
