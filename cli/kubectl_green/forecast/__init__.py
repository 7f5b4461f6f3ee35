"""`kubectl green forecast`."""
