"""The queue orders, on a virtual clock. A pod's run time is enforced, unless a test says otherwise."""

from random import Random

import pytest

from green_api.stored.learned import Run
from green_scheduler.core.model import events
from green_scheduler.core.model.decisions import Bind, Hold
from tests.scheduler.builders import container, node, pod, policy, profile, repelled
from tests.scheduler.deferral.day import HOUR, Day

ORDERS = ("FCFS", "Backfill", "SJF", "LJF", "MinMin", "DRF")
GANG, GANG_SIZE = "kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/pod-group-total-count"


def cluster(order, *nodes, **queue):
    return Day(None, *(nodes or [node("n", cpu="4")]), policy(queue={"order": order, **queue}))


def submit(day, name, cpus, hours=1, is_enforced=True, **fields):
    day.lasts[name] = hours
    limit = {"activeDeadlineSeconds": hours * HOUR} if is_enforced else {}
    return day.add(pod(name, str(cpus), restartPolicy="Never", **limit, **fields)).run(1)


def submit_gang(day, name, pods, cpus, hours):
    for index in range(pods):
        member = pod(f"{name}.{index}", str(cpus), restartPolicy="Never", activeDeadlineSeconds=hours * HOUR)
        member["metadata"]["labels"][GANG] = name
        member["metadata"]["annotations"][GANG_SIZE] = str(pods)
        day.lasts[f"{name}.{index}"] = hours
        day.show(member)
    return day.run(1)


def hours(day):
    return {name: round(start, 1) for name, start in day.starts.items()}


@pytest.mark.parametrize(
    ("order", "expected"),
    [("Arrival", "bac"), ("FCFS", "bac"), ("SJF", "abc"), ("LJF", "cba"), ("MinMin", "cab")],
)
def test_who_goes_first(order, expected):
    day = submit(cluster(order, node("n", cpu="5")), "blocker", 5)
    for name, cpus, length in (("b", 4, 6), ("a", 3, 5), ("c", 5, 2)):
        submit(day, name, cpus, length)
    assert "".join(day.until(30).starts).removeprefix("blocker") == expected


@pytest.mark.parametrize("order", ORDERS)
def test_priority_ranks_first(order):
    day = submit(cluster(order), "blocker", 4, priority=9)
    submit(day, "small", 2), submit(day, "large", 4), submit(day, "urgent", 3, priority=5)
    assert list(day.until(9).starts)[1] == "urgent"


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("Arrival", {"head": 4, "brief": 0, "long": 0}),
        ("FCFS", {"head": 3, "brief": 4, "long": 4}),
        ("Backfill", {"head": 3, "brief": 0, "long": 4}),
    ],
)
def test_who_passes_a_blocked_head(order, expected):
    day = submit(submit(cluster(order), "running", 2, 3), "head", 4)
    submit(day, "brief", 1, 2), submit(day, "long", 1, 4)
    assert hours(day.until(20)) == {"running": 0, **expected}


def test_a_pod_that_only_lacks_its_turn_makes_no_autoscaler_buy_a_node():
    day = submit(submit(submit(cluster("FCFS"), "running", 2), "head", 4), "behind", 1)
    assert [(hold.pod.name, hold.reason) for hold in day.all(Hold)] == [
        ("head", "Unschedulable"),
        ("behind", "Queued"),
    ]
    assert "behind" in day.delete("head").run(1).starts


def test_backfill_believes_earlier_runs_but_no_annotation():
    day = submit(submit(cluster("Backfill"), "running", 2, 3), "head", 4)
    day.engine.apply(events.RunsRestored({"default/Pod/known": (Run(1, 600),)}))
    submit(day, "liar", 1, is_enforced=False, annotations={"runtime": "1s"})
    assert submit(day, "known", 1, is_enforced=False).starts.keys() == {"running", "known"}


@pytest.mark.parametrize("head", [{"cpu": "5"}, {"nodeSelector": {"no": "such"}}])
def test_a_head_that_could_never_fit_blocks_nothing(head):
    assert cluster("FCFS").add(pod("head", **head)).run(1).place(pod("behind")) == "n"


@pytest.mark.parametrize(
    "head",
    [{"cpu": "4"}, {"affinity": repelled({"topologyKey": "kubernetes.io/hostname", "labelSelector": {}})}],
)
def test_a_head_that_a_service_keeps_out_blocks_for_two_minutes_once(head):
    day = cluster("FCFS").add(pod("service")).add(pod("head", **head)).run(1).add(pod("behind"))
    assert day.run(110).node_of("behind") is None
    assert day.run(15).node_of("behind") == "n"
    assert day.delete("behind").run(5).place(pod("later")) == "n"
    assert day.engine.next_wakeup() is None


def test_behind_a_pod_that_hangs_the_line_still_opens():
    day = cluster("FCFS", agingTime="1h").add(pod("hung", restartPolicy="Never"))
    submit(submit(day, "head", 4), "first", 1).until(2.5)
    assert hours(submit(day, "second", 1).until(9)) == {"hung": 0, "first": 1, "second": 4}


def test_a_head_holds_only_the_nodes_that_it_may_use():
    day = cluster("FCFS", node("gpu", cpu="4", labels={"pool": "gpu"}), node("other", cpu="1"))
    for name, cpus in (("running", 2), ("head", 4)):
        submit(day, name, cpus, nodeSelector={"pool": "gpu"})
    submit(day, "free", 1, 9), submit(day, "held", 1)
    assert (day.node_of("free"), day.node_of("held")) == ("other", None)


def test_a_change_of_order_takes_effect_on_what_waits():
    day = submit(submit(submit(cluster("FCFS"), "running", 2), "head", 4), "behind", 1)
    assert "behind" in day.add(policy()).run(1).starts
    assert "late" not in submit(day.add(policy(queue={"order": "FCFS"})).run(1), "late", 1).starts


def test_only_the_clusters_policy_sets_the_order():
    day = Day(None, node("n", cpu="4"), policy(namespace="default", queue={"order": "FCFS"}))
    assert "behind" in submit(submit(submit(day, "running", 2), "head", 4), "behind", 1).starts


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("victims", "streams"), [(4, 1), (1, 4)])
def test_a_stream_of_others_starves_nobody(order, victims, streams):
    day = cluster(order)
    for number in range(60):
        submit(day.until(number / 2), f"s{number}", streams, 0.6 if streams == 4 else 1.7)
        if number == 2:
            submit(day, "victim", victims, 9)
    assert day.starts["victim"] < 9


def test_the_example_of_the_drf_paper():
    day = cluster("DRF", node("n", cpu="9", memory="18G", unschedulable=True))
    for namespace, cpu, memory in (("a", "1", "4G"), ("b", "3", "1G")):
        day.add(*(pod(f"{namespace}{number}", cpu, memory, namespace) for number in range(9)))
    day.add(node("n", cpu="9", memory="18G")).run(5)
    assert sorted(name[0] for name in day.starts) == list("aaabb")


def test_drf_serves_a_newcomer_before_an_old_backlog():
    day = cluster("DRF")
    for number in range(60):
        submit(day, f"a{number}", 1, namespace="a")
    assert submit(day.until(9.5), "b", 1, namespace="b").until(20).starts["b"] == pytest.approx(10, abs=0.01)


def test_minmin_takes_the_fastest_node_and_first_fit_the_first():
    nodes = node("a", labels={"make": "slow"}), node("b", labels={"make": "fast"})
    makes = profile("slow", 10, 20), profile("fast", 100, 900, performance={"cpu": 2})
    day = Day(None, *nodes, *makes, policy(queue={"order": "MinMin"}))
    assert [day.place(pod(name, "5")) for name in "pq"] == ["b", "a"]
    day = Day(None, *reversed(nodes), policy(placement={"strategy": "FirstFit"}))
    assert [day.place(pod(name, "4")) for name in "pqr"] == ["a", "a", "b"]
    assert "the first of 2 nodes" in day.why_placed("p")


@pytest.mark.parametrize("seed", range(25))
def test_no_job_that_jumps_the_queue_delays_the_head(seed):
    """Each job is judged from when it became the oldest, by the jobs that then ran."""
    dice, jobs = Random(seed), {}
    day = cluster("Backfill", *(node(f"n{number}", cpu="4") for number in range(3)))
    for number in range(30):
        day.until(day.hour + dice.choice((0.01, 0.26, 0.52)))
        cpus, length = dice.choice((1, 1, 2, 4)), dice.choice((0.25, 0.5, 1, 3))
        jobs[f"j{number}"] = day.hour, (pods := dice.choice((1, 1, 2, 3))), cpus, length
        submit_gang(day, f"j{number}", pods, cpus, length)
    day.until(200)
    starts = {name: day.starts[f"{name}.0"] for name in jobs}
    runs = [(*(name := b.pod.name.split(".")[0], starts[name]), b.node) for b in day.all(Bind)]
    names, jumps = list(jobs), 0
    for position, (name, (submitted, pods, cpus, _)) in enumerate(jobs.items()):
        leads = max([submitted, *(starts[each] for each in names[:position])])
        ran = [
            (start + jobs[each][3], jobs[each][2], on)
            for each, start, on in runs
            if each != name and (start < leads or each in names[:position])
        ]

        def seats(hour, ran=ran, cpus=cpus):
            used = (sum(size for end, size, on in ran if on == f"n{n}" and end > hour) for n in range(3))
            return sum((4 - each) // cpus for each in used)

        reserved = min(
            hour for hour in (leads, *(end for end, *_ in ran)) if hour >= leads and seats(hour) >= pods
        )
        assert starts[name] <= reserved + 2 / HOUR, name
        jumps += starts[name] < leads - 0.01
    assert jumps


def test_a_head_that_waits_for_a_gpu_holds_no_node_without_one():
    day = cluster("FCFS", node("gpu", cpu="4", extra={"nvidia.com/gpu": "1"}), node("plain", cpu="4"))
    for name in ("running", "head"):
        submit(day, name, 1, containers=[container("1", extra={"nvidia.com/gpu": "1"})])

    assert submit(day, "free", 1).node_of("free") == "plain"


@pytest.mark.parametrize("order", ["SJF", "LJF", "MinMin", "DRF"])
def test_an_aged_head_keeps_only_the_nodes_that_will_give_it_room(order):
    day = cluster(order, *(node(name, cpu="4", labels={"name": name}) for name in "ab"))
    for name, length in (("a", 100), ("b", 150)):
        submit(day, f"on-{name}", 1, length, nodeSelector={"name": name})
    submit(day, "head", 4).until(5)

    assert [day.place(pod(name, "2")) for name in ("service", "another")] == ["b", None]
    assert hours(day.until(101))["head"] == 100


def test_a_gang_that_spans_two_pools_of_nodes_keeps_its_turn():
    day = cluster(
        "FCFS", node("a", cpu="1", labels={"pool": "launch"}), node("b", cpu="4", labels={"pool": "work"})
    )
    submit(day, "running", 2, nodeSelector={"pool": "work"})
    for name, cpus in (("launch", "1"), ("work", "4")):
        member = pod(name, cpus, labels={GANG: "mpi"}, nodeSelector={"pool": name})
        member["metadata"]["annotations"][GANG_SIZE] = "2"
        day.show(member)
    submit(day.run(1), "behind", 2, 9, nodeSelector={"pool": "work"})

    assert hours(day.until(2)) == {"running": 0, "launch": 1, "work": 1}


def test_a_pod_that_is_counted_again_keeps_its_end():
    """As after a change of its labels, or a trial of preemption."""
    day = submit(submit(cluster("Backfill"), "running", 2), "head", 4).until(0.9)
    day.pods["running"]["metadata"]["labels"] = {"new": "label"}
    submit(day.add(day.pods["running"]), "behind", 1, 0.5)

    assert hours(day.until(3))["head"] == 1
