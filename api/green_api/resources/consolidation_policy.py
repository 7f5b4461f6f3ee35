"""The ConsolidationPolicy resource, with which an administrator lets us empty nodes and switch them off."""

from typing import Annotated, Literal

from pydantic import Field

from green_api.kube import kinds
from green_api.resources import common
from green_api.resources.carbon_policy import Duration, NamespaceName
from green_api.resources.common import Model, Timestamp, checked_by
from green_api.resources.grid_zone import LoginRef

# The rule gives the usual mistake a clear message. A rule as exact as the pattern would cost too much.
_IS_SAFE = (
    "['https://', 'http://127.', 'http://localhost', 'http://[::1]'].exists(start, self.startsWith(start))",
    "plain HTTP goes only to loopback, as it would show the BMC's password; begin with https://",
)
_SAFE_URL = r"^(https://[^/?#@ ]+|http://(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?)(/[^?# ]*)?$"
BmcUrl = Annotated[
    str, Field(max_length=512, json_schema_extra={"pattern": _SAFE_URL, **common.rules(_IS_SAFE)})
]


class Redfish(Model):
    """Each node's BMC. Its address comes from here alone, since a kubelet can edit its own Node."""

    model_config = checked_by(
        ("has(self.systems) || has(self.urlTemplate)", "give systems or urlTemplate"),
        ("!has(self.urlTemplate) || self.urlTemplate.contains('{node}')", "urlTemplate must contain {node}"),
    )

    secret_ref: LoginRef
    """The Secret, in the scheduler's namespace, with the keys username and password. Its key ca.crt, if any,
    holds the certificates to trust. Its annotation green-scheduler.io/allowed-hosts must list the BMCs."""
    systems: Annotated[dict[str, BmcUrl], Field(max_length=5000)] | None = None
    """By node name, the address of its system, such as https://bmc-1.example.com/redfish/v1/Systems/1."""
    url_template: BmcUrl | None = None
    """The address for any other node, with {node} in place of its name."""
    insecure_skip_verify: bool = False
    """Whether any certificate is accepted, so that whoever is on the way to a BMC could get its password."""


class Metal3(Model):
    """Switches a node through its BareMetalHost, so that the scheduler holds no BMC password."""

    namespace: NamespaceName
    """The namespace of the BareMetalHosts."""


class Power(Model):
    """How an emptied node is switched off and on. Absent: it is left to the cluster's autoscaler."""

    model_config = checked_by(("has(self.redfish) != has(self.metal3)", "give either redfish or metal3"))

    boot_time: Duration = "5m"
    """How long a node takes from power on to Ready. The default is 5m."""
    redfish: Redfish | None = None
    metal3: Metal3 | None = None


class ConsolidationPolicySpec(Model):
    """Which nodes may be emptied, and how much room must stay."""

    node_selector: common.LabelSelector = common.LabelSelector()
    """The pool of nodes. Absent or empty: all. Karpenter's nodes count only if it names a karpenter.sh label.
    A node that several policies select belongs to the first by name."""
    mode: Literal["Enforce", "Observe"] = "Enforce"
    """Enforce, the default, empties nodes. Under Observe the status says what would be done."""
    headroom_percent: Annotated[float, Field(ge=0, le=90)] = 20
    """The share of the running nodes' room that is kept free. The default is 20."""
    min_nodes: Annotated[int, Field(ge=0, le=100_000)] = 2
    """The fewest nodes of the pool that keep running. The default is 2."""
    after: Duration = "10m"
    """How long a node must have been unneeded, and so the least time that a woken one stays on.
    The default is 10m."""
    max_concurrent: Annotated[int, Field(ge=1, le=1000)] = 1
    """How many nodes are drained at once. The default is 1."""
    power: Power | None = None


class NodeStatus(Model):
    """One node of the pool."""

    name: str
    """The node's name."""
    state: str
    """Needed, Unneeded, Draining, Empty, PoweringOff, Off or Waking."""
    message: str
    """Why, in one sentence."""
    since: Timestamp | None = None
    """When it entered that state."""


class ConsolidationPolicyStatus(common.ConfigurationStatus):
    """The pool as the scheduler sees it."""

    nodes: int | None = None
    """How many nodes are in the pool."""
    running: int | None = None
    """How many of them are open to pods."""
    unneeded: int | None = None
    """How many of the running ones could go."""
    draining: int | None = None
    """How many are being drained."""
    empty: int | None = None
    """How many are closed and empty, and left to the autoscaler."""
    powered_off: int | None = None
    """How many are off, or shutting down."""
    waking: int | None = None
    """How many are booting."""
    blocked: int | None = None
    """How many are kept by a pod."""
    troubled: int | None = None
    """How many have a problem, such as a BMC that does not answer."""
    saved_watts: float | None = None
    """What the nodes that are off would draw when idle, less their standby power. An estimate."""
    unneeded_watts: float | None = None
    """The same for the nodes that could go, and are still on."""
    node_states: tuple[NodeStatus, ...] = ()
    """Up to 100 nodes, those with a problem first. kubectl green consolidate shows them all."""


class ConsolidationPolicy(common.Resource):
    """Empties the nodes that a pool does not need, switches them off, and wakes them in time."""

    api = kinds.CONSOLIDATION_POLICIES
    namespaced = False
    columns = (
        common.Column("Mode", "string", ".spec.mode"),
        common.Column("Nodes", "integer", ".status.nodes"),
        common.Column("Running", "integer", ".status.running"),
        common.Column("Unneeded", "integer", ".status.unneeded"),
        common.Column("Draining", "integer", ".status.draining"),
        common.Column("Empty", "integer", ".status.empty"),
        common.Column("Powered off", "integer", ".status.poweredOff"),
        common.Column("Waking", "integer", ".status.waking"),
        *common.READY_COLUMNS,
    )

    spec: ConsolidationPolicySpec = ConsolidationPolicySpec()
    status: ConsolidationPolicyStatus = ConsolidationPolicyStatus()
