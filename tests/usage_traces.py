"""The public traces of use, as arrays of five-minute samples."""

import csv
import gzip

import numpy as np

from tests.shared_data import shared_data

STEPS = 288  # in a day


def bitbrains_cpus():
    """Each VM's busy CPUs, from the start of its trace."""
    with shared_data("usage/bitbrains50_vms.csv").open() as file:
        mhz = {row["vm"]: float(row["cpu_capacity_mhz"]) / int(row["cpus"]) for row in csv.DictReader(file)}
    cpus = {vm: [] for vm in mhz}
    with gzip.open(shared_data("usage/bitbrains50_cpu.csv.gz"), "rt") as file:
        for row in csv.DictReader(file):
            steps = round(float(row["seconds"]) / 300)  # Equal samples are merged into one row.
            cpus[row["vm"]] += [float(row["cpu_usage_mhz"]) / mhz[row["vm"]]] * steps
    return [np.array(each) for each in cpus.values()]


def bitbrains_memory():
    """The bytes of the one VM whose memory is known."""
    with gzip.open(shared_data("usage/bitbrains_one_vm.csv.gz"), "rt") as file:
        return np.array([float(line.split(";")[6]) * 1024 for line in list(file)[1:]]).round()


def google(resource):
    """The share of a machine's `cpu` or `memory` that each job used, for the jobs seen on all three days."""
    return _joined(
        {row[0].rpartition("_")[0]: row[2:] for row in _rows(f"google2011_day{day}") if row[1] == resource}
        for day in (1, 2, 3)
    )


def planetlab():
    """The share of its CPU that each VM used on 3, 6 and 9 March, for the VMs seen on all three."""
    return _joined({row[0]: row[1:] for row in _rows(f"planetlab_2011030{day}")} for day in (3, 6, 9))


def _rows(name):
    with gzip.open(shared_data(f"usage/{name}.csv.gz"), "rt") as file:
        return list(csv.reader(file))[1:]


def _joined(days):
    days = list(days)
    always = sorted(set.intersection(*map(set, days)))
    return [np.array([day[name] for day in days], float).ravel() / 100 for name in always]
