"""Faults between the scheduler and a real API server, and in their processes."""
