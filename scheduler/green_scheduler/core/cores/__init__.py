"""Choosing CPUs on the chosen node."""
