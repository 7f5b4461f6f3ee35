"""What a person can do to free a node, for each reason that keeps one and does not pass by itself."""

from green_api import names
from green_scheduler.core.model.consolidation import Kept, Unmovable
from green_scheduler.core.model.reasons import Code

_SAFE = f'{names.PREFIX}safe-to-evict: "true"'
_BY_HAND = "Move it by hand to a node that stays."
_WAIT = "Wait for it to end."
_SMALLER = "Smaller requests may help: see kubectl green rightsize."

ADVICE: dict[Code, str] = {
    Unmovable.MARKED: "If the pod may be moved, remove the mark.",
    Unmovable.INVALID_ANNOTATION: "Correct the annotation.",
    Unmovable.OBSERVED: "Set its CarbonPolicy's mode to Enforce.",
    Unmovable.NO_CONTROLLER: "Run it under a Deployment or a StatefulSet, or delete it.",
    Unmovable.OTHER_CONTROLLER: _BY_HAND,
    Unmovable.LONE_REPLICA: f"Run two replicas, or accept a short outage with the annotation {_SAFE}.",
    Unmovable.LOCAL_DATA: f"If it is a hostPath or an emptyDir that may be lost, annotate the pod {_SAFE}.",
    Unmovable.SHARED_CLAIM: "Give each pod a claim of its own, or use ReadWriteMany.",
    Unmovable.NAMED_DEVICE_CLAIM: "Give each pod a claim of its own, from a ResourceClaimTemplate.",
    Unmovable.NO_CLAIM_TEMPLATE: "Create the template again.",
    Unmovable.GANG: _WAIT,
    Unmovable.UNSUPPORTED: _BY_HAND,
    Unmovable.TOLERATES: f"Narrow its tolerations, so that they leave out {names.CLOSED}.",
    Unmovable.JOB_WOULD_FAIL: (
        "Wait for it to end. Or, if it checkpoints, have its podFailurePolicy ignore DisruptionTarget."
    ),
    Unmovable.JOB_WOULD_LOSE_WORK: (
        f'Wait for it to end. Or, if it checkpoints, annotate the Job {names.PREFIX}checkpoints: "true".'
    ),
    Unmovable.JOB_DEADLINE: _WAIT,
    Unmovable.TWO_BUDGETS: "Narrow or delete one of the budgets.",
    Unmovable.NO_ROOM: f"Loosen the rule that is named. {_SMALLER}",
    Unmovable.NOT_READY: "If this lasts, mend the pod.",
    Unmovable.UNSETTLED: "If this lasts, mend the replicas that are not Ready.",
    Unmovable.BUDGET: "If this lasts, add a replica, or let the budget allow one disruption.",
    Kept.MARKED: "If the node may go, remove the mark.",
    Kept.CORDONED: "Uncordon it, once its maintenance is over.",
    Kept.MIN_NODES: "Lower the policy's minNodes.",
    Kept.HEADROOM: f"Lower the policy's headroomPercent. {_SMALLER}",
}
