"""How the scheduler finds a node's agent."""

import msgspec
import pytest

from green_api import names
from green_api.objects.node import Node
from green_api.objects.pod import Pod
from green_scheduler.core.model.events import NodeGone, PodGone
from green_scheduler.operator.inputs.agents import AgentDirectory
from tests.scheduler.builders import container, node, pod


def agent_pod(name, address, namespace="green-system", **spec):
    item = pod(
        name, namespace=namespace, labels={"app.kubernetes.io/name": "green-agent"}, nodeName="n", **spec
    )
    return msgspec.convert(item | {"status": {"podIP": address}}, Pod)


def test_the_annotation_comes_before_the_newest_pod_of_our_own_namespace():
    urls = {}
    directory = AgentDirectory("green-system", urls.__setitem__)
    directory.apply(agent_pod("old", "127.0.0.2"))
    directory.apply(agent_pod("impostor", "127.0.0.3", namespace="tenant"))
    assert urls == {"n": None}

    plain = node("n")
    directory.apply(msgspec.convert(plain, Node))
    assert urls == {"n": "http://127.0.0.2:9741"}

    directory.apply(
        agent_pod("new", "::1", containers=[container(ports=[{"name": "http", "containerPort": 80}])])
    )
    directory.apply(PodGone("green-system/old"))
    assert urls == {"n": "http://[::1]:80"}

    plain["metadata"]["annotations"]["green-scheduler.io/agent-url"] = "http://127.0.0.1:1"
    directory.apply(msgspec.convert(plain, Node))
    assert urls == {"n": "http://127.0.0.1:1"}

    directory.apply(NodeGone("n"))
    assert urls == {"n": None}


@pytest.mark.parametrize(
    ("state", "is_polled"),
    [("Draining", True), ("Empty", True), ("PoweringOff", False), ("Off", False), ("Waking", False)],
)
def test_the_agent_of_a_node_that_is_asleep_is_left_alone_until_the_node_is_back(state, is_polled):
    urls = {}
    directory = AgentDirectory("green-system", urls.__setitem__)
    closed = node("n", taints=[{"key": names.CLOSED, "value": state, "effect": "NoSchedule"}])
    for event in (
        msgspec.convert(node("n"), Node),
        msgspec.convert(closed, Node),
        agent_pod("a", "127.0.0.2"),
    ):
        directory.apply(event)
    assert bool(urls["n"]) == is_polled

    directory.apply(msgspec.convert(node("n"), Node))
    assert urls == {"n": "http://127.0.0.2:9741"}
