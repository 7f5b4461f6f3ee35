"""Holds each of our pods to the CPUs that the scheduler chose, for as long as that does it no harm."""
