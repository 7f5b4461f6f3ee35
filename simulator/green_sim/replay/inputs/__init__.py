"""Reads the workloads, usage and grids of a replay from files, as people save them."""
