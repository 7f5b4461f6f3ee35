"""The one retry helper: what it repeats, when it gives up, and how long it waits."""

import asyncio

import pytest

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.backoff import Backoff, persistently, retry
from green_api.kube.client import ApiError


def failing(*errors):
    """An action that raises these errors in turn and then succeeds, and the list of those still to come."""
    left = list(errors)

    async def action():
        if left:
            raise left.pop(0)
        return "done"

    return action, left


def test_waits_double_up_to_the_longest_and_start_again_after_a_reset():
    backoff = Backoff(first=1, longest=5)
    for least in (1, 2, 4, 5, 5):
        assert least <= backoff.next_delay() <= least * 1.25
    backoff.reset()
    assert backoff.next_delay() <= 1.25


@pytest.mark.parametrize(("asked", "least"), [(7, 7), (3600, 30)])
def test_retry_after_is_obeyed_within_a_bound(asked, least):
    assert least <= Backoff().next_delay(ApiError(429, "slow down", asked)) <= least * 1.25


def test_transient_errors_are_retried_and_reported():
    (action, _), heard = failing(ApiError(503, "a"), ApiError(429, "b")), []
    assert asyncio.run(retry(action, on_failure=heard.append, first=0)) == "done"
    assert [error.status for error in heard] == [503, 429]


@pytest.mark.parametrize("error", [ApiError(403, "forbidden"), KeyError("a defect")])
def test_any_other_error_is_raised_at_once(error):
    with pytest.raises(type(error)):
        asyncio.run(retry(failing(error)[0], first=0))


def test_the_last_attempts_error_is_raised():
    action, left = failing(*(OSError(number) for number in "1234"))
    with pytest.raises(OSError, match="3"):
        asyncio.run(retry(action, on=OSError, attempts=3, first=0))
    assert len(left) == 1


def test_a_lasting_refusal_at_the_start_says_what_to_do():
    with pytest.raises(SetupError, match="kubectl apply -f crds/"):
        asyncio.run(persistently(kinds.GRID_ZONES, failing(ApiError(404, "not found"))[0]))
