"""Replays a workload through the scheduler's own engine, on a virtual clock.

Start at `compare`. For each policy, `run` plays the jobs on the simulated `cluster`, and `results` then works
out what the schedule really emitted. `scaler_run` and `scaler_policy` do the same for a CarbonAwareScaler.
"""
