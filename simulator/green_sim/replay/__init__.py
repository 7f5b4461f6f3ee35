"""Replays a workload through the scheduler's own engine, on a virtual clock.

Start at `compare`. For each policy, `run` plays the jobs on the simulated `cluster`, and `footprint` and
`results` then work out what the schedule really emitted. Scalers take `scaler_policy` and `scaler_run`.
"""
