"""`kubectl green doctor`."""
