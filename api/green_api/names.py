"""Names that users and both programs rely on."""

GROUP = "green-scheduler.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
PREFIX = f"{GROUP}/"

SCHEDULER_NAME = "green"
NAMESPACE = "green-system"

# Set by users on a pod or its owners.
MAX_DELAY = PREFIX + "max-delay"
MAX_SLOWDOWN = PREFIX + "max-slowdown"
DEADLINE = PREFIX + "deadline"
DEPENDS_ON = PREFIX + "depends-on"
PINNING = PREFIX + "pinning"
RUNTIME = PREFIX + "runtime"
LATENCY_SENSITIVE = PREFIX + "latency-sensitive"
WORKLOAD_TYPE = PREFIX + "workload-type"
ARCHITECTURES = PREFIX + "architectures"
DO_NOT_EVICT = PREFIX + "do-not-evict"
SAFE_TO_EVICT = PREFIX + "safe-to-evict"
DATA_GIGABYTES = PREFIX + "data-gigabytes"
DATA_ZONE = PREFIX + "data-zone"
COPY_TO_ZONE = PREFIX + "copy-to-zone"

# Set by every Binding: a cpuset list, and `auto` or `always`. Both are empty on an unpinned pod.
CPUS = PREFIX + "cpus"
PIN_MODE = PREFIX + "pin-mode"
# `true` in the Binding of a pod that the agent may move to other idle cores while it is busy.
PIN_ROTATION = PREFIX + "pin-rotation"

# Set by the Binding of a pod whose cores are slowed `first` or `last` to keep its node within its bounds.
SLOW_ORDER = PREFIX + "slow-order"

# Set on a running pod that is slowed: whole watts for each of its GPUs, and whole MHz for its cores.
GPU_POWER_LIMIT = PREFIX + "gpu-power-limit"
CPU_CLOCK_LIMIT = PREFIX + "cpu-clock-limit"
POD_LIMITS = (GPU_POWER_LIMIT, CPU_CLOCK_LIMIT)

# Set on a node that a PowerProfile bounds.
NODE_LIMITS = PREFIX + "node-limits"

# Set by a Binding that no scheduler made: `rescue`, `release`, `pause` or `uninstall`.
BOUND_BY = PREFIX + "bound-by"

# Set on a pod that waits for a cleaner hour.
PLANNED_START = PREFIX + "planned-start"
DEFERRED = "CarbonDeferred"

# Set on a Workload of Kueue that has had our admission gate: its plan, as JSON.
KUEUE_PLAN = PREFIX + "plan"
# Set on a Workload of Kueue: the worker clusters among which the dispatcher chose, with commas.
COMPARED_CLUSTERS = PREFIX + "compared-clusters"

# The scheduling gate with which a pod of any scheduler gets its time from us.
DEFER_GATE = PREFIX + "defer"

# Set by users, or by the work itself, on what a CarbonAwareScaler scales.
PROGRESS = PREFIX + "progress"
CHECKPOINTS = PREFIX + "checkpoints"

# Set on what a scaler holds: a label, the replicas that its owner set, and ours.
SCALED = PREFIX + "scaled"
OWNER_REPLICAS = PREFIX + "owner-replicas"
SCALED_TO = PREFIX + "scaled-to"
# A label on what someone else has resized meanwhile. `3-to-10` says that a restored 3 stands for 10.
RESTORE = PREFIX + "restore"

# Set on a sleep scaler by `kubectl green wake`: the time until which its workloads stay awake.
WOKEN_UNTIL = PREFIX + "woken-until"

# Labels of the ConfigMaps in which a scheduler keeps what it has learned.
STORE = PREFIX + "store"
STORED_BY = PREFIX + "scheduler"

# Set by administrators on a Secret: the hosts, beside a provider's own, to which it may be sent.
ALLOWED_HOSTS = PREFIX + "allowed-hosts"

# Set by the leader on its lease.
RELEASE = PREFIX + "release"

# Set by administrators on a node.
AGENT_URL = PREFIX + "agent-url"
REMOVABLE = PREFIX + "removable"

# Set on a node by consolidation: two taints, and the annotation that holds its record.
UNNEEDED = PREFIX + "unneeded"
CLOSED = PREFIX + "closed"
CONSOLIDATION = PREFIX + "consolidation"

# The finalizer of a ConsolidationPolicy, while any node has its record.
HOLDS_NODES = PREFIX + "holds-nodes"

# Set by administrators on a BareMetalHost: the name of its Node.
HOST_OF_NODE = PREFIX + "node"

# How the scheduler knows an agent's pod in its own namespace.
AGENT_LABEL = ("app.kubernetes.io/name", "green-agent")
AGENT_PORT = 9741
SCHEDULER_PORT = 9740
READINGS_PATH = "/v1/readings/latest"
# With this query on a poll, the leader tells the agent that it is alive and that power limits may stand.
KEEP_LIMITS = "limits=keep"
