"""Why a pod waits, or is not pinned: a code with parameters, which is put into words here and nowhere else.

Code that acts on a reason compares its `code`. Calling a code gives the reason, and `str` gives its words:

    str(Pending.NO_POD_GROUP("Volcano", "train")) == "the Volcano PodGroup train does not exist"
"""

from dataclasses import dataclass
from enum import Enum, unique


@dataclass(frozen=True, slots=True)
class Reason:
    code: "Code"
    parameters: tuple[object, ...] = ()  # each is a plain value, another reason, or a tuple of those

    def __str__(self) -> str:
        words = (", ".join(map(str, each)) if type(each) is tuple else each for each in self.parameters)
        return str(self.code.value).format(*words)


class Code(Enum):
    """Each value is a clause that can follow "since", with a placeholder for each parameter."""

    def __call__(self, *parameters: object) -> Reason:
        return Reason(self, parameters)


@unique
class Common(Code):
    PAUSED = "the scheduler is paused"
    OBSERVING = "its policy only observes"
    DELETING = "its policy is being deleted"
    LATENCY_SENSITIVE = "it is latency-sensitive"
    QUOTED = "{}"  # what the API server or an agent said


@unique
class Pending(Code):
    """Why a pod that should run now has no node."""

    NO_NODES = "no nodes available to schedule pods"
    NO_NODE_FITS = "0/{} nodes are available: {}."
    DEFECT = "the scheduler failed on this pod: {}"
    UNINSTALLED = "the scheduler {} is uninstalled; create the pod again for another. {}"
    UNSUPPORTED_NATIVE_GANG = (
        "this scheduler does not follow {} (the native gangs of Kubernetes); "
        "leave the pod to the default scheduler"
    )

    NO_POD_GROUP = "the {} PodGroup {} does not exist"
    NO_GANG_SIZE = "the pod group {} needs a number in the annotation {}"
    GANG_INCOMPLETE = "the gang {} starts when {} of its pods exist and have no scheduling gate"
    GANG_AWAITS_VOLUMES = "the first pods of its gang are waiting for their volumes or devices"
    GANG_DOES_NOT_FIT = "the gang needs room for {} pods at once, and for one of them {}"

    VOLUMES_TIMED_OUT = "its volumes were not bound within {} s"
    CLAIM_DELETED = "the claim {} was deleted"
    NODE_DELETED = "the node {} was deleted"
    VOLUME_OUT_OF_REACH = "the claim {} got the volume {}, which {} cannot reach"
    VOLUME_TAKEN = "the volume {} is no longer free for the claim {}"
    NOT_PROVISIONED = "no volume could be provisioned on {} for the claim {}"


@unique
class Contested(Code):
    """Why a pod cannot be sure of its devices, which other schedulers hand out too."""

    NOT_SERVED = (
        "the cluster does not serve resource.k8s.io/v1, which came with Kubernetes 1.34, and this scheduler "
        "allocates no earlier version of resourceClaims; leave the pod to the default scheduler"
    )
    TAKEN = "the device {}, which was chosen for the ResourceClaim {}, has been given to another claim"
    RESERVATION_LOST = "the ResourceClaim {} was freed or deleted before the pod was bound"
    NOT_SEEN = "its ResourceClaims were not seen to be reserved for it within {} s"
    HELD = (
        "the device {} was given to another claim at the same time as to the ResourceClaim {}, and "
        "kube-scheduler would think it free if that were freed first, so the pod waits for the other claim"
    )
    GIVEN_TWICE = "its device {} was given to another claim too, so the two pods share it or one cannot start"


@unique
class NotAllocated(Code):
    """Why a pod's ResourceClaims get no devices."""

    # It can go nowhere for now.
    NO_CLAIM = 'resourceclaim "{}" not found'
    NO_TEMPLATE = 'resourceclaimtemplate "{}" not found'
    NOT_CREATED = 'waiting for the resourceclaim controller to create a claim from the template "{}"'
    DELETING = 'resourceclaim "{}" is being deleted'
    NOT_OWNER = "ResourceClaim {} was not created for pod {} (pod is not owner)"
    FULL = 'resourceclaim "{}" is reserved for {} pods, which is the limit'
    NO_CLASS = "request {}: device class {} does not exist"
    PASSED_OVER = "this scheduler passes over devices with {}"

    # The search met an error.
    SELECTOR_ERROR = "{}: selector #{}: CEL runtime error: {} (on the device {})"
    INVALID_POOL = "pool {} is invalid: duplicate device name {}"
    INCOMPLETE_POOL = (
        "claim {}, request {}: asks for all devices, but resource pool {} is currently being updated"
    )
    CONSTRAINT = (
        "claim {}, request {}: cannot add device {} because a claim constraint would not be satisfied"
    )
    TOO_MANY = "claim {}: number of requested devices {} exceeds the claim limit of {}"

    # It asks for more than this scheduler knows.
    UNKNOWN_FIELDS = (
        "the {} uses {}, which this scheduler does not follow; leave the pod to the default scheduler"
    )
    UNKNOWN_SELECTOR = (
        "this scheduler cannot evaluate a device selector ({}); leave the pod to the default scheduler"
    )
    EXTENDED_RESOURCE = (
        "only the device class {1} offers {0}, and this scheduler does not follow extendedResourceName; "
        "use a ResourceClaim, or leave the pod to the default scheduler"
    )
    TOO_MANY_REQUESTS = "its claims have more than {} requests in all; leave the pod to the default scheduler"
    GANG_TOO_VARIED = "the pods of its gang have more than {} different sets of device claims"

    # Its devices were chosen, but are not written.
    DELETED = 'resourceclaim "{}" was deleted'
    REALLOCATED = 'the allocation of resourceclaim "{}" was changed by someone else'
    TIMED_OUT = "its resourceclaims were not reserved within {} s"


@unique
class NotDeferred(Code):
    """Why a pod does not wait for a cleaner hour, or waits no longer."""

    # It may not wait.
    NOT_ASKED = "no delay or deadline is set for it"
    INVALID_ANNOTATION = "an annotation is invalid: {}"
    OWNER_UNREADABLE = "the limits of its {} could not be read"
    OWNER_FORBIDDEN = "the limits of its {} could not be read: the scheduler lacks the right to get {}"
    SCHEDULE_UNREADABLE = "its {}'s schedule could not be read"
    BEHIND_SERVICE = "it is behind the Service {}"
    HELM_HOOK = "it is a Helm hook"
    ARGO_CD_HOOK = "it is an Argo CD hook"
    ARGO_CD_SYNC = "Argo CD's sync would wait for its Job, which has no max-delay or deadline of its own"
    AIRFLOW_RETRY = "it is the retry of an Airflow task"
    STARTED_BY_HAND = "its run was started by hand"
    ADMITTED_BY_KUEUE = "Kueue has admitted it, so it holds quota"
    SCALED = "a CarbonAwareScaler chooses when it runs"
    OWNER_POD_STARTED = "the pod that owns it has started"
    WORKLOAD_STARTED = "another pod of its workload has started"
    QUOTA_NEARLY_USED = "the ResourceQuota {} is over 80% used"
    NEEDED_NOW = "{} needs it now"
    NO_DELAY = "its max-delay is 0"
    LIMIT_REACHED = "{} allows no more waiting"  # the parameter is a `Limit`
    NODE_NAMED = "its nodeName leaves a scheduler nothing to decide"
    NOT_GATED = "the webhook did not give it the scheduling gate when it was created"
    GATE_LIFTED = "its gate was lifted"
    WORKER_COPY = "a MultiKueue manager has sent it here, and has chosen its time"
    SERVER = "it runs until it is deleted"
    NO_ADMISSION_GATE = "the webhook did not give it the admission gate when it was created"
    GATE_IGNORED = "Kueue ignores its admission gate, which needs Kueue 0.19 with AdmissionGatedBy on"
    NO_WORKER_ZONE = "we do not dispatch it, or no worker cluster that could take it has a GridZone"
    QUEUE_TIME = "its queue has been taking so long that it must join it now"
    QUEUE_FILLING = "other work is filling its queue, and could keep it from its deadline"

    # It may wait, but the planner finds no start that is worth waiting for.
    NO_ZONE = "no GridZone covers its nodes"
    NO_GRID_DATA = "no grid data covers the present"
    NO_ROOM = "no room is expected before its latest start"
    OVERBOOKED = "more work is waiting than its window has room for"
    BOOT_TIME = "the nodeBootTime uses up its window"
    NO_CLEANER_START = "no cleaner start is forecast within its window"
    BEST_START_IS_NOW = "its best start is now"
    FEW_PERCENT = "waiting would save less than {:g}%"
    FEW_GRAMS = "waiting would save less than {:g} g (minSavingGrams)"
    SMALL_DROP = "the forecast falls by no more than {:.0%}"
    BELOW_THRESHOLD = "the intensity is at most {:g} g/kWh"
    DEFECT = "planning it failed ({})"


@unique
class Limit(Code):
    """What sets a waiting pod's latest start. These are the subject of a clause: "... allows until 06:00"."""

    MAX_DELAY = "its max-delay"
    DEADLINE = "its deadline"
    CLUSTER = "the cluster's limit"
    YEAR = "the limit of a year"
    NEXT_RUN = "its {}'s next run"
    OWNER_FIELD = "its {}'s {}"
    ACTIVE_DEADLINE = "its activeDeadlineSeconds"
    DEPENDENT = "the need of {}"


@unique
class NotPinned(Code):
    """Why a pod gets no CPUs of its own, or loses them."""

    INVALID_ANNOTATION = "an annotation is invalid"
    NEVER = "pinning is set to never"
    RESCUED = "it was bound while no scheduler was running"
    RESTARTS_ALWAYS = "its restartPolicy is Always"
    NO_CPU_LIMIT = "a container has no CPU limit"
    USES_GPU = "it uses a GPU"
    NO_READINGS = "the node has no agent readings"
    STATIC_CPU_MANAGER = "the kubelet's CPU manager is static"
    NO_PINNABLE_CPUS = "the node's agent reports no CPU that pods may use"
    NO_CORE_SENSORS = "the node's sensors do not tell its cores apart"
    WHOLE_NODE = "its CPU limit covers the whole node"
    TOO_FEW_FREE_CPUS = "too few of the node's CPUs are free of other pins"
    RESIZED = "it was resized to more CPUs than it was pinned to"
    AGENT_REPORT = "the agent reports it {}"


@unique
class NotSlowed(Code):
    """Why a running pod has no power limit."""

    # It may lose no time.
    NOT_ALLOWED = "it allows no slowdown"
    INVALID_ANNOTATION = "an annotation is invalid: {}"
    OTHER_SCHEDULER = "another scheduler placed it"
    DEADLINE_SCALER = "a CarbonAwareScaler has planned its work to a deadline"
    PEER = "the pod {} would be slowed with it, and may not be"
    NO_TIME_TO_SPARE = "{} leaves no time to spare"  # the parameter is a `Limit`, as for the next
    UNKNOWN_TIME_LEFT = "it is bound by {}, and neither a runtime nor its progress says how long it has left"

    # Its GPUs cannot be limited.
    NO_READINGS = "the node has no agent readings"
    NO_POWER_CONTROL = "the node's agent may not set power limits (the chart's agent.powerControl)"
    NO_CARDS = "the node's agent does not see it use a GPU"
    SHARED_CARD = "it shares a GPU with another pod, or with the host"
    NO_RANGE = "its GPUs do not tell their power, or the range of their limit"
    MIXED_CARDS = "the GPUs of its job are of different kinds"
    HELD_BACK = "something else slows it already, such as the node's bounds"
    AGENT_REPORT = "the agent reports the limit {}: {}"

    # Its cores cannot be limited, or it would not pay.
    NOT_PINNED = "it is not pinned to cores of its own"
    SHARED_CORES = "another pod may run on its cores"
    IN_A_GANG = "the other pods of its gang would wait for it"
    PIN_ABOVE_REQUEST = "it is pinned to more CPUs than it requests"
    NO_CLOCKS = "the node's clocks cannot be limited, or its top clock is unknown"
    UNKNOWN_RUN_TIME = "it is bound by {}, and no runtime says how long it has left"
    NO_GRAMS_SAVED = "no clock within its allowance would save {:.0%} of its carbon, by {}"

    # Its GPUs could be limited, but not now.
    MEASURING = "it is being measured at full speed, which takes about five minutes, or more with progress"
    PENDING = "the node's agent has yet to set its limit of {} W"
    NO_SAVING = "no limit within its allowance would save energy"
    CLEAN_HOUR = "its allowance is kept for dirtier hours"
    SPENT = "its allowance is spent for now"


def hands_off(is_paused: bool) -> Reason:
    """Why a pod is left alone, under a pause or else under Observe."""
    return Common.PAUSED() if is_paused else Common.OBSERVING()
