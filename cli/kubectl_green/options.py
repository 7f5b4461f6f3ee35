"""The flags that commands share, spelled as kubectl spells them. This is light enough for `--help`."""

from enum import StrEnum
from typing import Annotated, Any

import typer


def option(flags: str, meaning: str, metavar: str | None = None, variable: str = "") -> Any:
    """Each has a variable, which is named for its first flag unless another is given."""
    variable = variable or "GREEN_" + flags.split()[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(*flags.split(), envvar=variable, help=meaning, metavar=metavar)


def namespace_option(command: str, meaning: str) -> Any:
    """To the scheduler, GREEN_NAMESPACE is its own."""
    return option("--namespace -n", meaning, "NAME", f"GREEN_{command.upper()}_NAMESPACE")


Kubeconfig = Annotated[str | None, option("--kubeconfig", "Else as kubectl finds it.", "FILE")]
Context = Annotated[str | None, option("--context", "Else the current one.", "NAME")]
AllNamespaces = Annotated[bool, option("--all-namespaces -A", "Every namespace, whatever -n says.")]
SchedulerNamespace = Annotated[
    str, option("--scheduler-namespace", "Where the scheduler is installed.", "NAME", "GREEN_NAMESPACE")
]
SchedulerName = Annotated[str, option("--scheduler-name", "The name that it runs under.", "NAME")]


class Format(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"


Output = Annotated[Format, option("--output -o", "The format.")]
