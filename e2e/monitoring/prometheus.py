"""A real Prometheus that scrapes our programs as the Prometheus operator would have it do."""

import asyncio
import contextlib
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from e2e.kernel.needs import need_program
from green_api import names
from green_sim.sandbox.control_plane import Program
from green_sim.sandbox.processes import LOOPBACK, free_port, spell_flags

FILES = Path(__file__).parents[2] / "manifests/chart/files"


@dataclass
class Prometheus:
    program: Program

    async def api(self, path, **params):
        async with aiohttp.request("GET", f"{self.program.url}/api/v1/{path}", params=params) as response:
            answer = await response.json()
        assert answer["status"] == "success", (params, answer)
        return answer["data"]

    async def seconds_of(self, expression, start, end):
        """The whole seconds from `start` to `end` at which the expression gave any series."""
        found = await self.api("query_range", query=expression, start=start, end=end, step=1)
        return {second for series in found["result"] for second, _ in series["values"]}

    async def query(self, expression):
        """Each series' labels and value, unless that is NaN."""
        series = (await self.api("query", query=expression))["result"]
        return [(each["metric"], float(each["value"][1])) for each in series if each["value"][1] != "NaN"]


@contextlib.asynccontextmanager
async def prometheus(plane, replicas, agents, *, honor_labels):
    folder = Path(tempfile.mkdtemp(prefix="prometheus-", dir=plane.folder))
    jobs = [_job("green-scheduler", replicas, honor_labels), _job("green-agent", agents, honor_labels)]
    async with _running(plane, folder, jobs) as running:
        yield running


@contextlib.asynccontextmanager
async def backfilled(plane, series):
    """It scrapes nothing. `series` has each one's name, labels, and samples as pairs of time and value."""
    folder = Path(tempfile.mkdtemp(prefix="prometheus-", dir=plane.folder))
    with (folder / "samples").open("w") as file:
        for name, labels, samples in series:
            selector = name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"
            file.writelines(f"{selector} {value} {at}\n" for at, value in samples)
        file.write("# EOF\n")
    words = ["tsdb", "create-blocks-from", "openmetrics", "--quiet", "--max-block-duration=1000h"]
    promtool = need_program("promtool", "prometheus")
    assert (
        await (await asyncio.create_subprocess_exec(promtool, *words, folder / "samples", folder)).wait() == 0
    )
    async with _running(plane, folder, []) as running:
        yield running


@contextlib.asynccontextmanager
async def _running(plane, folder, jobs):
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}
    (folder / "config").write_text(json.dumps(config))
    address = f"{LOOPBACK}:{free_port()}"
    flags = {"config.file": folder / "config", "storage.tsdb.path": folder, "web.listen-address": address}
    process = plane.spawn("prometheus", [need_program("prometheus", "prometheus"), *spell_flags(flags)])
    program = Program(process, f"http://{address}")
    try:
        await process.until("to be ready", lambda: program.get("/-/ready"))
        yield Prometheus(program)
    finally:
        process.kill()


def _job(name, programs, honor_labels):
    labels = {"namespace": names.NAMESPACE, "service": name, "container": "main", "endpoint": "http"}
    targets = [
        {"targets": [program.url.removeprefix("http://")], "labels": labels | {"pod": f"{name}-{number}"}}
        for number, program in enumerate(programs)
    ]
    return {"job_name": name, "honor_labels": honor_labels, "static_configs": targets}
