"""Traces through the scheduler's own engine, on a virtual clock. Start at `compare`."""
