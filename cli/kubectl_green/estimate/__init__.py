"""`kubectl green estimate`: what a cluster's own batch work would save in a year.

`command` reads the flags and prints the answer. `cluster` reads the cluster and the grid data. `workloads`
finds the runs of a year, asks an engine how long each may wait and where, and takes a sample. `run` replays
that sample on the cluster's nodes, with and without the scheduler.
"""
