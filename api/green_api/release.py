"""Which release this program is."""

from importlib import metadata


def version() -> str | None:
    """None where the sources run without having been installed."""
    try:
        return metadata.version("green-scheduler")
    except metadata.PackageNotFoundError:
        return None
