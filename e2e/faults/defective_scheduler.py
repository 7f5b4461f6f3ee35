"""The real scheduler, with a placement strategy that raises for any pod of three CPUs."""

from green_scheduler.core.plugins.strategies.emissions import Emissions
from green_scheduler.main import main

standing = Emissions.standing


def defective(self, contest):
    if contest.cpus == 3:
        raise ZeroDivisionError("a planted defect")
    return standing(self, contest)


if __name__ == "__main__":
    Emissions.standing = defective
    main()
