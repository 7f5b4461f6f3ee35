"""What a cluster's own batch work would save in a year. Start at `run`."""
