"""The sources of grid data, one module for each.

Their registry is `green_api.resources.grid_zone.Source`, the GridZone's `spec.source`. Each of its fields
has a module of the same name here, with a function `create(settings, context)` that returns the source. A
module is imported only when a zone uses it, so a scheduler loads no library that its zones do not need.
"""

import asyncio
from importlib import import_module

from green_api.resources import grid_zone
from green_scheduler.grid.source import Constant, Fault, Source, SourceContext


async def source_for(spec: grid_zone.Source, context: SourceContext) -> Source:
    """Creates the source for the one field that is set in a GridZone's `spec.source`."""
    for kind, settings in spec:
        if settings is not None:
            # An import can take a tenth of a second, which would hold up the binding of pods.
            module = await asyncio.to_thread(import_module, f"{__name__}.{kind}")
            source: Source = module.create(settings, context)
            return source
    # The installed CRD knows a kind of source that this older scheduler does not.
    return Constant(Fault("Unsupported", "this version of the scheduler does not know that source"))
