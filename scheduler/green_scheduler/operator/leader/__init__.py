"""Which replica leads, and the fence that stops a former leader from writing."""
