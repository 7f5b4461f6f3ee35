"""What all sensors share: their interface, their health, and the thread that reads them.

Every sensor is optional. Whatever one raises becomes its health in the reading, and affects no other sensor.
To add one, subclass `Sensor` in a file of this package and list it in `green_agent.hardware.SENSORS`.
"""

import asyncio
import contextlib
import logging
import math
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar, cast

from prometheus_client import Metric

from green_agent.actuators.record import Record
from green_agent.claimed_gpus import ClaimHolders
from green_agent.energy import EpochTracker
from green_agent.files import Roots
from green_agent.pods import NodePods, Pod
from green_agent.wanted import Caps, Lease
from green_api import names
from green_api.power_limits import NodeLimits
from green_api.readings import Health, Reading

log = logging.getLogger(__name__)

T = TypeVar("T")
K = TypeVar("K")
A = TypeVar("A")
S = TypeVar("S", bound="Sensor[Any]")

_HUNG_SECONDS = 5.0
_SMOOTHING_SECONDS = 3.0


class AbsentError(Exception):
    """Raised when this machine has no such sensor."""


class PartialError(Exception):
    """Raised when part of a sensor is broken. `value` is what the working part gave."""

    def __init__(self, value: object, cause: Exception) -> None:
        super().__init__(str(cause))
        self.value = value
        self.cause = cause


class Reader(Generic[T]):
    """Calls a `read` function, and keeps its last value and its health. After an error the value is None."""

    def __init__(self, name: str, read: Callable[[], T]) -> None:
        self.name = name
        self.value: T | None = None
        self.read_at = -math.inf  # when `value` was read, by the monotonic clock
        self.health: Health = "failing"
        self.message: str | None = "it has not answered yet"
        self._read = read
        self._began_at: float | None = None

    def begin_read(self) -> bool:
        """Returns whether to call `update`, which is false while the previous read is still running."""
        began_at, now = self._began_at, time.monotonic()
        if began_at is None:
            self._began_at = now
        elif now - began_at > _HUNG_SECONDS:
            self.value = None
            self._set_health("failing", f"it has not answered for more than {_HUNG_SECONDS:.0f} s")
        return began_at is None

    def update(self) -> None:
        """Reads the sensor, which may block for ever."""
        try:
            self.value, self.read_at = self._read(), time.monotonic()
            self._set_health("ok", None)
        except PartialError as error:
            self.value, self.read_at = error.value, time.monotonic()  # type: ignore[assignment]
            self._set_health(_health(error.cause), str(error))
        except Exception as error:
            self.value = None
            self._set_health(_health(error), str(error) or type(error).__name__)
        self._began_at = None

    def _set_health(self, health: Health, message: str | None) -> None:
        if (health, message) != (self.health, self.message):
            level = logging.INFO if health in ("ok", "absent") else logging.WARNING
            log.log(level, "sensor %s is %s%s", self.name, health, f": {message}" if message else "")
        self.health, self.message = health, message


def _health(error: BaseException) -> Health:
    if isinstance(error, AbsentError):
        return "absent"
    return "denied" if isinstance(error, PermissionError) else "failing"


@dataclass
class Host:
    """What a sensor or an actuator is given. `host[Topology].value` is another sensor's last value."""

    roots: Roots
    pods: NodePods = field(default_factory=NodePods)
    scheduler_name: str = names.SCHEDULER_NAME
    gpu_maintenance: Callable[[], str | None] = lambda: None  # returns why NVML must be closed, if it must
    epochs: EpochTracker = field(default_factory=EpochTracker)
    clock: Callable[[], float] = time.monotonic
    sensors: dict[type, "Sensor[Any]"] = field(default_factory=dict)
    # The CPUs that each pinned pod is on now, by its UID. It is replaced whole, so any thread may read it.
    pinned: Mapping[str, frozenset[int]] = field(default_factory=dict)
    actuators: dict[type, Any] = field(default_factory=dict)
    record: Record | None = None  # None without --state-dir, and then no power limit is set
    lease: Lease = field(default_factory=Lease)
    node_limits: Callable[[], NodeLimits | None] = lambda: None  # returns the node's bounds, if it has any
    caps: Caps = field(default_factory=Caps)  # `set_caps` replaces it whole
    claims: ClaimHolders | None = None
    _limit_listeners: list[Callable[[], object]] = field(default_factory=list)

    def __getitem__(self, kind: type[S]) -> S:
        return cast(S, self.sensors[kind])

    def actuator(self, kind: type[A]) -> A:
        return cast(A, self.actuators[kind])

    def own_pods(self) -> dict[str, Pod]:
        """Returns the live pods of our scheduler, by UID. The annotations of any other pod are ignored."""
        live = self.pods.live()
        return {uid: pod for uid, pod in live.items() if pod.spec.scheduler_name == self.scheduler_name}

    def set_caps(self, caps: Caps) -> None:
        """Replaces the caps, and wakes the actuators that set limits. Any thread may call it."""
        if caps != self.caps:
            self.caps = caps
            self._wake_limit_actuators()

    def renew_lease(self) -> None:
        was_valid = self.lease.is_valid()
        self.lease.renew()
        if not was_valid:
            self._wake_limit_actuators()

    def on_limits_changed(self, event: asyncio.Event) -> None:
        """Sets the event whenever the caps change, or limits may stand again."""
        self._limit_listeners.append(partial(asyncio.get_running_loop().call_soon_threadsafe, event.set))

    def _wake_limit_actuators(self) -> None:
        for wake in self._limit_listeners:
            with contextlib.suppress(RuntimeError):  # The loop has closed meanwhile.
                wake()


class Family(Metric):
    """A Prometheus metric with all its series. It is a counter if its name ends in `_total`, else a gauge.

    `labels` names the labels, separated by spaces. A key of `values` is the one label's value, or a tuple of
    all of them. A value of None gives no series.
    """

    def __init__(self, name: str, meaning: str, labels: str, values: Mapping[Any, float | None]) -> None:
        name, kind = f"green_agent_{name}", "counter" if name.endswith("_total") else "gauge"
        super().__init__(name.removesuffix("_total"), meaning, kind)
        self.labels = labels.split()
        for key, value in values.items():
            if value is not None:
                parts = key if isinstance(key, tuple) else (key,)
                self.add_sample(name, dict(zip(self.labels, parts, strict=True)), value)


class Sensor(Reader[T], ABC):
    """One source of readings. Its constructor must not block, since it runs on the event loop."""

    name: str  # its key in the reading's `sensors`
    changes_rarely = False  # If true, it is read only for every fifth sample.

    def __init__(self, host: Host) -> None:
        super().__init__(self.name, self.read)
        self.host = host

    @abstractmethod
    def read(self) -> T:
        """Measures the value. This runs off the event loop, and may block or raise.

        AbsentError makes the sensor `absent`, PermissionError `denied`, and any other error `failing`.
        """

    def report(self, value: T, reading: Reading) -> None:
        """Copies the value into the reading that the scheduler fetches. It is not called for None."""

    def metrics(self) -> Iterable[Family]:
        """Returns the sensor's own metrics. `self.value` may be None, which should give empty ones."""
        return ()


class Worker:
    """Runs calls that may block for ever, in order, on a daemon thread.

    Python joins an executor's threads at exit, so one read of a hung device would keep the agent from ever
    stopping. This thread is not joined.
    """

    def __init__(self, name: str) -> None:
        self._calls = queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def call(self, function: Callable[[], T]) -> asyncio.Future[T]:
        future = asyncio.get_running_loop().create_future()
        self._calls.put((function, future))
        return future

    def stop(self) -> None:
        """Lets the thread end once the calls that it already has have returned."""
        self._calls.put(None)

    def _serve(self) -> None:
        for function, future in iter(self._calls.get, None):
            try:
                settle = partial(future.set_result, function())
            except Exception as error:
                settle = partial(future.set_exception, error)
            with contextlib.suppress(RuntimeError):  # The loop has closed meanwhile.
                future.get_loop().call_soon_threadsafe(_unless_cancelled, future, settle)


def _unless_cancelled(future: asyncio.Future[Any], settle: Callable[[], None]) -> None:
    if not future.cancelled():
        settle()


class SensorThread:
    """Reads the sensors in turn on one thread, because waking a thread costs as much as reading a sensor."""

    def __init__(self) -> None:
        self._worker = Worker("sensors")

    async def refresh(self, readers: Iterable[Reader[Any]], timeout: float) -> None:
        """Reads each sensor once, without letting a slow one hold up the rest.

        A sensor that is still being read after `timeout` seconds keeps the thread, and its late value serves
        the next sample. The remaining sensors move to a new thread.
        """
        waiting = deque(reader for reader in readers if reader.begin_read())
        while waiting:
            try:
                async with asyncio.timeout(timeout):
                    await self._worker.call(partial(_update_all, waiting))
            except TimeoutError:
                self._worker.stop()
                self._worker = Worker("sensors")


def _update_all(waiting: deque[Reader[Any]]) -> None:
    with contextlib.suppress(IndexError):  # Another thread may take the last one.
        while True:
            waiting.popleft().update()


class Smoother(Generic[K]):
    """Exponential moving averages, by key. The weights depend on elapsed time, so any interval suits."""

    def __init__(self) -> None:
        self.values: dict[K, float] = {}
        self._time = -math.inf

    def add(self, samples: Mapping[K, float], now: float) -> dict[K, float]:
        """Returns the new averages. A new key starts at its sample, and a key without one is dropped."""
        kept = math.exp((self._time - now) / _SMOOTHING_SECONDS)
        old = self.values
        self.values = {key: new + kept * (old.get(key, new) - new) for key, new in samples.items()}
        self._time = now
        return self.values
