"""`kubectl green simulate`. Start at `command`."""
