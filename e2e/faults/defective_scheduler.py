"""The real scheduler, with a placement strategy that raises for any pod of three CPUs."""

from green_scheduler.core.plugins.strategies import Emissions
from green_scheduler.main import main

score = Emissions.score


def defective(self, context):
    if context.costs.cpus == 3:
        raise ZeroDivisionError("a planted defect")
    return score(self, context)


if __name__ == "__main__":
    Emissions.score = defective
    main()
