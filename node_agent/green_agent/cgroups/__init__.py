"""Finds a pod's cgroup, confines it to CPUs and reads its counters, on cgroup v1 and v2."""
