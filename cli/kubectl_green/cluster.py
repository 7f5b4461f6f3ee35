"""The cluster, as the user may see it."""

from dataclasses import dataclass

from green_api.kube.client import Client


@dataclass(frozen=True)
class Cluster:
    client: Client
    scheduler_namespace: str
    scheduler_name: str
