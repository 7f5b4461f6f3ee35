"""A ConfigMap as a source: other tables, and files that are large or made to be slow."""

import asyncio
import time

import pytest

from green_api.objects.meta import Metadata
from green_api.objects.others import ConfigMap
from green_api.resources.grid_zone import ConfigMapSource, Source
from green_api.times import format_time
from green_scheduler.forecast.history import History
from green_scheduler.grid.source import SourceContext
from green_scheduler.grid.sources import config_map
from tests.scheduler.grid.provider import DAY, moment

SIX = moment("2030-01-31T06:00Z")
GERMAN = "Zeit;CO2;Anteil\n31.01.2030 06:00;980,5;12,5\n31.01.2030 07:00;1.050;10\n"


async def read(text, **spec):
    source = config_map.FromConfigMap(ConfigMapSource(name="grid", **spec), SourceContext(None, "ns"))
    return await source._read(ConfigMap(Metadata(), {"grid.csv": text}))


async def test_the_columns_of_any_table_can_be_named():
    assert "name them in source.configMap.columns" in (await read(GERMAN)).message

    answer = await read(GERMAN, columns={"time": "Zeit", "intensity": "CO2", "renewable": "Anteil"})

    assert answer.intensity.known.values.tolist() == [980.5, 1050]
    assert answer.renewable.known.at(SIX) == 12.5


async def test_a_publisher_s_export_is_read_as_it_is():
    answer = await read("DATETIME,CARBON_INTENSITY,RENEWABLE,RENEWABLE_perc\n2030-01-31T06:00:00,480,800,2.8")
    assert (answer.intensity.known.at(SIX), answer.renewable.known.at(SIX)) == (480, 2.8)


async def test_marginal_data_is_not_taken_for_average():
    text = "time,CAISO_NORTH\n2030-01-31 06:00,400"
    assert "set source.configMap.marginal" in (await read(text)).message
    assert (await read(text, marginal=True)).intensity.known.at(SIX) == 400


def test_a_history_stored_before_columns_could_be_named_is_of_the_same_source():
    assert Source(config_map={"name": "grid"}).meaning == '{"config_map":{"name":"grid"}}'


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("time,intensity\n2024-01,5", "needs a year, a month and a day"),
        ("time,intensity" + "\n" * 1_000_000, "limit of 100,000 lines"),
        ("time,intensity\n" + "1 " * 60_000 + ",5", "is not a time"),
    ],
    ids=["month", "empty lines", "long cell"],
)
async def test_what_cannot_be_read_is_a_fault(text, complaint):
    fault = await read(text)
    assert fault.reason == "Unreadable"
    assert complaint in fault.message


async def test_other_work_goes_on_while_a_file_is_read(monkeypatch):
    monkeypatch.setattr(config_map, "_TURN_SECONDS", -1, raising=False)  # Each row then outlasts a turn.
    rows = "".join(f"{format_time(SIX + n * 60)},5\n" for n in range(200))
    reading, turns = asyncio.create_task(read(f"time,intensity\n{rows}")), 0
    monkeypatch.setattr(asyncio, "to_thread", lambda work, *arguments: asyncio.sleep(0, work(*arguments)))
    while not reading.done():
        await asyncio.sleep(0)
        turns += 1
    assert turns >= 200


async def test_a_forecast_of_very_many_steps_reaches_the_planner_as_hourly_means():
    now = time.time() // DAY * DAY + DAY
    rows = "".join(f"{now + n * 5:.0f},{100 + n % 2 * 100}\n" for n in range(20_000))

    known = History().merged(await read(f"time,intensity\n{rows}"), now).intensity.known

    assert len(known.values) < 5100
    assert [known.at(now + seconds) for seconds in (0, 5, DAY)] == [100, 200, 150]
