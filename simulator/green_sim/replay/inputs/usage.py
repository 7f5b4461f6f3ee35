"""Reads what services request and use over time: our own CSV, and the public traces of VMs.

Each reader gives a service's *changes*: an array with a row for each moment at which something changes. A row
has the time and then the fields of `Samples`, and holds until the next. The last row ends the service.
"""

import math
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from green_api.errors import SetupError
from green_scheduler.core.model.node import Floats
from green_scheduler.core.model.series import DAY
from green_scheduler.grid.cells import NO_VALUE, Numbers, Times
from green_scheduler.grid.tables import Header, Table, TableError, lines, possible_headers, read_cell
from green_sim.replay.inputs.job_format import Amounts
from green_sim.replay.inputs.workloads import SINCE_THE_START, TOTALS, open_text
from green_sim.replay.services.results import MAX_SERVICES
from green_sim.replay.services.trace import STEP_SECONDS, Samples, Trace

MAX_ROWS = 5_000_000
MAX_DAYS = 400
MAX_SERVICE_DAYS = 50_000  # The samples of so many take 550 MiB.

OURS = "green-scheduler usage CSV"
_COLUMNS = ("time", "service", "cpu_request", "cpu_used")
_OPTIONAL = ("memory_request", "memory_used", "replicas", "namespace", "movable")
_YES, _NO = ("yes", "true", "1", "y"), ("no", "false", "0", "n")

_BITBRAINS = "Bitbrains trace"
_BITBRAINS_VM = (
    "Timestamp [ms]",
    "CPU cores",
    "CPU usage [%]",
    "Memory capacity provisioned [KB]",
    "Memory usage [KB]",
)
_BITBRAINS_USE = ("vm", "end_unix", "seconds", "cpus", "cpu_usage_mhz")
_BITBRAINS_SIZES = ("vm", "cpus", "cpu_capacity_mhz", "mem_capacity")
_USUAL_MHZ = 2600.0  # that of most cores in the trace

# These traces give only percentages.
# PlanetLab's VMs get Beloglazov and Buyya's four sizes, at 1,000 MIPS a CPU.
_PLANETLAB_CPUS = (2.5, 2.0, 1.0, 0.5)
_GOOGLE_CPUS, _GOOGLE_GIB = 4, 16
_DAY_OF_A_JOB = re.compile(r"_[0-9]{1,2}$")
_MAX_PERCENT = 1000
# A whole cluster's load is replayed as one service, which an HPA holds at this share of its request.
_PEAK_REPLICAS, _REPLICA_CPUS, _HPA_TARGET = 200, 4, 0.7

_REPLICAS, _CPU_USED, _MEMORY_USED = (
    1 + Samples._fields.index(name) for name in ("replicas", "cpu_used", "memory_used")
)


class Usage(NamedTuple):
    trace: Trace
    format: str
    is_dated: bool  # if not, its times count from a midnight
    skipped: dict[str, int]  # how many rows were left out, by reason
    notes: list[str]  # what was assumed


class _Size(NamedTuple):
    cpus: float
    mhz: float  # of all its cores
    memory: float


@dataclass
class _Reading:
    """What the files have given so far."""

    changes: dict[str, list[Floats]] = field(default_factory=lambda: defaultdict(list))  # one for each file
    unmovable: set[str] = field(default_factory=set)
    formats: dict[tuple[str, bool], Path] = field(default_factory=dict)  # each with whether it is dated
    skipped: Counter[str] = field(default_factory=Counter)
    notes: dict[str, None] = field(default_factory=dict)
    path: Path = Path()  # the file that is being read
    zero: float = 0.0  # where it begins, if it has no dates
    end: float = 0.0
    # OpenDC's copy of Bitbrains has use in one file and sizes in another, which may come in either order.
    megahertz: list[tuple[str, Floats]] = field(default_factory=list)
    sizes: dict[str, _Size] = field(default_factory=dict)

    def is_in(self, name: str, *, is_dated: bool = False, note: str = "") -> None:
        self.formats.setdefault((name, is_dated), self.path)
        if len(self.formats) > 1:
            first = next(iter(self.formats.values()))
            raise TableError(f"its format, or its kind of times, is not that of {first}")
        if note:
            self.notes[note] = None

    def add(self, name: str, times: Floats, end: float, fields: Sequence[Floats | float]) -> None:
        """`fields` are those of `Samples`, each with a value for every time, or one for all."""
        rows = np.column_stack(np.broadcast_arrays(times, *fields))
        self.changes[name].append(np.vstack((rows, (end, 0, 0, 0, 0, math.nan))))
        self.end = max(self.end, end)
        if len(self.changes) > MAX_SERVICES:
            raise TableError(f"more than the limit of {MAX_SERVICES:,} services")

    def add_steps(self, name: str, steps: int, fields: Sequence[Floats | float]) -> None:
        times = self.zero + STEP_SECONDS * np.arange(steps, dtype=float)
        self.add(name, times, self.zero + STEP_SECONDS * steps, fields)


def read_usage(paths: Sequence[Path]) -> Usage:
    """A path is a file, or a folder of files for one period. Paths with no dates follow one another."""
    reading = _Reading()
    for path in paths:
        reading.zero = reading.end
        for reading.path in _files_in(path):
            with open_text(reading.path, MAX_ROWS) as file:
                _read_file(file.text, reading)
    try:
        _add_megahertz(reading)
        trace = _trace_of(reading)
    except TableError as error:
        raise SetupError(f"{', '.join(map(str, paths))}: {error}") from None
    name, is_dated = next(iter(reading.formats))
    return Usage(trace, name, is_dated, dict(reading.skipped), list(reading.notes))


def _files_in(path: Path) -> list[Path]:
    try:
        if not path.is_dir():
            return [path]
        files = sorted(each for each in path.iterdir() if each.is_file() and not each.name.startswith("."))
    except OSError as error:
        raise SetupError(f"{path}: cannot be read: {error.strerror}") from None
    if not files:
        raise SetupError(f"{path}: this folder has no file; name the one that holds them")
    return files


def _read_file(text: str, reading: _Reading) -> None:
    near_miss = ""
    for header in possible_headers(text):
        for columns, read in _TABLES:
            if not header.lacks(columns):
                reading.skipped.update(read(text, header, reading).skipped.values())
                return
        if len(lacking := header.lacks(_COLUMNS)) <= 2 and not near_miss:
            near_miss = f"line {header.line}: the header has no column {' or '.join(lacking)}"
    if near_miss or not re.match(r"\s*[0-9.]+([ \t]+[0-9.]+)?[ \t]*[\r\n]", text):
        raise TableError(
            near_miss
            or f"found no header row with the columns {', '.join(_COLUMNS)}, and this is not a Bitbrains, "
            "PlanetLab, Google or Azure trace"
        )
    _read_one_vm(text, reading)


def _numbers(table: Table, first: int = 0, last: int | None = None) -> Callable[[str], float]:
    """Returns a reader of the table's numbers, which are in that range of its wanted columns."""
    cells = (cell for _, row in table for cell in row[first:last])
    return lru_cache(maxsize=2**16)(Numbers(cells, table.header.delimiter).read)


def _between(number: Callable[[str], float], most: float, text: str) -> float:
    if not 0 <= (value := number(text)) <= most:
        raise ValueError(f"is not between 0 and {most:,.0f}")
    return value


def _as_array(table: Table, columns: Sequence[str], first: int = 0) -> Floats:
    """Reads the table's wanted columns from `first` on, none of which may be negative or blank."""
    read, values = partial(_between, _numbers(table, first), 1e15), array("d")
    for line, cells in table:
        values.extend(read_cell(read, cells[at], columns[at], line) for at in range(first, len(columns)))
    if not values:
        raise TableError("there is no row under the header")
    return np.array(values).reshape(-1, len(columns) - first)


# Our own format.


def _memory_request(amounts: Amounts, text: str) -> float:
    """No container runs in under a mebibyte, so such a number has lost its unit."""
    if 0 < (size := amounts.memory(text)) < 2**20:
        raise ValueError("is in bytes, and too few; give it a unit, as in 4Gi or 512Mi")
    return size


def _read_ours(text: str, header: Header, reading: _Reading) -> Table:
    table = Table(text, _COLUMNS, _OPTIONAL, has_names=True)
    amounts = Amounts(_numbers(table, 2, 7), unit_seconds=1)
    if (first := next((cells[0] for _, cells in table), None)) is None:
        raise TableError("there is no row under the header")
    is_dated = not SINCE_THE_START.fullmatch(first)
    reading.is_in(OURS, is_dated=is_dated)
    read_time = lru_cache(maxsize=2**17)(
        Times(cells[0] for _, cells in table).read
        if is_dated
        else lambda cell: reading.zero + amounts.seconds(cell)
    )
    # In the order of `Samples`: each field's place in a row, its name and its reader.
    readers: list[Callable[[str], float]] = [amounts.count, amounts.cpus, amounts.cpus]
    readers += [partial(_memory_request, amounts), amounts.memory]
    fields = [
        ((*_COLUMNS, *_OPTIONAL).index(name), name, read)
        for name, read in zip(Samples._fields, readers, strict=True)
    ]
    services = defaultdict[str, "array[float]"](lambda: array("d"))
    for line, cells in table:
        if cells[0].lower() in TOTALS:
            reading.skipped["a row of totals"] += 1
            continue
        if not cells[1]:
            raise TableError(f"line {line}: the service has no name")
        values = services[name := _full_name(cells[-2], cells[1])]
        values.extend((line, read_cell(read_time, cells[0], "time", line)))
        values.extend(
            [
                math.nan if cells[at].lower() in NO_VALUE else read_cell(read, cells[at], column, line)
                for at, column, read in fields
            ]
        )
        if cells[-1] and not read_cell(_yes_or_no, cells[-1], "movable", line):
            reading.unmovable.add(name)
    _add_ours(
        {name: _filled(name, np.array(each).reshape(-1, 7)) for name, each in services.items()}, reading
    )
    if table.unread_columns:
        reading.notes[f"these columns are not read: {', '.join(map(repr, table.unread_columns))[:200]}"] = (
            None
        )
    return table


@lru_cache(maxsize=2 * MAX_SERVICES)
def _full_name(namespace: str, service: str) -> str:
    """Kubernetes' names are in lower case. A row for `Web` must not add a second service beside `web`."""
    return unicodedata.normalize("NFKC", f"{namespace}/{service}" if namespace else service).lower()


def _yes_or_no(text: str) -> bool:
    if text.lower() not in (*_YES, *_NO):
        raise ValueError("is not yes or no")
    return text.lower() in _YES


def _filled(name: str, rows: Floats) -> Floats:
    """Sorts a service's rows, which begin with their line, and fills each blank from the row before."""
    rows = rows[rows[:, 1].argsort(kind="stable")]
    numbers, rows = rows[:, 0].astype(int), rows[:, 1:]
    is_repeated = np.append(False, np.diff(rows[:, 0]) == 0)
    differs = ~np.isclose(rows, np.roll(rows, 1, axis=0), rtol=0, equal_nan=True).all(axis=1)
    if (clashes := (is_repeated & differs).nonzero()[0]).size:
        raise TableError(
            f"line {numbers[clashes[0]]}: line {numbers[clashes[0] - 1]} has other values for {name[:60]!r} "
            "at the same time; give one row for a service, with its number of replicas"
        )
    for column, usual in enumerate((1, math.nan, math.nan, 0, math.nan), start=1):
        if math.isnan(rows[0, column]):
            rows[0, column] = usual
    for needed in ("cpu_request", "cpu_used"):
        if math.isnan(rows[0, 1 + Samples._fields.index(needed)]):
            raise TableError(f"line {numbers[0]}: the first row of {name[:60]!r} has no {needed}")
    last_known = np.maximum.accumulate(np.where(np.isnan(rows), 0, np.arange(len(rows))[:, None]))
    filled: Floats = np.take_along_axis(rows, last_known, axis=0)[~is_repeated]
    return filled


def _add_ours(services: dict[str, Floats], reading: _Reading) -> None:
    """Every service runs to the end of the file, which is one usual step after its last row."""
    if all(len(rows) == 1 for rows in services.values()):
        raise TableError("no service has two rows, so the file covers no time; add a later row")
    gaps = np.concatenate([np.diff(rows[:, 0]) for rows in services.values()])
    step, last = float(np.median(gaps)), max(rows[-1, 0] for rows in services.values())
    for name, rows in services.items():
        reading.add(name, rows[:, 0], last + step, list(rows.T[1:]))
    silent = [
        name
        for name, rows in services.items()
        if rows[-1, _REPLICAS] and (len(rows) == 1 or rows[-1, 0] < last - 3 * step)
    ]
    if silent:
        reading.notes[
            f"the rows of {len(silent):,} of the services, such as {silent[0][:60]!r}, stop early, "
            "and their last row holds to the end. To end a service, give it a row with 0 replicas"
        ] = None


# Bitbrains (Shen, van Beek and Iosup). A sample's time ends its five minutes.


def _read_bitbrains_vm(text: str, header: Header, reading: _Reading) -> Table:
    """One VM, as the Grid Workloads Archive has it. Despite their heading the times are in seconds."""
    reading.is_in(_BITBRAINS)
    table = Table(text, _BITBRAINS_VM)
    rows = _as_array(table, _BITBRAINS_VM)
    ends, cores, busy, memory, memory_used = rows[np.unique(rows[:, 0], return_index=True)[1]].T
    fields = (cores > 0, cores, cores * busy / 100, memory * 1024, memory_used * 1024)
    reading.add(reading.path.name, ends - STEP_SECONDS, ends[-1], fields)
    return table


def _read_bitbrains_use(text: str, header: Header, reading: _Reading) -> Table:
    reading.is_in(_BITBRAINS, note="the trace has no use of memory, so only CPU is right-sized")
    table = Table(text, _BITBRAINS_USE, has_names=True)
    rows = _as_array(table, _BITBRAINS_USE, first=1)
    positions = defaultdict[str, list[int]](list)
    for position, (_, cells) in enumerate(table):
        positions[cells[0]].append(position)
    reading.megahertz += [(name, rows[own]) for name, own in positions.items()]
    return table


def _read_bitbrains_sizes(text: str, header: Header, reading: _Reading) -> Table:
    reading.is_in(_BITBRAINS)
    table = Table(text, _BITBRAINS_SIZES, has_names=True)
    rows = _as_array(table, _BITBRAINS_SIZES, first=1).tolist()
    for (line, cells), (cpus, mhz, kilobytes) in zip(table, rows, strict=True):
        if not (cpus and mhz):
            raise TableError(f"line {line}: the VM has no CPU")
        reading.sizes[cells[0]] = _Size(cpus, mhz, kilobytes * 1024)
    return table


def _add_megahertz(reading: _Reading) -> None:
    """A VM requests its whole size throughout, also while the trace shows it with no cores."""
    if reading.sizes and not reading.megahertz:
        raise TableError("these are only the VMs' sizes; add the file of their use with another --usage")
    for name, rows in reading.megahertz:
        ends, seconds, cores, mhz = rows[(rows[:, 0] - rows[:, 1]).argsort(kind="stable")].T
        if reading.sizes and name not in reading.sizes:
            raise TableError(f"the file of the VMs' sizes has no row for {name[:60]!r}")
        most = max(cores.max(), 1)
        size = reading.sizes.get(name) or _Size(most, most * _USUAL_MHZ, 0)
        fields = (1, size.cpus, mhz / size.mhz * size.cpus, size.memory, math.nan)
        reading.add(name, ends - seconds, ends.max(), fields)
    if reading.megahertz and not reading.sizes:
        reading.notes[
            f"a core is taken to have {_USUAL_MHZ:,.0f} MHz, and no VM requests memory. For their real "
            "sizes, add the file of the VMs with another --usage"
        ] = None


# PlanetLab (Beloglazov and Buyya) and Google's 2011 jobs: percentages of a size that is not given.


def _read_one_vm(text: str, reading: _Reading) -> None:
    """A VM's own file, with a line for each step: the CPU for PlanetLab, and also the memory for Google."""
    read, rows = partial(_between, Numbers((), " ").read, _MAX_PERCENT), list[list[float]]()
    for line, cells in enumerate(map(str.split, lines(text)), start=1):
        if cells and rows and len(cells) != len(rows[0]):
            raise TableError(f"line {line}: {len(cells)} numbers, where the first line has {len(rows[0])}")
        if cells:
            rows.append([read_cell(read, cell, "percentage", line) for cell in cells])
    _add_percentages(reading.path.name, reading, *np.array(rows).T)


def _read_vm_rows(text: str, header: Header, reading: _Reading) -> Table:
    """A table with a row for each VM, or for each of its resources, and a column for each step."""
    steps = list(takewhile(lambda step: not header.lacks([step]), map(str, count())))
    keys = ["vm"] if header.lacks(["resource"]) else ["vm", "resource"]
    table = Table(text, [*keys, *steps], has_names=True)
    rows = _as_array(table, [*keys, *(f"step {step}" for step in steps)], first=len(keys))
    vms = defaultdict[str, dict[str, Floats]](dict)
    for (line, cells), row in zip(table, rows, strict=True):
        resource = cells[1].lower() if "resource" in keys else "cpu"
        if resource not in ("cpu", "memory") or resource in vms[cells[0]]:
            raise TableError(f"line {line}: a VM can have one row for cpu and one for memory, and no other")
        if row.max() > _MAX_PERCENT:
            raise TableError(f"line {line}: {row.max():g} is no percentage")
        vms[cells[0]][resource] = row
    # Google's names end in the day's number. Without it, a job is the same service in the next day's file.
    is_one_day = "resource" in keys and len({name.rpartition("_")[2] for name in vms}) == 1
    for name, own in vms.items():
        if "cpu" not in own:
            raise TableError(f"the VM {name[:60]!r} has no row for cpu")
        _add_percentages(
            _DAY_OF_A_JOB.sub("", name) if is_one_day else name, reading, own["cpu"], own.get("memory")
        )
    return table


def _add_percentages(name: str, reading: _Reading, cpu: Floats, memory: Floats | None = None) -> None:
    if memory is None:
        sizes = ", ".join(f"{each:g}" for each in _PLANETLAB_CPUS)
        reading.is_in(
            "PlanetLab trace", note=f"the trace has no sizes, so the VMs request {sizes} CPUs in turn"
        )
        earlier = reading.changes.get(name)
        cpus = (
            earlier[0].item(0, 2) if earlier else _PLANETLAB_CPUS[len(reading.changes) % len(_PLANETLAB_CPUS)]
        )
        reading.add_steps(name, len(cpu), (1, cpus, cpu / 100 * cpus, 0, math.nan))
        return
    note = f"the trace has no sizes, so each job requests {_GOOGLE_CPUS} CPUs and {_GOOGLE_GIB} GiB"
    reading.is_in("Google 2011 trace", note=note)
    size = _GOOGLE_GIB * 2**30
    reading.add_steps(name, len(cpu), (1, _GOOGLE_CPUS, cpu / 100 * _GOOGLE_CPUS, size, memory / 100 * size))


# The load of a whole cluster, from Google's 2019 trace or Azure's.


def _read_cluster_load(column: str, text: str, header: Header, reading: _Reading) -> Table:
    reading.is_in(
        "trace of a cluster's load",
        note=f"the trace has only a total, which becomes one service of up to {_PEAK_REPLICAS} replicas. "
        f"Each requests {_REPLICA_CPUS} CPUs, and an HPA holds their use at {_HPA_TARGET:.0%} of that",
    )
    table = Table(text, [column])
    load = _as_array(table, [column])[:, 0]
    if not load.any():
        raise TableError(f"the column {column} has only zeros")
    needed = load / load.max() * _PEAK_REPLICAS
    replicas = np.maximum(np.ceil(needed), 1)
    used = needed / replicas * _HPA_TARGET * _REPLICA_CPUS
    reading.add_steps("load", len(load), (replicas, _REPLICA_CPUS, used, 0, math.nan))
    return table


# Each kind of table: the columns by which it is known, and its reader.
_TABLES: tuple[tuple[Sequence[str], Callable[[str, Header, _Reading], Table]], ...] = (
    (_COLUMNS, _read_ours),
    (_BITBRAINS_VM, _read_bitbrains_vm),
    (_BITBRAINS_USE, _read_bitbrains_use),
    (_BITBRAINS_SIZES, _read_bitbrains_sizes),
    (("vm", "0", "1"), _read_vm_rows),
    (("avg_cpu", "avg_mem", "avg_assigned_mem"), partial(_read_cluster_load, "avg_cpu")),
    (("timestamp", "cpu_usage", "assigned_mem"), partial(_read_cluster_load, "cpu_usage")),
)


# From changes to steps.


def _trace_of(reading: _Reading) -> Trace:
    services = {name: np.vstack(list(_joined(name, parts))) for name, parts in reading.changes.items()}
    begin = min(rows.item(0, 0) for rows in services.values())
    days = (reading.end - begin) / DAY
    if days > MAX_DAYS:
        raise TableError(f"the times span {days:,.0f} days, over the limit of {MAX_DAYS}")
    if days * len(services) > MAX_SERVICE_DAYS:
        raise TableError(
            f"{len(services):,} services for {days:,.1f} days are over the limit of "
            f"{MAX_SERVICE_DAYS:,} service-days"
        )
    edges = begin + STEP_SECONDS * np.arange(max(round(days * DAY / STEP_SECONDS), 1) + 1.0)
    samples = np.empty((len(Samples._fields), len(edges) - 1, len(services)))
    for column, rows in enumerate(services.values()):
        samples[:, :, column] = _in_steps(rows, edges)
    if not samples[0].any():
        raise TableError(f"no service has a replica for as long as {STEP_SECONDS // 60} minutes")
    is_dated = next(iter(reading.formats))[1]
    is_movable = [name not in reading.unmovable for name in services]
    return Trace(list(services), is_movable, Samples(*samples), begin if is_dated else begin % DAY)


def _joined(name: str, parts: list[Floats]) -> Iterator[Floats]:
    """Yields a service's changes from each file in turn. It does not end where the next file goes on."""
    parts = sorted(parts, key=lambda rows: rows[0, 0])
    for rows, following in zip(parts, [*(each[0, 0] for each in parts[1:]), math.inf], strict=True):
        if rows[-2, 0] >= following:
            raise TableError(f"two files have rows for {name[:60]!r} in the same period")
        yield rows[rows[:, 0] < following]


def _in_steps(rows: Floats, edges: Floats) -> Floats:
    """Returns the fields of `Samples` by step: the mean CPU, the peak memory, and the rest at its middle."""
    times, middles = rows[:, 0], edges[:-1] + STEP_SECONDS / 2
    # Before the first row the position is -1, which is the last row, and that has no replicas either.
    steps: Floats = rows[times.searchsorted(middles, "right") - 1]

    def per_step(values: Floats) -> Floats:
        areas = np.append(0, np.cumsum(values[:-1] * np.diff(times)))
        sums: Floats = np.diff(np.interp(edges, times, areas))
        return sums

    replica_seconds = per_step(rows[:, _REPLICAS])
    cpu_seconds = per_step(rows[:, _REPLICAS] * rows[:, _CPU_USED])
    steps[:, _CPU_USED] = (cpu_seconds / np.maximum(replica_seconds, 1e-6)).round(6)
    step_of = (edges.searchsorted(times, "right") - 1).clip(0, len(steps) - 1)
    np.fmax.at(steps[:, _MEMORY_USED], step_of, rows[:, _MEMORY_USED])
    return steps.T[1:]
