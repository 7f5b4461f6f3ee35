"""How a recommendation is fitted to a workload's limits, QoS class and autoscalers."""

import msgspec
import pytest

from green_api.objects.pod import Pod
from green_scheduler.core.model.usage import ContainerRecommendation, Recommendation
from kubectl_green.rightsize.autoscalers import Autoscaler
from kubectl_green.rightsize.history import workload_by_pod_name
from kubectl_green.rightsize.output import patches
from kubectl_green.rightsize.proposal import Proposal
from kubectl_green.rightsize.workloads import Bounds, Inventory, Name, Quota, Templated, Workload

MIB = 2**20
META = {"namespace": "shop", "name": "web"}


def container(name="app", cpu="1", memory="1Gi", limits=None, **fields):
    asked = {key: value for key, value in (("cpu", cpu), ("memory", memory)) if value}
    return {"name": name, "resources": {"requests": asked, "limits": limits or {}}, **fields}


def needs(millicores=200, mebibytes=300, *, killed=False, confidence="high"):
    """A steady container, whose use is four fifths of what is recommended."""
    cpu, memory = (
        Recommendation(168, None, each * 4 // 5, each * 4 // 5, each, confidence)
        for each in (millicores, mebibytes * MIB)
    )
    return ContainerRecommendation(cpu, memory, killed)


def propose(*containers, use=None, bounds=(), scalers=(), pod=(), spec=(), meta=(), running=None, **fields):
    template = {"spec": {"containers": containers or [container()], **dict(pod)}}
    seen = {"metadata": META | dict(meta), "spec": {"template": template, **dict(spec)}}
    workload = Workload(
        Name("shop", "Deployment", "web"),
        msgspec.convert(seen, Templated),
        msgspec.convert(bounds, list[Bounds]),
        [msgspec.convert({"metadata": META, "spec": {"containers": running}}, Pod)] if running else [],
        msgspec.convert(scalers, list[Autoscaler]),
        **fields,
    )
    return Proposal(workload, {"app": needs()} if use is None else use, {"cpu": 8000, "memory": 2**35})


def patched(proposal, field="containers"):
    """The resources of each container in the workload's patch."""
    *_, patch = patches([proposal])
    return [each.get("resources") for each in patch["spec"]["template"]["spec"][field]]


def notes(proposal):
    return "; ".join(note for each in proposal.containers for note in each.notes)


def test_a_limit_stays_as_it_is():
    limits = {"cpu": "2", "memory": "1Gi"}
    assert patched(propose(container(limits=limits))) == [
        {"requests": {"cpu": "200m", "memory": "300Mi"}, "limits": limits}
    ]


def test_a_request_rises_only_to_its_limit():
    proposal = propose(container(limits={"cpu": "1500m"}), use={"app": needs(3000, 2000)})
    assert patched(proposal)[0]["requests"] == {"cpu": "1500m", "memory": "2000Mi"}
    assert "needs 3 of CPU, above its limit" in notes(proposal)


def test_a_small_change_is_not_worth_a_rollout():
    proposal = propose(use={"app": needs(950, 1100)})
    assert (proposal.containers[0].sizes["cpu"].proposed, list(patches([proposal]))) == (1000, [])


def test_too_little_history_proposes_nothing():
    short = Recommendation(3.5, 5, 10, 10, None, None)
    for use, said in (({}, "0 h"), ({"app": ContainerRecommendation(short, short)}, "3.5 h")):
        proposal = propose(use=use)
        assert (proposal.is_changed, notes(proposal)) == (
            False,
            f"too little history: {said}, and it takes 20 h",
        )


@pytest.mark.parametrize(
    ("written", "bounds"),
    [
        (container(limits={"cpu": "1000m", "memory": "1024Mi"}), []),
        (container(cpu=None, memory=None, limits={"cpu": "1", "memory": "1Gi"}), []),
        (container(), [{"type": "Container", "default": {"cpu": "1", "memory": "1Gi"}}]),
    ],
)
def test_a_guaranteed_pod_stays_so_with_half_as_much_again_as_its_peak(written, bounds):
    [resources] = patched(proposal := propose(written, bounds=bounds))
    assert (resources["requests"]["memory"], resources["limits"]["memory"]) == ("360Mi", "360Mi")
    assert notes(proposal) == "to stay Guaranteed its CPU equals its limit, which keeps room for bursts"


@pytest.mark.parametrize(
    ("before", "wanted", "after"),
    [("8", 2000, "3"), ("8", 20, "1"), ("7500m", 2000, "2400m"), ("1500m", 20, "1"), ("500m", 20, "500m")],
)
def test_a_cpu_limit_does_not_fall_below_one_and_whole_cpus_stay_whole(before, wanted, after):
    written = container(cpu=before, limits={"cpu": before, "memory": "1Gi"})
    [resources] = patched(propose(written, use={"app": needs(wanted)}))
    assert (resources["requests"]["cpu"], resources["limits"]["cpu"]) == (after, after)


@pytest.mark.parametrize("confidence", ["low", "medium"])
def test_no_limit_falls_on_a_short_or_uneven_history(confidence):
    written = container(cpu="8", limits={"cpu": "8", "memory": "1Gi"})
    proposal = propose(written, use={"app": needs(confidence=confidence)})
    assert (proposal.is_changed, "takes a steady week" in notes(proposal)) == (False, True)


@pytest.mark.parametrize(
    ("written", "change"),
    [
        (container(cpu=None, memory=None), "from BestEffort to Burstable"),
        (container(cpu="100m", memory="100Mi", limits={"cpu": "200m", "memory": "300Mi"}), "to Guaranteed"),
    ],
)
def test_a_new_qos_class_is_announced(written, change):
    assert change in notes(propose(written))


def test_memory_is_never_lowered_after_an_oom_kill():
    assert patched(propose(use={"app": needs(killed=True)}))[0]["requests"] == {
        "cpu": "200m",
        "memory": "1Gi",
    }


def test_the_limit_that_killed_a_container_is_raised():
    proposal = propose(container(limits={"memory": "1Gi"}), use={"app": needs(200, 1229, killed=True)})
    assert patched(proposal) == [
        {"requests": {"cpu": "200m", "memory": "1229Mi"}, "limits": {"memory": "1229Mi"}}
    ]


@pytest.mark.parametrize(
    ("bounds", "wanted", "cpu"),
    [
        ({"type": "Container", "min": {"cpu": "500m"}}, 200, "500m"),
        ({"type": "Container", "maxLimitRequestRatio": {"cpu": "6"}}, 200, "667m"),
        ({"type": "Pod", "min": {"cpu": "500m"}}, 200, "1"),
        ({"type": "Pod", "maxLimitRequestRatio": {"cpu": "6"}}, 200, "1"),
        ({"type": "Pod", "max": {"cpu": "4"}}, 200, "200m"),
    ],
)
def test_a_limit_range_would_admit_the_pod(bounds, wanted, cpu):
    proposal = propose(container(limits={"cpu": "4"}), use={"app": needs(wanted)}, bounds=[bounds])
    assert patched(proposal)[0]["requests"] == {"cpu": cpu, "memory": "300Mi"}


def test_rises_share_what_a_quota_has_left():
    quotas = [Quota("team", "requests.cpu", 2000, 1500), Quota("other", "requests.cpu", 0, 0, has_scope=True)]
    first, second = (propose(use={"app": needs(2000)}, quotas=quotas) for _ in range(2))
    assert [patched(each)[0]["requests"]["cpu"] for each in (first, second)] == ["2", "1"]
    assert "1 more of requests.cpu in all, for which the ResourceQuota team has no room" in notes(second)
    assert (
        patched(propose(quotas=[Quota("full", "requests.cpu", 2000, -500)]))[0]["requests"]["cpu"] == "200m"
    )


def test_no_pod_outgrows_the_largest_node():
    assert patched(proposal := propose(use={"app": needs(9000)}))[0]["requests"]["cpu"] == "1"
    assert "which no node has" in notes(proposal)


def test_a_sidecar_is_sized_and_an_init_container_keeps_its_size_and_place():
    starters = [container("migrate"), {"name": "wait"}, container("proxy", restartPolicy="Always")]
    proposal = propose(pod={"initContainers": starters}, use=dict.fromkeys(("migrate", "proxy"), needs()))
    assert patched(proposal, "initContainers") == [
        {"requests": {"cpu": "1", "memory": "1Gi"}},
        None,
        {"requests": {"cpu": "200m", "memory": "300Mi"}},
    ]


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"has_vpa": True}, "VerticalPodAutoscaler"),
        ({"pod": {"resources": {"requests": {"cpu": "2"}}}}, "resources of its own"),
        ({"meta": {"ownerReferences": [{"kind": "Kafka", "name": "k", "controller": True}]}}, "the Kafka k"),
    ],
)
def test_what_something_else_sizes_is_not_patched(fields, why):
    assert not list(patches([proposal := propose(**fields)]))
    assert why in notes(proposal)


# Autoscalers.


def metric(percent, resource="cpu", of=None):
    source = {"name": resource, "target": {"type": "Utilization", "averageUtilization": percent}}
    if of:
        return {"type": "ContainerResource", "containerResource": source | {"container": of}}
    return {"type": "Resource", "resource": source}


def hpa(*metrics, **metadata):
    return {"metadata": META | metadata, "spec": {"metrics": list(metrics)}}


def test_the_target_moves_with_the_request_and_other_metrics_stay():
    queue = {"type": "External", "external": {"metric": {"name": "queue"}, "target": {"value": "5"}}}
    scaler = hpa(queue, metric(40), metric(25, "memory"))
    first, second = patches([proposal := propose(use={"app": needs(500, 512)}, scalers=[scaler])])
    assert (first["kind"], second["kind"]) == ("HorizontalPodAutoscaler", "Deployment")
    assert first["spec"] == {"metrics": [queue, metric(80), metric(50, "memory")]}
    assert patched(proposal)[0]["requests"] == {"cpu": "500m", "memory": "512Mi"}


@pytest.mark.parametrize("percent", [3, 33, 50, 70, 85, 100, 150])
def test_the_use_at_which_it_scales_survives_rounding(percent):
    for before in (100, 333, 1000, 4000):
        for wanted in range(10, 5000, 35):
            proposal = propose(
                container(cpu=f"{before}m"), use={"app": needs(wanted)}, scalers=[hpa(metric(percent))]
            )
            after = proposal.containers[0].sizes["cpu"].next_request
            moved = proposal.targets[0].percent if proposal.targets else percent
            assert moved * after == pytest.approx(percent * before, rel=0.005) or moved == 1
            assert moved <= max(percent, 100)
            assert after >= wanted or after == before


def test_a_pods_target_counts_sidecars_and_injected_containers_but_no_init_container():
    starters = [container("migrate", "5"), container("proxy", "500m", restartPolicy="Always")]
    proposal = propose(
        pod={"initContainers": starters},
        running=[container(), container("mesh", "500m")],
        use={"app": needs(400), "proxy": needs(100), "mesh": needs(10)},
        scalers=[hpa(metric(30), metric(20, of="app"))],
    )
    # The pod goes from 2000m to 400m + 100m + 500m, and its main container from 1000m to 400m.
    assert next(patches([proposal]))["spec"]["metrics"] == [metric(60), metric(50, of="app")]
    assert len(patched(proposal)) == 1


@pytest.mark.parametrize("trigger", [{"metricType": "Utilization"}, {"metadata": {"type": "Utilization"}}])
def test_kedas_trigger_moves(trigger):
    def triggers(value):
        cpu = trigger | {"type": "cpu", "metadata": trigger.get("metadata", {}) | {"value": value}}
        return {"triggers": [{"type": "cron", "metadata": {"start": "0 6 * * *"}}, cpu]}

    patch = next(patches([propose(scalers=[{"metadata": META, "spec": triggers("15")}])]))
    assert (patch["apiVersion"], patch["spec"]) == ("keda.sh/v1alpha1", triggers("75"))


@pytest.mark.parametrize(("seconds", "is_told"), [(0, True), (300, False), (None, False)])
def test_a_short_scale_down_window_is_pointed_out(seconds, is_told):
    scaler = hpa(metric(50))
    scaler["spec"]["behavior"] = {"scaleDown": {"stabilizationWindowSeconds": seconds}}
    assert ("lengthen the scale-down window" in notes(propose(scalers=[scaler]))) == is_told


AMOUNT = {"type": "Resource", "resource": {"name": "cpu", "target": {"averageValue": "600m"}}}
GUARANTEED = container(cpu="4", limits={"cpu": "4", "memory": "1Gi"})
OWNED = hpa(metric(50), ownerReferences=[{"kind": "ScaledObject", "name": "web", "controller": True}])


def test_a_target_that_is_an_amount_needs_no_patch():
    assert [each["kind"] for each in patches([propose(scalers=[hpa(AMOUNT)])])] == ["Deployment"]


@pytest.mark.parametrize(
    ("containers", "scaler", "spec", "why"),
    [
        ([GUARANTEED], hpa(metric(50)), {}, "might never see its target"),
        ([GUARANTEED], hpa(AMOUNT), {}, "might never see its target"),
        ([container()], OWNED, {}, "would undo"),
        ([container(), container("log", cpu=None)], hpa(metric(50)), {}, "needs a request in each"),
        ([container()], hpa(metric(50)), {"paused": True}, "would keep their requests"),
        ([container()], hpa(metric(50)), {"updateStrategy": {"type": "OnDelete"}}, "would keep"),
    ],
)
def test_a_request_stays_if_no_target_would_scale_as_before(containers, scaler, spec, why):
    proposal = propose(*containers, scalers=[scaler], spec=spec)
    written = containers[0]["resources"]["requests"]["cpu"]
    assert (patched(proposal)[0]["requests"]["cpu"], proposal.targets) == (written, [])
    assert why in notes(proposal)


# Pods that are gone.

LONG = "x" * 52
NAMED = [
    *(("Deployment", name) for name in ("web", "web-api", LONG, "y" * 60)),
    ("StatefulSet", "web-db"),
    ("DaemonSet", "web-logs"),
    ("CronJob", "web-report"),
]


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ("web-7d9f8b6c54-x7k2p", "web"),
        ("web-api-bdcffbdc-x7k2p", "web-api"),
        ("web-db-12", "web-db"),
        ("web-logs-x7k2p", "web-logs"),
        ("web-report-29123456-x7k2p", "web-report"),
        ("web-report-29123456-3-x7k2p", "web-report"),
        (f"{LONG}-7d9f8x7k2p", LONG),
        ("y" * 58 + "x7k2p", "y" * 60),
        ("web-migrate-x7k2p", None),
        ("web-cache-7d9f8b6c54-x7k2p", None),
        ("web", None),
    ],
)
def test_a_deleted_pod_is_known_by_its_name(pod, expected):
    inventory = Inventory({(name := Name("shop", *each)): Workload(name, None) for each in NAMED})
    found = workload_by_pod_name(inventory, "shop", pod)
    assert (found and found.name.name) == expected
    assert not workload_by_pod_name(inventory, "other", pod)
