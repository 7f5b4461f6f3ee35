"""Workloads and grids, from files as people have them."""
