"""How wrong the learned forecast is 1 to 24 hours ahead on public grid data, and what it costs in time.

Every forecast is made from the hours before it alone.
"""

import time

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from green_scheduler.core.model.series import HOUR, Series
from green_scheduler.forecast.learned import DAY, WEEK, Forecaster, hourly_means
from green_sim.replay.inputs.workloads import read_grid
from tests.shared_data import ROOT

WARM_UP = 4 * WEEK
EVERY = 5  # hours between forecasts; with 5 they fall on every hour of the day and of the week
SHORT_HISTORIES = (1, 2, 7, 14)  # days
SHORT_EVERY = 97

# The model's constants were chosen on these seven. Each number is the error to beat, in percent.
TUNED = {
    "DE-LU_2023": 16.3,
    "GB_2023": 23.4,
    "US-CAL-CISO_2023": 7.5,
    "US-TEX-ERCO_2023": 12.9,
    "US-MIDA-PJM_2023": 3.2,
    "AU-NSW_2023": 7.1,
    "ES_2023": 14.5,
}
HELD_OUT = {
    "electricitymaps": ["US-CAL-CISO_2021", "NO_2023", "CA-ON_2023", "SG_2023", "IN-WE_2023"],
    "lets-wait-awhile": ["fr", "gb", "ger"],
    "dacf": ["CISO", "DE", "ERCO", "ISNE", "PJM", "SE"],
    "neso": ["neso_2023"],
    "watttime": ["watttime2023_caiso-north_actual"],
}


class Zone:
    """One file as hourly means. Hours are counted from its first."""

    def __init__(self, folder, name):
        self.name = f"{folder}/{name}"
        series = read_grid(next((ROOT / "grid" / folder).glob(f"{name}*"))).intensity
        first, end = int(series.edges[0] // HOUR), int(series.edges[-2] // HOUR)
        self.edges = np.arange(first, end + 1) * HOUR
        self.values = hourly_means(series, first, end)

    def ends(self, every):
        """The hours before which a forecast is made: those with a whole day of readings on either side."""
        ends = np.arange(min(WARM_UP, len(self.values) // 2), len(self.values) - DAY, every)
        return ends[~np.isnan(self.day_from(ends) + self.day_from(ends - DAY)).any(axis=1)]

    def day_from(self, hours):
        return sliding_window_view(self.values, DAY)[hours]

    def history(self, start, end):
        return Series(self.edges[start : end + 1], self.values[start:end])

    def errors(self, ends, *forecasts):
        """The mean absolute percentage error of each."""
        return [100 * np.mean(np.abs(forecast / self.day_from(ends) - 1)) for forecast in forecasts]


def learned(forecaster, known):
    return forecaster.extend(known, known.edges[-2]).values[len(known.values) :][:DAY]


def simple_forecasts(zone, ends):
    return zone.day_from(ends - DAY), zone.values[ends - 1, None]


def whole_history(zone):
    ends, forecaster = zone.ends(EVERY), Forecaster()
    ours = np.array([learned(forecaster, zone.history(0, end)) for end in ends])
    return zone.errors(ends, ours, *simple_forecasts(zone, ends))


def short_history(zone, days):
    ends = zone.ends(SHORT_EVERY)
    ours = np.array([learned(Forecaster(), zone.history(end - days * DAY, end)) for end in ends])
    return zone.errors(ends, ours, *simple_forecasts(zone, ends))


def milliseconds(zone, forecaster_for_call):
    """The median CPU time of a call with nearly a year of history."""
    spent = []
    for end in range(len(zone.values) - WEEK, len(zone.values)):
        forecaster, known = forecaster_for_call(), zone.history(0, end)
        began = time.thread_time()
        learned(forecaster, known)
        spent.append(time.thread_time() - began)
    return 1000 * np.median(spent)


def heading(title, *more):
    print(f"\n{title:42}" + "".join(f"{name:>13}" for name in ("ours", "yesterday", "persistence", *more)))


def row(name, figures):
    print(f"{name:42}" + "".join(f"{figure:13.2f}" for figure in figures), flush=True)
    return figures


def main():
    if not (ROOT / "grid").is_dir():
        raise SystemExit(f"the public grid data is not in {ROOT}; set GREEN_TEST_DATA to its folder")
    tuned = [Zone("electricitymaps", name) for name in TUNED]
    held_out = [Zone(folder, name) for folder, names in HELD_OUT.items() for name in names]

    heading("MAPE in %, zones used for tuning", "target")
    rows = [row(z.name, [*whole_history(z), target]) for z, target in zip(tuned, TUNED.values(), strict=True)]
    ours, *_, target = row("mean", np.mean(rows, axis=0))

    heading("Held out")
    row("mean", np.mean([row(zone.name, whole_history(zone)) for zone in held_out], axis=0))

    heading("Days of history, mean of all zones", "worst ratio")
    for days in SHORT_HISTORIES:
        errors = np.array([short_history(zone, days) for zone in tuned + held_out])
        row(str(days), [*errors.mean(axis=0), np.max(errors[:, 0] / errors[:, 1:].min(axis=1))])
    print("The ratio is a zone's error over that of its better baseline.")

    kept = Forecaster()
    call, refit = milliseconds(tuned[0], lambda: kept), milliseconds(tuned[0], Forecaster)
    print(f"\nA call takes {call:.2f} ms, and one that refits {refit:.1f} ms.")
    if ours >= target:
        raise SystemExit("the mean error misses its target")


if __name__ == "__main__":
    main()
