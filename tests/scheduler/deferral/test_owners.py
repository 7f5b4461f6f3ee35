"""Owners of other projects' kinds. Their fields and owner references are as their controllers write them."""

import json
from pathlib import Path

import pytest
import yaml

from green_api.objects.workload import decode
from green_scheduler.core.model import events
from green_scheduler.core.model.decisions import Defer, FetchOwner
from green_scheduler.core.model.owner import READABLE_GROUPS
from tests.scheduler.builders import pod, policy, reference_to, thing, workload
from tests.scheduler.deferral.day import GATE, Day, at, job, task
from tests.scheduler.deferral.test_windows import FALLING

ARGO, SPARK, TEKTON, RAY = (
    "argoproj.io/v1alpha1",
    "sparkoperator.k8s.io/v1beta2",
    "tekton.dev/v1",
    "ray.io/v1",
)
JOBSET, KEDA = "jobset.x-k8s.io/v1alpha2", "keda.sh/v1alpha1"
FOUR_HOURS = 4 * 3600


class Served(Day):
    """Owners of custom kinds are fetched, as JSON. We lack the right to get any that is not served."""

    def __init__(self, *owners):
        self.served = {}
        super().__init__(FALLING)
        for owner in owners:
            owner["metadata"].setdefault("creationTimestamp", at(0))
            if owner["apiVersion"] == "batch/v1":
                self.add(owner)
            else:
                self.served[owner["metadata"]["uid"]] = owner

    def carry_out(self, decision):
        super().carry_out(decision)
        if isinstance(decision, FetchOwner):
            uid = decision.owner.uid
            if owner := self.served.get(uid):
                self.engine.apply(events.OwnerFetched(uid, decode(json.dumps(owner).encode())))
            else:
                self.engine.apply(events.OwnerFetched(uid, None, forbidden="widgets.example.com"))

    def limit_of(self, item):
        """Submit a pod that must wait. Returns its latest start, in hours, and what sets it."""
        timing = self.add(item).all(Defer, item["metadata"]["name"])[-1].timing
        return self.hour + (timing.latest - self.now) / 3600, str(timing.set_by)


def custom(api_version, kind, owner=None, status=None, age=0, **spec):
    made = workload(kind, kind.lower(), owner=owner, api_version=api_version, **spec)
    made["metadata"]["creationTimestamp"] = at(-age)
    return made | {"status": status or {}}


@pytest.mark.parametrize(
    ("owner", "field"),
    [
        (custom(ARGO, "Workflow", activeDeadlineSeconds=FOUR_HOURS), "activeDeadlineSeconds"),
        (
            custom(
                ARGO,
                "Workflow",
                status={
                    "startedAt": at(0),
                    "storedWorkflowTemplateSpec": {"activeDeadlineSeconds": FOUR_HOURS},
                },
            ),
            "activeDeadlineSeconds",
        ),
        (custom(TEKTON, "TaskRun", timeout="4h0m0s"), "timeout"),
        (custom(TEKTON, "PipelineRun", timeouts={"pipeline": "4h0m0s"}), "timeouts.pipeline"),
        (custom(TEKTON, "PipelineRun", timeouts={"pipeline": "9h", "finally": "5h"}), "timeouts.pipeline"),
        (custom(TEKTON, "PipelineRun", timeouts={"pipeline": "0s", "tasks": "4h"}), "timeouts.tasks"),
        (
            custom("kubeflow.org/v1", "PyTorchJob", runPolicy={"activeDeadlineSeconds": FOUR_HOURS}),
            "activeDeadlineSeconds",
        ),
        (
            custom("trainer.kubeflow.org/v1alpha1", "TrainJob", activeDeadlineSeconds=FOUR_HOURS),
            "activeDeadlineSeconds",
        ),
        (custom(RAY, "RayJob", activeDeadlineSeconds=FOUR_HOURS), "activeDeadlineSeconds"),
        # A field of another form, beside the deadline.
        (
            custom(
                "example.com/v1",
                "Flow",
                activeDeadlineSeconds=FOUR_HOURS,
                template="basic",
                status={"conditions": None},
            ),
            "activeDeadlineSeconds",
        ),
    ],
    ids=lambda each: each["kind"] if isinstance(each, dict) else "",
)
def test_a_run_of_an_hour_ends_before_its_owner_gives_up_after_four(owner, field):
    latest, set_by = Served(owner).limit_of(task("p", "1d", owner=owner))
    assert 2 < latest < 3
    assert set_by == f"its {owner['kind']}'s {field}"


@pytest.mark.parametrize(
    "owner",
    [
        custom(RAY, "RayJob", preRunningDeadlineSeconds=FOUR_HOURS),
        custom(ARGO, "Workflow", templates=[{"name": "a"}, {"name": "b", "pendingTimeout": "4h"}]),
        custom(ARGO, "Workflow", templateDefaults={"pendingTimeout": str(FOUR_HOURS)}),
    ],
)
def test_a_pod_starts_before_its_owner_fails_it_for_being_pending(owner):
    assert 3 < Served(owner).limit_of(task("p", "1d", "10h", owner=owner))[0] < 4


@pytest.mark.parametrize(("spec", "most"), [({}, 1), ({"timeout": "0s"}, 24)])
def test_a_task_run_has_an_hour_unless_it_says_otherwise(spec, most):
    owner = custom(TEKTON, "TaskRun", **spec)
    assert (
        most / 2
        < Served(owner).forecast(FALLING, step=0.25).limit_of(task("p", "1d", "1m", owner=owner))[0]
        <= most
    )


@pytest.mark.parametrize(("is_custom", "earliest", "latest"), [(True, 2, 3), (False, 24, 24)])
def test_a_pods_own_deadline_counts_from_its_creation_only_under_a_custom_owner(is_custom, earliest, latest):
    owner = custom(ARGO, "Workflow", workflowTemplateRef={"name": "t"}) if is_custom else job("j")
    item = task("p", "1d", owner=owner, activeDeadlineSeconds=FOUR_HOURS)
    assert earliest <= Served(owner).limit_of(item)[0] <= latest


def test_a_deadline_that_is_put_on_a_waiting_pod_takes_effect():
    owner = custom(ARGO, "Workflow")
    day, item = Served(owner), task("p", "1d", owner=owner)
    assert day.limit_of(item)[0] == 24
    item["spec"]["activeDeadlineSeconds"] = 600
    assert day.add(item).starts == {"p": 0}


@pytest.mark.parametrize("asked", ["8h", None])
@pytest.mark.parametrize("through_a_job", [False, True])
def test_under_an_owner_that_cannot_be_read_a_pod_starts_at_once_and_names_the_right(asked, through_a_job):
    widget = custom("example.com/v1", "Widget")
    between = [job("j", owner=widget)] if through_a_job else []
    day = Served(*between).add(task("p", asked, owner=[*between, widget][0]))
    assert day.starts == {"p": 0}
    assert (
        "its Widget could not be read: the scheduler lacks the right to get widgets.example.com"
        in day.why_then("p")
    )


def test_the_shipped_role_may_get_every_common_owner():
    manifests = yaml.safe_load_all((Path(__file__).parents[3] / "manifests/rbac.yaml").read_text())
    role = next(
        m for m in manifests if m and (m["kind"], m["metadata"]["name"]) == ("ClusterRole", "green-scheduler")
    )
    rules = [rule for rule in role["rules"] if "get" in rule["verbs"]]
    assert {group for rule in rules for group in rule["apiGroups"]} >= set(READABLE_GROUPS)
    common = (
        "workflows cronworkflows sparkapplications scheduledsparkapplications jobsets scaledjobs taskruns"
    )
    common += " pipelineruns pytorchjobs tfjobs mpijobs trainjobs rayjobs rayclusters raycronjobs"
    assert {name for rule in rules for name in rule["resources"]} >= set(common.split())


def run_under(parent):
    """The kind of run that this recurring owner makes."""
    kinds = {
        "CronWorkflow": "Workflow",
        "ScheduledSparkApplication": "SparkApplication",
        "RayCronJob": "RayJob",
    }
    if parent["kind"] not in kinds:
        return job("run", owner=parent)
    run = custom(parent["apiVersion"], kinds[parent["kind"]], parent)
    if parent["kind"] == "ScheduledSparkApplication":
        del run["metadata"]["ownerReferences"][0]["controller"]
    return run


@pytest.mark.parametrize("operator_is_readable", [True, False])
@pytest.mark.parametrize(
    ("api_version", "kind", "spec"),
    [
        ("batch/v1", "CronJob", {"schedule": "0 0 * * *"}),
        (ARGO, "CronWorkflow", {"schedules": ["0 0 * * *"]}),
        (SPARK, "ScheduledSparkApplication", {"schedule": "@every 24h"}),
        (RAY, "RayCronJob", {"schedule": "0 0 * * *"}),
        (KEDA, "ScaledJob", {}),
        ("example.com/v1", "Nightly", {"schedule": "0 0 * * *"}),
    ],
)
def test_each_run_has_its_own_window_whatever_is_above_its_parent(
    api_version, kind, spec, operator_is_readable
):
    operator = custom("jaegertracing.io/v1", "Jaeger", age=1000, activeDeadlineSeconds=600)
    parent = custom(api_version, kind, operator, age=1000, **spec)
    parent["metadata"]["annotations"]["green-scheduler.io/max-delay"] = "8h"
    first, second = run_under(parent), run_under(parent)
    second["metadata"]["name"] = "second"
    day = Served(parent, first, second, *[operator] * operator_is_readable)

    day.add(task("earlier", "0", owner=first))

    assert day.starts == {"earlier": 0}
    assert day.limit_of(task("p", None, owner=second)) == (8, "its max-delay")


@pytest.mark.parametrize(
    ("api_version", "kind", "spec"),
    [
        (ARGO, "CronWorkflow", {"schedule": "0 13 * * *", "timezone": "Asia/Tokyo"}),
        (ARGO, "CronWorkflow", {"schedules": ["0 20 * * *", "0 4 * * *"]}),
        (SPARK, "ScheduledSparkApplication", {"schedule": "0 13 * * *", "timeZone": "Asia/Tokyo"}),
        (SPARK, "ScheduledSparkApplication", {"schedule": "@every 4h", "timeZone": "Local"}),
    ],
)
def test_a_run_ends_before_its_parents_next_at_four(api_version, kind, spec):
    parent = custom(api_version, kind, age=1000, concurrencyPolicy="Replace", **spec)
    run = run_under(parent)
    latest, set_by = Served(parent, run).limit_of(task("p", "1d", owner=run))
    assert 2 < latest < 3
    assert set_by == f"its {kind}'s next run"


def service(owner=None, **spec):
    made = thing("Service", "peers", "default", spec={"selector": {"app": "train"}, **spec})
    made["metadata"]["ownerReferences"] = [reference_to(owner)] if owner else []
    return made


def test_the_pods_of_a_job_set_wait_behind_its_headless_service():
    job_set = custom(JOBSET, "JobSet")
    workers = job("workers", owner=job_set)
    day = Served(job_set, workers).add(
        policy(deferral={"maxDelay": "8h"}), service(job_set, clusterIP="None")
    )
    assert day.limit_of(task("p", None, owner=workers, labels={"app": "train"}))[0] == 8


def test_a_spark_driver_waits_behind_its_headless_service_and_that_of_its_web_ui():
    application = custom(SPARK, "SparkApplication")
    day = Served(application).add(task("driver", owner=application, labels={"app": "train"}))
    day.add(service(clusterIP="None"))
    day.add(service(application, clusterIP="10.0.0.7"))
    assert not day.starts
    assert day.add(service(clusterIP="10.0.0.7")).starts == {"driver": 0}


def test_the_executors_of_a_running_driver_do_not_wait():
    driver = task("driver", nodeName="n") | {"apiVersion": "v1"}
    day = Served(driver).add(task("executor", None, owner=driver))
    assert day.starts == {"executor": 0}


@pytest.mark.parametrize(("top", "waits"), [("RayJob", True), ("RayService", False)])
def test_a_pod_that_restarts_always_is_a_server_behind_a_headless_service_unless_a_ray_job_ends_it(
    top, waits
):
    owner = custom(RAY, top)
    cluster = custom(RAY, "RayCluster", owner)
    head = pod("head", owner=cluster, labels={"app": "train"}, annotations={"max-delay": "8h"})
    day = Served(owner, cluster).add(service(cluster, clusterIP="None"), head)
    assert bool(day.all(Defer)) == waits


@pytest.mark.parametrize("kind", [{}, {"schedulerName": "default-scheduler", "schedulingGates": GATE}])
def test_a_plan_outlasts_a_restart_after_which_its_owner_is_slow_to_come(kind):
    owner, lost = custom(ARGO, "Workflow"), custom(ARGO, "Workflow")
    day = Day().add(task("p", owner=owner, **kind)).answer(owner).until(1)

    day.restart().add(task("new", owner=lost, **kind)).run(3)
    assert list(day.starts) == ["new"]

    assert day.run(7).answer(owner).until(4).starts["p"] == 3
