"""`kubectl green status`."""
