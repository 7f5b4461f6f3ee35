"""`kubectl green top`."""
