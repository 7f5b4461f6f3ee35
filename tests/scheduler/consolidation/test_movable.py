"""Which pods keep their node. In each test n1 must stay, and n2 could go but for its pods."""

import pytest

from green_api import names
from tests.scheduler import builders as make
from tests.scheduler.consolidation.pool import AFTER, HOUR, IGNORE_DISRUPTION, Pool, budget, nodes, policy

CA = "cluster-autoscaler.kubernetes.io/"
SCRATCH = [{"name": "scratch", "emptyDir": {}}]
FOREIGN = {"schedulerName": "default-scheduler"}


@pytest.fixture
def world():
    return Pool(*nodes(2)).deploy("anchor", ["n1"])


def kept(world):
    """What is said of the pod that keeps n2."""
    world.add(policy()).run(HOUR)
    assert world.actions() == []
    verdict = world.pools["all"].verdicts[1]
    assert world.pods[verdict.pod.partition("/")[2]]["spec"]["nodeName"] == "n2"
    return str(verdict.why).removeprefix(f"the pod {verdict.pod} ")


def goes(world):
    return world.add(policy()).run(HOUR).on() == ["n1"]


@pytest.mark.parametrize("scheduler", ["green", "default-scheduler"])
@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"annotations": {"do-not-evict": "True"}}, f"is marked {names.DO_NOT_EVICT}"),
        ({"annotations": {"do-not-evict": "yes"}}, "has an invalid annotation"),
        ({"annotations": {"do-not-evcit": "true"}}, "has an invalid annotation"),
        ({"marks": {"karpenter.sh/do-not-disrupt": "true"}}, "is marked karpenter.sh/do-not-disrupt"),
        ({"marks": {"karpenter.sh/do-not-disrupt": "2h"}}, "is marked karpenter.sh/do-not-disrupt"),
        ({"marks": {"karpenter.sh/do-not-evict": "true"}}, "is marked karpenter.sh/do-not-evict"),
        ({"marks": {CA + "safe-to-evict": "false"}}, f"is marked {CA}safe-to-evict: false"),
        ({"marks": {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}}, "is marked descheduler"),
        (
            {"marks": {CA + "safe-to-evict": "false"}, "annotations": {"safe-to-evict": "true"}},
            f"is marked {CA}safe-to-evict: false",
        ),
        ({"volumes": SCRATCH}, "has local data in the volume scratch"),
        ({"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}, "has local data in the volume data"),
        ({"volumes": [{"name": "data", "ephemeral": {}}]}, "has local data in the volume data"),
        ({"volumes": SCRATCH, "marks": {CA + "safe-to-evict-local-volumes": "other"}}, "has local data"),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "train"}}, "is in a gang"),
        ({"labels": {"kueue.x-k8s.io/pod-group-name": "train"}}, "is in a gang"),
        ({"labels": {"leaderworkerset.sigs.k8s.io/name": "serve"}}, "is in a gang"),
        ({"marks": {"scheduling.k8s.io/group-name": "train"}}, "is in a gang"),
        ({"resourceClaims": [{"name": "a", "resourceClaimName": "gpu"}]}, "names the ResourceClaim gpu"),
        ({"resourceClaims": [{"name": "a", "resourceClaimTemplateName": "gpu"}]}, "could not be replaced"),
    ],
)
def test_a_protected_pod_keeps_its_node(world, scheduler, fields, why):
    assert kept(world.deploy("web", ["n2", "n2"], schedulerName=scheduler, **fields)).startswith(why)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"kind": "StatefulSet"},
        {"annotations": {"do-not-evict": "false"}},
        {"marks": {"karpenter.sh/do-not-disrupt": "30m"}},
        {"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]},
        {"volumes": SCRATCH, "marks": {CA + "safe-to-evict": "true"}},
        {"volumes": SCRATCH, "marks": {CA + "safe-to-evict-local-volumes": "other, scratch"}},
        {"volumes": SCRATCH, "annotations": {"safe-to-evict": "true"}},
        {"tolerations": [{"operator": "Exists"}]},
    ],
)
def test_any_other_replica_is_moved(world, fields):
    assert goes(world.deploy("web", ["n2", "n2"], **fields))


def test_a_mark_on_the_owner_counts(world):
    world.deploy("web", ["n2", "n2"])
    world.patch("ReplicaSet", "default/web", {"metadata": {"annotations": {names.DO_NOT_EVICT: "true"}}})
    assert kept(world) == f"is marked {names.DO_NOT_EVICT}"


def test_a_mark_that_comes_during_the_drain_stops_it(world):
    world.deploy("web", ["n2", "n2"]).add(policy()).run_till(lambda: world.evicted)
    [last] = world.pods_on("n2")
    world.patch("Pod", f"default/{last}", {"metadata": {"annotations": {CA + "safe-to-evict": "false"}}})

    assert (world.run(HOUR).pods_on("n2"), world.states()) == ([last], {})


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"annotations": {"do-not-evict": "true"}}, f"is marked {names.DO_NOT_EVICT}"),
        ({"marks": {"karpenter.sh/do-not-disrupt": "true"}}, "is marked karpenter.sh/do-not-disrupt"),
    ],
)
def test_a_daemon_sets_pod_that_is_marked_keeps_its_node(world, fields, why):
    assert kept(world.deploy("storage", ["n2"], "DaemonSet", **fields)) == why


def test_a_daemon_sets_pod_that_is_marked_at_the_last_moment_keeps_its_power(world):
    world.deploy("storage", ["n2"], "DaemonSet").add(policy())
    world.run_till(lambda: world.states() == {"n2": "Draining"})
    [pod] = world.replicas("storage")
    pod["metadata"]["annotations"][names.DO_NOT_EVICT] = "true"

    assert (world.add(pod).run(HOUR).on(), world.states()) == (["n1", "n2"], {})


def test_a_pod_whose_template_names_its_node_stays(world):
    world.deploy("web", ["n2", "n2"], owner_spec={"template": {"spec": {"nodeName": "n2"}}})

    assert kept(world) == "belongs to a ReplicaSet whose template has a nodeName"


def test_a_lone_replica_moves_only_if_it_says_that_it_may(world):
    assert kept(world.deploy("db", ["n2"], marks={CA + "safe-to-evict": "true"})) == (
        "is the only replica of its ReplicaSet"
    )
    world.patch("ReplicaSet", "default/db", {"metadata": {"annotations": {names.SAFE_TO_EVICT: "true"}}})
    assert goes(world)


def test_a_pod_with_no_controller_stays_whatever_it_says(world):
    bare = make.pod("bare", nodeName="n2", annotations={"safe-to-evict": "true"})
    assert kept(world.add(bare)) == "has no controller to replace it"


def test_a_pod_whose_owner_is_gone_stays(world):
    world.deploy("web", ["n2", "n2"]).remove("ReplicaSet", "default/web")
    assert kept(world) == "has no controller to replace it"


def test_a_custom_controllers_pod_stays(world):
    owner = make.workload("StatefulSet", "db", api_version="apps.kruise.io/v1beta1", replicas=2)
    assert kept(world.add(make.pod("db-0", nodeName="n2", owner=owner))).startswith(
        "belongs to a StatefulSet"
    )


def test_another_schedulers_pod_that_tolerates_everything_stays(world):
    world.deploy("web", ["n2", "n2"], tolerations=[{"operator": "Exists"}], **FOREIGN)
    assert kept(world).startswith("tolerates the taint")


def test_our_own_pods_stay(world):
    assert kept(world.add(make.pod("scheduler", namespace=names.NAMESPACE, nodeName="n2"))) == (
        "is part of this scheduler"
    )


def test_a_tenant_that_only_observes_is_left_alone(world):
    world.add(make.policy("mine", "default", mode="Observe")).deploy("web", ["n2", "n2"])
    assert kept(world) == "is under a policy that only observes"


def test_a_volume_on_the_nodes_own_disk_keeps_its_pod_even_without_affinity(world):
    world.add(make.volume("disk", hostPath={"path": "/data"}), make.claim("data", bound_to="disk"))
    world.deploy("web", ["n2", "n2"], volumes=make.mounting("data"), annotations={"safe-to-evict": "true"})
    assert kept(world) == "has local data in the volume disk"


@pytest.mark.parametrize(("mode", "moves"), [("ReadWriteOnce", False), ("ReadWriteMany", True)])
def test_replicas_that_share_a_claim_move_only_if_two_nodes_can_have_it(world, mode, moves):
    world.add(
        make.volume("disk", accessModes=[mode]), make.claim("data", bound_to="disk", accessModes=[mode])
    )
    assert goes(world.deploy("web", ["n2", "n2"], volumes=make.mounting("data"))) == moves


def test_a_budget_that_allows_nothing_keeps_the_node_until_it_allows_something(world):
    world.deploy("web", ["n2", "n2"]).add(budget("strict", "web", 0))
    assert kept(world) == "is under the PodDisruptionBudget strict, which allows no disruption"

    assert world.add(budget("strict", "web", 1)).run(HOUR).on() == ["n1"]


def test_a_budget_with_an_empty_selector_covers_its_namespace(world):
    world.deploy("web", ["n2", "n2"]).add(budget("all", "web", 0) | {"spec": {"selector": {}}})
    assert kept(world).startswith("is under the PodDisruptionBudget all")


def test_two_budgets_keep_the_node(world):
    world.deploy("web", ["n2", "n2"]).add(budget("a", "web", 5), budget("b", "web", 5))
    assert kept(world) == "is selected by the PodDisruptionBudgets a, b, and so cannot be evicted"


def test_a_workload_that_lacks_a_ready_replica_is_left_alone(world):
    world.start_seconds = 10 * HOUR
    world.deploy("web", ["n2", "n1"], owner_spec={"replicas": 3})
    assert kept(world) == "belongs to a ReplicaSet with 2 of 3 replicas Ready"


def test_a_deployment_is_left_alone_during_its_rollout(world):
    deployment = make.workload("Deployment", "web", api_version="apps/v1", replicas=2)
    world.add(deployment | {"status": {"replicas": 3, "updatedReplicas": 1}}).deploy("web", ["n2", "n2"])
    world.patch(
        "ReplicaSet", "default/web", {"metadata": {"ownerReferences": [make.reference_to(deployment)]}}
    )
    assert kept(world) == "belongs to a Deployment that is being updated"


def test_a_stateful_pod_that_would_come_back_updated_stays(world):
    world.deploy("db", ["n2", "n2"], "StatefulSet", labels={"controller-revision-hash": "old"})
    world.patch("StatefulSet", "default/db", {"status": {"updateRevision": "new"}})
    assert kept(world) == "belongs to a StatefulSet that is being updated"


FAIL_ON_ANY_EXIT = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"rules": None}, "whose podFailurePolicy does not ignore a disruption"),
        (
            {"rules": {"rules": [FAIL_ON_ANY_EXIT, *IGNORE_DISRUPTION["rules"]]}},
            "whose podFailurePolicy does not ignore a disruption",
        ),
        ({"checkpoints": False}, "that does not declare checkpoints"),
        ({"spec": {"activeDeadlineSeconds": 86_400}}, "with a deadline, which a restart could miss"),
        ({"annotations": {"runtime": "5m"}}, "that ends too soon to repay a restart"),
    ],
)
def test_a_jobs_pod_that_would_fail_or_lose_work_stays(world, fields, why):
    assert kept(world.job("train", ["n2"], **fields)) == f"belongs to a Job {why}"


def test_a_long_job_with_checkpoints_is_moved(world):
    assert goes(world.job("train", ["n2"], annotations={"runtime": "20h"}))


def test_a_job_that_nears_its_end_while_its_node_waits_is_not_moved(world):
    world.job("train", ["n2"], annotations={"runtime": f"{AFTER + 900}s"})
    assert not goes(world)
