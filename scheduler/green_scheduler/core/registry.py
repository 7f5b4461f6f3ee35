"""The rules and the controllers. To add one, list it here, as `docs/extending.md` shows."""

from green_scheduler.core.controllers.accounting.controller import AccountingController
from green_scheduler.core.controllers.consolidation.controller import ConsolidationController
from green_scheduler.core.controllers.deferral.controller import DeferralController
from green_scheduler.core.controllers.deferral.eligibility import EligibilityRules
from green_scheduler.core.controllers.deferral.kueue.controller import KueueDeferralController
from green_scheduler.core.controllers.dispatch.controller import DispatchController
from green_scheduler.core.controllers.dispatch.receipts import DispatchReceipts
from green_scheduler.core.controllers.dispatch.workers import Workers
from green_scheduler.core.controllers.kueue import KueueController
from green_scheduler.core.controllers.pinning import PinningController
from green_scheduler.core.controllers.power_limits.allowance import Allowances
from green_scheduler.core.controllers.power_limits.annotations import LimitAnnotations
from green_scheduler.core.controllers.power_limits.bounds import BoundsController
from green_scheduler.core.controllers.power_limits.clocks import ClockLimitController
from green_scheduler.core.controllers.power_limits.controller import GpuLimitController
from green_scheduler.core.controllers.scaling.controller import ScalingController
from green_scheduler.core.controllers.usage import UsageController
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.framework.slowdowns import Slowdowns
from green_scheduler.core.plugins import strategies
from green_scheduler.core.plugins.admission import ResolveOwners, Supported
from green_scheduler.core.plugins.architecture import Architecture
from green_scheduler.core.plugins.backfill import BackfillQueue
from green_scheduler.core.plugins.cpu_pinning import CpuPinning
from green_scheduler.core.plugins.devices.arbitration import DeviceArbitration
from green_scheduler.core.plugins.devices.cleanup import DeviceCleanup
from green_scheduler.core.plugins.devices.plugin import DeviceSuitability, DynamicResources
from green_scheduler.core.plugins.devices.rivals import Rivals
from green_scheduler.core.plugins.devices.survey import Surveys
from green_scheduler.core.plugins.exclusive import HostPorts
from green_scheduler.core.plugins.image_locality import ImageLocality
from green_scheduler.core.plugins.node_affinity import DeclaredFeatures, NamedNodes, NodeAffinity
from green_scheduler.core.plugins.node_resources import NodeResourcesFit, ReservationFilter
from green_scheduler.core.plugins.pod_affinity import PodAffinity, PreferredPodAffinity
from green_scheduler.core.plugins.pools import ClosedNodes, Packing
from green_scheduler.core.plugins.taints import Cordon, TaintToleration
from green_scheduler.core.plugins.topology_spread import TopologySpread
from green_scheduler.core.plugins.volumes.binding import (
    InlineDisks,
    SinglePodClaims,
    VolumeBinding,
    VolumeZone,
)
from green_scheduler.core.plugins.volumes.limits import VolumeLimits
from green_scheduler.core.scheduling.gangs import Gangs
from green_scheduler.core.scheduling.gpu_counting import GpuCounting

# Within each phase, plugins run in this order.
REGISTRY: tuple[type[Plugin], ...] = (
    GpuCounting,  # first, so that the others find claimed GPUs counted
    # Admission.
    Supported,
    DeviceArbitration,
    Gangs,
    ResolveOwners,
    # Hard rules, in kube-scheduler's order, so that a pod's status counts each node under the same reason.
    # Some of them also score, and VolumeBinding and DynamicResources also reserve.
    NamedNodes,
    ClosedNodes,
    Cordon,
    TaintToleration,
    NodeAffinity,
    Architecture,
    DeclaredFeatures,
    HostPorts,
    NodeResourcesFit,
    InlineDisks,
    SinglePodClaims,
    VolumeLimits,
    VolumeBinding,
    VolumeZone,
    TopologySpread,
    PodAffinity,
    DynamicResources,
    DeviceSuitability,
    ReservationFilter,
    # What happens to a group that fits nowhere.
    BackfillQueue,
    # Scores.
    PreferredPodAffinity,
    ImageLocality,
    Packing,
    # Placement strategies.
    strategies.Emissions,
    strategies.Weighted,
    strategies.Topsis,
    strategies.FirstFit,
    strategies.LeastAllocated,
    strategies.MostAllocated,
    # What a pod gets on its node.
    CpuPinning,
    # What device claims need beside the cycle.
    Surveys,
    Rivals,
    DeviceCleanup,
    # Controllers. Deferral is also the last step of admission.
    KueueController,
    KueueDeferralController,
    DeferralController,
    EligibilityRules,  # after it, so that it hears of a new pod before that pod has started its run
    Workers,
    DispatchController,
    DispatchReceipts,
    AccountingController,
    ScalingController,
    PinningController,
    Slowdowns,
    Allowances,
    GpuLimitController,
    BoundsController,
    ClockLimitController,
    LimitAnnotations,  # after the controllers that ask it for limits
    ConsolidationController,
    UsageController,
)
