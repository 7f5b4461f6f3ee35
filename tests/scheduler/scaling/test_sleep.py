"""The sleep mode, on the engine, with no grid data. Time starts on Sunday 2030-03-17 at 17:46:40 UTC."""

import copy

import pytest

from green_api import names
from green_api.times import format_time, parse_time
from green_scheduler.core.model import decisions
from tests.scheduler.builders import metadata, policy, reference_to, workload
from tests.scheduler.scaling.stage import (
    HOUR,
    Stage,
    ceiling,
    deployment,
    hpa,
    job,
    marks_on,
    scaled_object,
    size_of,
)

OFFICE = [{"days": ["Mon", "Tue", "Wed", "Thu", "Fri"], "start": "08:00", "end": "19:00"}]
MONDAY, MONDAY_NIGHT = "2030-03-18T08:00:00Z", "2030-03-18T19:00:00Z"
PAUSED_REPLICAS = "autoscaling.keda.sh/paused-replicas"


class Office(Stage):
    def __init__(self, *items, **sleep):
        super().__init__()
        for item in items:
            self.apply(item)
        self.sleep(**sleep)

    def sleep(self, name="scaler", **fields):
        return self.scale(None, name=name, sleep={"awake": OFFICE} | fields)

    def until(self, stamp):
        self.run_until(parse_time(stamp))
        return self

    def morning(self):
        """Skips the night, through which another mode would be reviewed every second."""
        self.jump_to(parse_time(MONDAY))
        return self.run(1)

    def wake(self, stamp):
        self.scalers["scaler"]["metadata"]["annotations"] = {names.WOKEN_UNTIL: stamp} if stamp else {}
        self.show(self.scalers["scaler"], "CarbonAwareScaler")
        return self.run(1)

    def said(self, name="scaler"):
        return self.reviews[f"default/{name}"]

    def skipped(self):
        return {note.workload: note.reason for note in self.said().sleep.skipped}


def stateful_set(name, replicas, **spec):
    item = deployment(name, replicas) | {"kind": "StatefulSet"}
    item["spec"] |= spec
    return item


def cron_job(name, schedule="0 * * * *", **spec):
    template = {"spec": {"template": {"metadata": {"labels": {"app": name}}}}}
    item = workload("CronJob", name, schedule=schedule, jobTemplate=template, **{"suspend": False} | spec)
    item["status"] = {"lastScheduleTime": "2030-03-17T17:00:00Z"}
    return item


def everything():
    keda = scaled_object("queue", 1, 9)
    del keda["spec"]["maxReplicaCount"]
    under_autoscalers = deployment("api", 4), hpa("api", 2, 8), deployment("queue", 5), keda
    return deployment("web", 3), stateful_set("db", 2), cron_job("report"), *under_autoscalers


def is_asleep(items):
    web, db, report, api, autoscaler, queue, keda = items
    return (
        [size_of(each) for each in (web, db, api, queue)] == [0, 0, 0, 0]
        and report["spec"]["suspend"]
        and keda["metadata"]["annotations"].get(PAUSED_REPLICAS) == "0"
        and not marks_on(autoscaler)
    )


def as_written(items):
    parts = ((each["spec"], each["metadata"]["labels"], each["metadata"]["annotations"]) for each in items)
    return copy.deepcopy(list(parts))


def test_a_week_of_nights_and_a_whole_weekend_leave_everything_as_it_was():
    before, office = as_written(items := everything()), Office(*items)
    said = office.said()
    assert (said.is_ready, said.reason, said.replicas) == (True, "Asleep", 0)
    assert (said.sleep.state, said.sleep.workloads, said.sleep.asleep) == ("Asleep", 5, 5)
    assert said.next_change == (parse_time(MONDAY), 14)
    assert said.message == f"Keeping 5 workloads asleep until {MONDAY}."

    for day in range(18, 23):
        office.until(f"2030-03-{day}T07:59:59Z")
        assert is_asleep(items)
        office.run(1)
        assert as_written(items) == before
        office.until(f"2030-03-{day}T18:59:59Z")
        assert as_written(items) == before
        assert (office.said().reason, office.said().next_change) == ("Awake", (office.now + 1, 0))
        office.run(2)
    writes = len(office.all(decisions.Rescale))
    office.until("2030-03-25T07:59:59Z")
    assert is_asleep(items)
    assert len(office.all(decisions.Rescale)) == writes
    office.run(1)
    assert as_written(items) == before


ENDINGS = {
    "morning": Office.morning,
    "pause": Office.pause,
    "observe": lambda office: office.add(policy(mode="Observe")),
    "deleted": Office.unscale,
    "deleted while down": lambda office: office.crash().unscale().restart(),
    "morning while down": lambda office: office.crash().morning().restart(),
    "other hours": lambda office: office.sleep(awake=[{"days": ["Sun"]}]),
    "other selector": lambda office: office.sleep(selector={"matchLabels": {"tier": "test"}}),
    "other mode": lambda office: office.scale(deployment("other", 1), tiers=ceiling(1)),
    "unknown zone": lambda office: office.sleep(awake=[{"timeZone": "Mars/Olympus"}]),
    "wake": lambda office: office.wake("2030-03-17T20:00:00Z"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_end_of_sleep_gives_all_back(ending):
    before, office = as_written(items := everything()), Office(*items)
    assert is_asleep(items)

    ENDINGS[ending](office).run(2)

    assert as_written(items) == before


@pytest.mark.parametrize("writes", range(7))
@pytest.mark.parametrize("is_waking", [False, True])
def test_a_kill_after_any_write_loses_nothing(writes, is_waking):
    before, office = as_written(items := everything()), Office(*items, awake=OFFICE if is_waking else [{}])
    write, made = office.write, []

    def write_until_killed(decision):
        made.extend([decision] * isinstance(decision, decisions.Rescale))
        if len(made) <= writes:
            write(decision)

    office.write = write_until_killed
    office.morning() if is_waking else office.sleep()
    office.write = write
    office.crash().restart()
    assert is_waking or is_asleep(items)

    office.morning()
    assert as_written(items) == before


def test_what_was_stopped_stays_so_and_a_job_is_left_to_finish():
    frozen, pinned = scaled_object("a", 1, 9), scaled_object("b", 1, 9)
    frozen["metadata"]["annotations"] = {"autoscaling.keda.sh/paused": "true"}
    pinned["metadata"]["annotations"] = {PAUSED_REPLICAS: "0"}
    stopped = deployment("off", 0), cron_job("held", suspend=True), deployment("a", 2), deployment("b", 0)
    before, office = as_written(items := (*stopped, frozen, pinned, job("run"))), Office(*items)
    assert list(office.skipped().values()) == ["Stopped"] * 4
    assert not office.said().sleep.warnings()

    office.morning()

    assert as_written(items) == before
    assert not office.all(decisions.Rescale)


def test_keda_is_paused_while_it_has_its_workload_at_zero():
    office = Office(idle := deployment("queue", 0), keda := scaled_object("queue", 0, 9))
    assert keda["metadata"]["annotations"][PAUSED_REPLICAS] == "0"
    assert office.said().sleep.asleep == 1

    office.morning()

    assert (size_of(idle), keda["metadata"]["annotations"]) == (0, {})


def test_keda_is_paused_only_once_the_size_is_recorded():
    office = Office()
    office.withheld.add(decisions.Rescale)

    office.apply(deployment("queue", 5)).apply(scaled_object("queue", 1, 9)).run(3)

    assert {each.target.ref.kind for each in office.all(decisions.Rescale)} == {"Deployment.apps"}


def test_a_pause_that_someone_sets_on_keda_at_night_is_theirs():
    office = Office(deployment("queue", 5), keda := scaled_object("queue", 1, 9))
    keda["metadata"]["annotations"][PAUSED_REPLICAS] = "2"

    office.apply(keda).morning()

    assert keda["metadata"]["annotations"] == {PAUSED_REPLICAS: "2"}
    assert not marks_on(keda)


def test_what_must_not_sleep_is_named_and_the_rest_sleeps():
    doomed = stateful_set("db", 2, persistentVolumeClaimRetentionPolicy={"whenScaled": "Delete"})
    kept = stateful_set("kept", 2, persistentVolumeClaimRetentionPolicy={"whenDeleted": "Delete"})
    owned, queued = deployment("owned", 2), stateful_set("queued", 2)
    owned["metadata"]["ownerReferences"] = [reference_to(workload("Grafana", "main"))]
    queued["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team"}

    office = Office(doomed, kept, owned, queued, keda := scaled_object("owned", 1, 9))

    assert [size_of(each) for each in (doomed, kept, owned, queued)] == [2, 0, 2, 2]
    assert not marks_on(keda)
    assert office.skipped() == {
        "Deployment owned": "OwnedByController",
        "StatefulSet db": "DeletesVolumes",
        "StatefulSet queued": "ManagedByKueue",
    }
    assert office.said().is_ready
    assert office.said().next_change[1] == 8
    assert "it belongs to Grafana main, which sets its size. See status.sleep for 2" in office.said().message


def test_a_stateful_set_that_is_told_to_delete_its_volumes_during_a_review_is_not_scaled():
    office = Office(db := stateful_set("db", 2), awake=[{}])
    office.scalers["scaler"]["spec"]["sleep"]["awake"] = OFFICE
    office.show(office.scalers["scaler"], "CarbonAwareScaler")
    office.jump_to(office.now + 1)
    while not any(isinstance(each, decisions.Reviewed) for each in office.engine.step(office.now, 1)):
        pass

    office.apply(db, persistentVolumeClaimRetentionPolicy={"whenScaled": "Delete"}).run(2)

    assert not office.all(decisions.Rescale)
    assert office.skipped() == {"StatefulSet db": "DeletesVolumes"}


@pytest.mark.parametrize("namespace", ["kube-system", "green-system"])
def test_the_cluster_and_the_scheduler_never_sleep(namespace):
    office, system = Stage(), deployment("system", 2)
    system["metadata"]["namespace"] = namespace
    scaler = {"metadata": metadata("scaler", namespace), "spec": {"sleep": {"awake": OFFICE}}}

    office.apply(system).show(scaler, "CarbonAwareScaler")
    office.run(2)

    assert (size_of(system), office.review.is_ready, office.review.reason) == (2, False, "ProtectedNamespace")


def test_a_new_workload_sleeps_at_once_and_one_that_leaves_the_selector_wakes():
    office = Office(selector={"matchExpressions": [{"key": "always-on", "operator": "DoesNotExist"}]})
    office.run(HOUR).apply(web := deployment("web", 3)).run(1)
    assert size_of(web) == 0

    web["metadata"]["labels"]["always-on"] = ""
    office.apply(web).run(1)

    assert (size_of(web), marks_on(web)) == (3, {})


def test_a_size_set_by_hand_at_night_is_the_size_for_the_morning():
    office = Office(web := deployment("web", 3))

    office.apply(web, replicas=5).run(1)
    assert size_of(web) == 0

    office.morning()
    assert size_of(web) == 5


@pytest.mark.parametrize("kind", ["Deployment", "CronJob", "ScaledObject"])
def test_it_backs_off_from_what_a_sync_keeps_waking_and_the_rest_sleeps_on(kind):
    before, office = as_written(items := everything()), Office(*items)
    web, db, report, *_, queue, keda = items

    def sync():
        if kind == "ScaledObject":
            keda["metadata"]["annotations"].pop(PAUSED_REPLICAS, None)
            return office.apply(keda)
        return office.apply(web, replicas=3) if kind == "Deployment" else office.apply(report, suspend=False)

    for _ in range(3):
        assert is_asleep(items)
        sync().run(2)

    assert (office.said().is_ready, office.said().reason) == (False, "BackingOff")
    assert (office.said().sleep.asleep, size_of(db), size_of(queue)) == (4, 0, 5 * (kind == "ScaledObject"))
    office.morning()
    assert office.said().is_ready
    assert as_written(items) == before


def test_a_refused_waking_is_reported_and_tried_again():
    office = Office(web := deployment("web", 3))
    office.refusal = "denied by a policy"
    office.morning().run(2)
    assert (office.said().reason, office.said().sleep.asleep) == ("Refused", 1)

    office.refusal = None
    office.run(12)

    assert (size_of(web), office.said().reason) == (3, "Awake")


def test_two_sleep_scalers_leave_alone_only_what_both_claim():
    web, db = deployment("web", 3), stateful_set("db", 2)
    web["metadata"]["labels"] = {"tier": "front"}

    office = Office(web, db).sleep("rival", selector={"matchLabels": {"tier": "front"}})

    assert (size_of(web), size_of(db)) == (3, 0)
    for name in ("scaler", "rival"):
        assert (office.said(name).is_ready, office.said(name).reason) == (False, "Conflict")
        assert "rival, scaler" in office.said(name).message


@pytest.mark.parametrize("has_keda", [False, True])
def test_a_ceiling_holds_by_day_and_sleep_by_night(has_keda):
    web, keda = deployment("web", 10), scaled_object("web", 1, 10)
    before, office = as_written([web, keda]), Office(*[keda] * has_keda, awake=[{}]).grid(500)
    capped = keda if has_keda else web
    office.scale(web, name="cap", tiers=ceiling(3))
    assert size_of(capped) == 3

    office.sleep()
    assert size_of(web) == 0
    assert office.said().is_ready
    assert office.said("cap").message == "The scaler scaler keeps Deployment web asleep."

    office.morning()
    assert (size_of(capped), office.said("cap").reason, office.said().sleep.asleep) == (3, "Capped", 0)
    office.grid(100)
    assert as_written([web, keda]) == before


def test_work_with_a_deadline_does_not_sleep():
    office = Office().grid(100)

    office.scale(web := deployment("web", 2), name="due", deadline={"finishBy": MONDAY})

    assert size_of(web) == 2
    assert office.skipped() == {"Deployment web": "HasDeadline"}


def test_observe_says_what_it_would_do():
    office = Office(awake=[{}]).add(policy(mode="Observe"))

    office.apply(deployment("web", 3)).apply(cron_job("report")).sleep()

    said = office.said()
    assert (said.reason, said.sleep.state, said.next_change) == ("Observing", "Awake", None)
    assert said.message.endswith(f"It would keep 2 workloads asleep until {MONDAY}.")
    assert not office.all(decisions.Rescale)


def test_observe_for_some_pods_spares_only_their_workloads():
    office = Office(web := deployment("web", 3), report := cron_job("report"))

    office.add(policy("own", "default", mode="Observe", podSelector={"matchLabels": {"app": "report"}})).run(
        1
    )

    assert (size_of(web), report["spec"]["suspend"]) == (0, False)
    assert office.skipped() == {"CronJob report": "Observed"}


def test_a_wake_outlasts_a_restart_and_the_loss_of_its_annotation_and_then_ends():
    office = Office(web := deployment("web", 3)).wake(end := "2030-03-17T20:00:00Z")
    assert (office.said().reason, office.said().next_change) == ("Woken", (parse_time(end), 0))

    office.wake(None).crash().restart().until("2030-03-17T19:59:59Z")
    assert size_of(web) == 3

    office.run(1)
    assert (size_of(web), office.said().reason) == (0, "Asleep")


@pytest.mark.parametrize(
    ("stamp", "reason", "until"),
    [
        ("2030-03-18T09:00:00Z", "Woken", MONDAY_NIGHT),
        (MONDAY, "Woken", MONDAY_NIGHT),
        ("2030-03-17T17:00:00Z", "Asleep", MONDAY),
        ("tomorrow", "Asleep", MONDAY),
        ("9999-12-31T23:59:59Z", "Asleep", MONDAY),
    ],
)
def test_when_a_wake_ends(stamp, reason, until):
    said = Office(deployment("web", 3)).wake(stamp).said()

    assert (said.reason, format_time(said.next_change[0])) == (reason, until)


@pytest.mark.parametrize(
    ("schedule", "fields", "reason"),
    [
        ("0 2 * * *", {}, "RunsLate"),
        ("0 2 * * *", {"startingDeadlineSeconds": 7 * HOUR}, "RunsLate"),
        ("0 2 * * *", {"startingDeadlineSeconds": 6 * HOUR - 1}, "NeverRuns"),
        ("0 12 * * sat", {"startingDeadlineSeconds": 60}, "NeverRuns"),
        ("0 2 1 * *", {"startingDeadlineSeconds": 60}, "NeverRuns"),
        ("0 12 * * *", {"startingDeadlineSeconds": 60, "timeZone": "Asia/Tokyo"}, "NeverRuns"),
        ("0 12 1 * *", {"startingDeadlineSeconds": 60}, None),
        ("0 2,14 * * *", {"startingDeadlineSeconds": 60}, None),
        ("*/5 * * * *", {}, None),  # It is due at 08:00 anyway.
        ("0 12 * * mon-fri", {}, None),
        ("0 0 31 2 *", {"startingDeadlineSeconds": 60}, None),
        ("@every 999999999h", {"startingDeadlineSeconds": 2**62}, None),
    ],
)
def test_a_cron_job_that_is_due_at_night_is_named_by_night_and_by_day(schedule, fields, reason):
    office = Office(report := cron_job("report", schedule, **fields))

    for said in (office.said(), office.morning().said()):
        assert [note.reason for note in said.sleep.cron_jobs] == [reason] * bool(reason)
        assert ("CronJob report" in said.message) == bool(reason)
    assert not report["spec"]["suspend"]


def test_the_status_stays_small_and_a_quiet_night_costs_a_review_a_minute():
    office, reviews = Office(*(cron_job(f"c{n}", "0 2 * * *") for n in range(50))), []
    assert len(office.said().sleep.cron_jobs) == 20
    assert "49 more" in office.said().message
    office.write = reviews.append

    office.run(600)

    assert len(reviews) == 10
