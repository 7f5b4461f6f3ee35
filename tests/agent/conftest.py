import pytest

from green_agent.actuators.cpuset import CpusetActuator
from green_agent.cluster import Cluster
from green_agent.hardware import Hardware, Sampler
from green_agent.metrics import Metrics
from green_agent.pods import NodePods
from green_agent.sensors.sensor import Host
from tests.agent import trees


@pytest.fixture
def roots(tmp_path):
    return trees.roots_in(tmp_path)


class Sampling:
    """The agent's parts with no cluster. It samples only when asked."""

    def __init__(self, roots):
        self.pods = pods = NodePods()
        cluster = Cluster(None, "n1", pods)
        self.claims = cluster.claims
        hardware = Hardware(Host(roots, pods, claims=cluster.claims))
        self.pinner = next(each for each in hardware.actuators if isinstance(each, CpusetActuator))
        self.sampler = Sampler("n1", 1, hardware, cluster)
        self.metrics = Metrics(self.sampler, hardware)

    async def read(self):
        await self.sampler.sample(timeout=60)
        return self.sampler.latest


@pytest.fixture
def sampling(roots, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(roots.kubelet / "missing"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return Sampling(roots)
