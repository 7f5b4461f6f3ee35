"""`kubectl green explain`."""
