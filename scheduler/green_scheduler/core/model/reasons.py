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
    LATENCY_SENSITIVE = "it is latency-sensitive"
    QUOTED = "{}"  # what the API server or an agent said


@unique
class Pending(Code):
    """Why a pod that should run now has no node."""

    NO_NODES = "no nodes available to schedule pods"
    NO_NODE_FITS = "0/{} nodes are available: {}."
    DEFECT = "the scheduler failed on this pod: {}"
    UNINSTALLED = "the scheduler {} is uninstalled; create the pod again for another. {}"
    UNSUPPORTED_DEVICE_CLAIMS = (
        "this scheduler does not allocate resourceClaims (dynamic resource allocation); "
        "leave the pod to the default scheduler"
    )
    UNSUPPORTED_NATIVE_GANG = (
        "this scheduler does not follow {} (the native gangs of Kubernetes); "
        "leave the pod to the default scheduler"
    )

    NO_POD_GROUP = "the {} PodGroup {} does not exist"
    NO_GANG_SIZE = "the pod group {} needs a number in the annotation {}"
    GANG_INCOMPLETE = "the gang {} starts when {} of its pods exist and have no scheduling gate"
    GANG_AWAITS_VOLUMES = "the first pods of its gang are waiting for their volumes"
    GANG_DOES_NOT_FIT = "the gang needs room for {} pods at once, and for one of them {}"

    VOLUMES_TIMED_OUT = "its volumes were not bound within {} s"
    CLAIM_DELETED = "the claim {} was deleted"
    NODE_DELETED = "the node {} was deleted"
    VOLUME_OUT_OF_REACH = "the claim {} got the volume {}, which {} cannot reach"
    VOLUME_TAKEN = "the volume {} is no longer free for the claim {}"
    NOT_PROVISIONED = "no volume could be provisioned on {} for the claim {}"


@unique
class NotPinned(Code):
    """Why a pod gets no CPUs of its own, or loses them."""

    INVALID_ANNOTATION = "an annotation is invalid"
    NEVER = "pinning is set to never"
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


def hands_off(is_paused: bool) -> Reason:
    """Why a pod is left alone, under a pause or else under Observe."""
    return Common.PAUSED() if is_paused else Common.OBSERVING()
