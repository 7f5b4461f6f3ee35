"""Meters of the whole node's power, which includes its GPUs."""
