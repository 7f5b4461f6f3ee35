"""The scheduler: a pure `core`, the `grid` sources, and the `operator` that connects them to a cluster."""
