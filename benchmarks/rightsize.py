"""How often use exceeds a proposal, on later days of the public traces that the proposal did not see.

The yardstick is a plain rule: the 95th percentile of all the CPU samples, and the peak of memory.
"""

import numpy as np

from green_scheduler.core.model.usage import SAMPLE_SECONDS, UsageHistory
from tests import usage_traces
from tests.usage_traces import STEPS

# Two of the traces give shares of a machine, whose size matters only for rounding.
CPUS, BYTES = 4, 16 * 2**30


def cases(traces, seen_days, later_days, every=7):
    """Cuts each trace into what a proposal sees and what follows, once for every so many days."""
    for trace in traces:
        for end in range(seen_days, len(trace) // STEPS - later_days + 1, every):
            yield (
                trace[(end - seen_days) * STEPS : end * STEPS],
                trace[end * STEPS : (end + later_days) * STEPS],
            )


def recommend(seen, resource):
    history = UsageHistory()
    add = history.add_cpu if resource == "cpu" else history.add_memory
    for step, used in enumerate(seen.tolist()):
        add(step * SAMPLE_SECONDS, used)
    return getattr(history.recommend(len(seen) * SAMPLE_SECONDS), resource)


def report(label, resource, cut):
    rows = []
    for seen, later in cut:
        found = recommend(seen, resource)
        proposal = found.request / 1000 if resource == "cpu" else found.request
        plain = np.quantile(seen, 0.95) if resource == "cpu" else seen.max()
        over = [np.mean(later > each) for each in (proposal, plain)]
        rows.append((found.confidence, *over, later.max() > 1.5 * seen.max(), proposal, later.mean()))
    for confidence in ("high", "medium", "low"):
        if chosen := [row[1:] for row in rows if row[0] == confidence]:
            over, plain, past_limit, proposal, used = np.array(chosen, float).T
            print(
                f"{label:<34}{confidence:<8}{len(over):>6}{over.mean():>9.2%}{plain.mean():>9.2%}"
                f"{np.mean(over > 0):>9.0%}{np.mean(over > 0.05):>9.1%}{past_limit.mean():>11.1%}"
                f"{used.sum() / proposal.sum():>7.0%}"
            )


def main():
    print("OVER is the share of later time above the proposal, and PLAIN that above the yardstick.")
    print("EVER and OFTEN are the shares of cases that were above it at all, and for over 5% of the time.")
    print("1.5 PEAKS is the share that passed 1.5 times the peak seen. USED is later use over the proposals.")
    print(f"{'':<34}SURE     CASES     OVER    PLAIN     EVER    OFTEN  1.5 PEAKS   USED")
    bitbrains = usage_traces.bitbrains_cpus()
    for days in (7, 3, 1):
        report(f"Bitbrains CPU, {days} d and the next 7", "cpu", cases(bitbrains, days, 7))
    report(
        "PlanetLab CPU, 1 d and 2 later",
        "cpu",
        cases((CPUS * each for each in usage_traces.planetlab()), 1, 2),
    )
    for resource, size in (("cpu", CPUS), ("memory", BYTES)):
        traces = (size * each for each in usage_traces.google(resource))
        report(f"Google {resource}, 1 d and the next 2", resource, cases(traces, 1, 2))
    report("Bitbrains memory, 7 d and next 7", "memory", cases([usage_traces.bitbrains_memory()], 7, 7))


if __name__ == "__main__":
    main()
