"""Two schedulers can fill the same room at once. The kubelet then fails the pod that came second."""

from green_api.objects.others import EndedPod

_ADMISSION_REASONS = (
    "OutOf",
    "NodeAffinity",
    "NodePorts",
    "TaintToleration",
    "TopologyAffinityError",
    "UnexpectedAdmissionError",
)


class KubeletRejections:
    def __init__(self) -> None:
        self._noticed: dict[str, str] = {}

    def is_new(self, key: str, pod: EndedPod | None) -> bool:
        """Whether this is the first sight of a pod that its kubelet would not start."""
        noticed = self._noticed.pop(key, None)
        if pod is None or pod.status.phase != "Failed":
            return False
        reason, message = pod.status.reason, pod.status.message
        if not (reason.startswith(_ADMISSION_REASONS) or message.startswith("Pod was rejected")):
            return False
        self._noticed[key] = pod.metadata.uid
        return noticed != pod.metadata.uid
