"""Reads the workloads and grids of a replay from files, as people save them."""
