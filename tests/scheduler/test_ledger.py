"""The bounds on PodCarbons, and taking them over after a restart."""

from green_scheduler.core.controllers.accounting.ledger import Delete, PodCarbonQueue
from green_scheduler.core.controllers.accounting.receipts import note
from green_scheduler.core.controllers.accounting.stored_receipt import Stored
from green_scheduler.core.model.decisions import FoundEnded

DAY = 86_400
RUNNING = {"phase": "Running", "node": "n", "cpus": "3"}


def follow(ledger):
    """The keys that wait for their turn, as a lane would hold them."""
    waiting = {}
    ledger.follow(lambda key, has_task: waiting.setdefault(key) if has_task else waiting.pop(key, None))
    return waiting


def drain(ledger, now=0):
    waiting = follow(ledger)
    ledger.tidy(now)
    return [ledger.take(key, now) for key in list(waiting)]


def test_changes_before_a_write_become_one_write():
    ledger = PodCarbonQueue()
    ledger.open("ns/p", "u", {"phase": "Pending", "message": "no room"})
    ledger.open("ns/p", "u", RUNNING)
    ledger.finish("ns/p", "u", 0)
    [write] = drain(ledger)
    assert not write.exists
    assert write.status.items() >= {"podUID": "u", "phase": "Finished", "node": "n"}.items()


def test_a_pod_that_is_found_ended_gets_a_record_only_if_it_certainly_has_none():
    ledger = PodCarbonQueue()
    note(ledger, FoundEnded("ns/unknown", "u1", "n"), 0)
    ledger.restore([Stored("ns/kept", "u2", ("Running", "n", None), None)], lambda key, uid: "n", 0)
    note(ledger, FoundEnded("ns/kept", "u2", "n"), 0)
    note(ledger, FoundEnded("ns/lost", "u3", "n"), 0)
    assert [(write.key, write.exists) for write in drain(ledger)] == [("ns/lost", False)]


def test_a_record_outlives_its_pod_by_a_day():
    ledger = PodCarbonQueue()
    ledger.open("ns/p", "u", RUNNING)
    ledger.finish("ns/p", "u", 100)
    drain(ledger)
    assert drain(ledger, 99 + DAY) == []
    assert drain(ledger, 100 + DAY) == [Delete("ns/p")]


def test_at_the_bound_the_oldest_finished_goes_first_and_a_running_one_never():
    ledger = PodCarbonQueue(most=3)
    for name in "abc":
        ledger.open(name, name, RUNNING)
    ledger.finish("c", "c", 1)
    ledger.finish("a", "a", 2)
    drain(ledger)
    assert [ledger.open(name, name, RUNNING) for name in "def"] == [True, True, False]
    assert [(type(task).__name__, task.key) for task in drain(ledger)] == [
        ("Delete", "c"),
        ("Delete", "a"),
        ("Write", "d"),
        ("Write", "e"),
    ]


def test_a_namesake_clears_the_record_and_keeps_it_from_expiring():
    ledger = PodCarbonQueue()
    ledger.open("ns/p", "old", RUNNING)
    ledger.finish("ns/p", "old", 0)
    drain(ledger)
    ledger.open("ns/p", "new", {"phase": "Pending"})
    [write] = drain(ledger, 2 * DAY)
    assert write.exists
    assert write.status.items() >= {"podUID": "new", "node": None, "finishedAt": None}.items()


def test_a_restart_writes_only_what_was_missed():
    ledger = PodCarbonQueue()
    for name in ("unchanged", "unrecorded", "was-pending"):
        ledger.open(name, name, RUNNING | {"message": "found"}, is_guess=True)
    ledger.restore(
        [
            Stored("unchanged", "unchanged", ("Running", "n", "3"), None),
            Stored("was-pending", "was-pending", ("Pending", None, None), None),
            Stored("ended-meanwhile", "u", ("Running", "n", ""), None),
            Stored("not-yet-tried", "w", ("Deferred", None, None), None),
            Stored("bound-by-another", "x", ("Pending", None, None), None),
            Stored("finished", "v", ("Finished", "n", ""), 5.0),
        ],
        node_of=lambda key, uid: {"not-yet-tried": "", "bound-by-another": "n"}.get(key),
        now=10,
    )
    ledger.open("not-yet-tried", "w", {"phase": "Deferred"}, is_guess=True)
    writes = {write.key: (write.exists, write.status["phase"]) for write in drain(ledger, 10)}
    assert writes == {
        "unrecorded": (False, "Running"),
        "was-pending": (True, "Running"),
        "ended-meanwhile": (True, "Finished"),
        "bound-by-another": (True, "Running"),
    }


def test_a_restart_keeps_to_the_bound():
    ledger = PodCarbonQueue(most=2)
    ledger.open("a", "a", RUNNING, is_guess=True)
    ledger.open("b", "b", RUNNING, is_guess=True)
    ledger.restore(
        [Stored("old", "old", (), 1.0), Stored("older", "older", (), 0.0)], lambda *_: None, now=10
    )
    assert drain(ledger, 10)[:2] == [Delete("older"), Delete("old")]


def test_a_running_pods_figures_are_written_every_five_minutes_and_after_all_else():
    ledger = PodCarbonQueue(figures_of=lambda uid: {"energyJoules": 5})
    ledger.open("ns/p", "p", RUNNING)
    drain(ledger)
    assert (ledger.next_wakeup(), drain(ledger, 299)) == (300, [])
    ledger.open("ns/new", "new", RUNNING)
    assert [(write.key, write.status["energyJoules"]) for write in drain(ledger, 300)] == [
        ("ns/new", None),
        ("ns/p", 5),
    ]


def test_final_figures_that_come_before_the_records_are_read_are_not_lost():
    ledger = PodCarbonQueue()
    ledger.finish("ns/p", "p", 5, {"energyJoules": 7})
    ledger.restore([Stored("ns/p", "p", ("Running", "n", ""), None)], lambda *_: None, now=10)
    [write] = drain(ledger, 10)
    assert (write.status["phase"], write.status["energyJoules"]) == ("Finished", 7)


def test_when_pods_end_faster_than_they_are_written_most_records_still_exist():
    ledger, existing = PodCarbonQueue(most=100), set()
    waiting = follow(ledger)
    for number in range(5000):
        ledger.open(str(number), "u", RUNNING)
        ledger.finish(str(number), "u", number)
        if number % 10 == 0:
            del waiting[key := next(iter(waiting))]
            task = ledger.take(key, number)
            (existing.discard if isinstance(task, Delete) else existing.add)(task.key)
    assert 80 <= len(existing) <= 100


def test_a_write_that_failed_is_not_lost_and_later_changes_go_on_top():
    ledger = PodCarbonQueue()
    ledger.open("ns/p", "u", RUNNING)
    [failed] = drain(ledger)
    ledger.finish("ns/p", "u", 5, {"energyJoules": 7})

    ledger.put_back(failed)

    assert [final.key for final in ledger.unwritten_finals()] == ["ns/p"]
    [write] = drain(ledger)
    assert (
        write.status.items() >= {"podUID": "u", "node": "n", "phase": "Finished", "energyJoules": 7}.items()
    )


def test_a_deletion_that_failed_never_hits_a_namesake():
    ledger = PodCarbonQueue()
    ledger.open("ns/p", "old", RUNNING)
    ledger.finish("ns/p", "old", 0)
    drain(ledger)
    [failed] = drain(ledger, DAY)
    ledger.put_back(failed)
    assert drain(ledger, DAY) == [Delete("ns/p")]

    ledger.open("ns/p", "new", RUNNING)
    ledger.put_back(failed)

    assert [task.status["podUID"] for task in drain(ledger, DAY)] == ["new"]
