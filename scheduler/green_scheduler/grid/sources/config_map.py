"""The source `configMap`: a CSV, or the output of Azure's carbon intensity exporter, watched for changes."""

import asyncio
import contextlib
import re
import time

import msgspec

from green_api.kube import kinds
from green_api.kube.watch import Watch
from green_api.objects.others import ConfigMap
from green_api.resources.grid_zone import ConfigMapSource
from green_scheduler.core.model.series import EMPTY, Series, is_empty
from green_scheduler.forecast.history import Answer, Track
from green_scheduler.grid import intensity_csv
from green_scheduler.grid.http import Redactor
from green_scheduler.grid.source import Fault, Publish, Source, SourceContext, SourceError
from green_scheduler.grid.sources.carbon_aware_sdk import Point, series_of
from green_scheduler.grid.tables import TableError, decode

_TURN_SECONDS = 0.002  # how long reading may keep the event loop before it yields
# A ConfigMap has no room for so many real rows. The limit is for empty lines, which are skipped unbroken.
_MAX_LINES = 100_000
# An immutable ConfigMap is changed by deleting and recreating it, so a deletion counts only after this long.
_RECREATION_SECONDS = 2.0

_EXPORTER_KEY = "data"
_JSON_LIST = re.compile(rb"\s*(\[\s*[]{\[]|null\s*$)")


def create(spec: ConfigMapSource, context: SourceContext) -> Source:
    return FromConfigMap(spec, context)


class FromConfigMap:
    def __init__(self, spec: ConfigMapSource, context: SourceContext) -> None:
        self._spec = spec
        self._client = context.client
        self._namespace = spec.namespace or context.namespace
        self._described = f"ConfigMap {self._namespace}/{spec.name}"
        self._latest: ConfigMap | None = None
        self._changed = asyncio.Event()

    async def follow(self, publish: Publish) -> None:
        watch = Watch(
            self._client,
            kinds.CONFIG_MAPS,
            ConfigMap,
            changed=self._set,
            deleted=lambda _: self._set(None),
            namespace=self._namespace,
            fields=f"metadata.name={self._spec.name}",
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watch.run())
            while not watch.synced.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(watch.synced.wait(), timeout=1)
                if watch.fault:
                    publish(Fault("Unreachable", watch.fault.advice(kinds.CONFIG_MAPS)))
            while True:
                self._changed.clear()
                publish(await self._read(self._latest))
                await self._changed.wait()
                if self._latest is None:
                    self._changed.clear()
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._changed.wait(), _RECREATION_SECONDS)

    def _set(self, config_map: ConfigMap | None) -> None:
        self._latest = config_map
        self._changed.set()

    async def _read(self, config_map: ConfigMap | None) -> Answer | Fault:
        """Picks the ConfigMap's key and parses it. The exporter's own status message becomes a caveat."""
        if config_map is None:
            return Fault("NotFound", f"{self._described} does not exist")
        files = {key: text.encode() for key, text in config_map.data.items()} | config_map.binary_data
        is_from_exporter = _EXPORTER_KEY in config_map.binary_data or "lastHeartbeatTime" in files
        only_key = next(iter(files)) if len(files) == 1 else None
        key = self._spec.key or (_EXPORTER_KEY if is_from_exporter else only_key)
        message = Redactor().quote(config_map.data.get("message", "")) if is_from_exporter else ""
        caveat = message and f"the exporter says: {message}"
        if key not in files:
            problem = f"has no key {key}" if key else "needs source.configMap.key to say which key to read"
            remark = caveat or f"it has: {', '.join(sorted(files)[:10]) or 'none'}"
            return Fault("NotFound", f"{self._described} {problem}; {remark}")
        try:
            return (await _answer(files[key], self._spec))._replace(caveat=caveat)
        except (TableError, SourceError) as error:
            why = f"{error}; {caveat}" if caveat else str(error)
            return Fault("Unreadable", f"{self._described}, key {key}: {why}")


async def _answer(data: bytes, spec: ConfigMapSource) -> Answer:
    if _JSON_LIST.match(data):
        intensity, renewable = _read_exporter_list(data), EMPTY
    else:
        intensity, renewable = await _read_csv(data, spec)
    now = time.time()
    span = float(intensity.edges[0]), float(intensity.edges[-1])
    return Answer(Track.of_estimates(intensity, now), Track.of_estimates(renewable, now), replaces=span)


async def _read_csv(data: bytes, spec: ConfigMapSource) -> tuple[Series, Series]:
    """Returns the intensity and the renewable share, and lets other tasks run: a full file takes seconds."""
    if max(data.count(b"\n"), data.count(b"\r")) > _MAX_LINES:
        raise TableError(f"more than the limit of {_MAX_LINES:,} lines")
    text = decode(data).text
    form = intensity_csv.detect_format(text, spec.columns, advice="name them in source.configMap.columns")
    if form.is_marginal and not spec.marginal:
        raise TableError("these are WattTime's marginal intensities; set source.configMap.marginal")
    rows, turn_ends = [], 0.0
    for row in intensity_csv.read_rows(text, form):
        rows.append(row)
        if time.monotonic() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = time.monotonic() + _TURN_SECONDS
    return await asyncio.to_thread(intensity_csv.to_series, rows, form)


class _ExporterPoint(Point):
    value: float | None = 0  # Go leaves out a zero


def _read_exporter_list(data: bytes) -> Series:
    """Reads what Azure's exporter writes, which is the Carbon Aware SDK's points as a JSON list."""
    try:
        found = series_of(msgspec.json.decode(data, type=list[_ExporterPoint] | None) or [])
    except (ValueError, RecursionError) as error:
        raise SourceError("Unreadable", f"it is not the exporter's list of points: {error}") from None
    if is_empty(found):
        raise SourceError("NoData", "it has no points")
    return found
