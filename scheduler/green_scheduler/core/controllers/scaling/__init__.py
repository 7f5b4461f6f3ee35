"""Sets how many replicas a workload runs, by the carbon intensity of its grid. Start at `controller`."""
