"""Replays a CarbonAwareScaler: it plays the jobs, and the core decides their sizes."""
