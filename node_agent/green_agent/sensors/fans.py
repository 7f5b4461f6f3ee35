"""The fans that hwmon knows. A server's are mostly behind its BMC, and not among them."""

from green_agent import files
from green_agent.roots import Roots
from green_agent.sensors import hwmon
from green_agent.sensors.probe import AbsentError, PartialError
from green_agent.sensors.survey import Survey
from green_api.readings import Fan


class Fans:
    def __init__(self, roots: Roots) -> None:
        self._folder = roots.sys / "class/hwmon"
        self._survey = Survey(self._search)

    def read(self) -> tuple[Fan, ...]:
        inputs = self._survey.current(files.entries(self._folder))
        if not inputs:
            raise AbsentError(f"there is no fan in {self._folder}")
        fans, fault = [], None
        for name, file in inputs.items():
            try:
                rpm = file.number()
                fans.append(Fan(name, rpm if rpm >= 0 else None))
            except (OSError, ValueError) as error:
                fans.append(Fan(name, None))
                fault = error
        if fault:
            raise PartialError(tuple(fans), fault)
        return tuple(fans)

    def _search(self) -> dict[str, files.HeldFile]:
        return {
            f"{chip.name}/hwmon{chip.number}/{label}": files.HeldFile(f"{stem}_input")
            for chip in hwmon.chips(self._folder)
            for label, stem in chip.inputs("fan").items()
        }
