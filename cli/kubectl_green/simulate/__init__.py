"""`kubectl green simulate`. Start at `run`."""
