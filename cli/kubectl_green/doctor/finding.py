"""What a check is given, and what it answers."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from green_api.leader_report import LeaderReport
from kubectl_green.cluster import Cluster
from kubectl_green.installation import Leader

Level = Literal["ok", "unchecked", "warning", "fault"]

INSTALL = "Install or upgrade with helm, or with: kubectl apply --server-side -k manifests/"


class Finding(NamedTuple):
    level: Level
    message: str
    advice: str | None = None


@dataclass(frozen=True)
class Patient:
    cluster: Cluster
    namespace: str | None
    now: float
    leader: Leader
    report: LeaderReport | None

    def logs(self, program: str) -> str:
        return f"kubectl logs -n {self.cluster.scheduler_namespace} -l app.kubernetes.io/name={program}"


Check = Callable[[Patient], AsyncIterator[Finding]]
