"""Choosing the time. `windows` says who may wait, `planner` until when, and `deferrals` holds them."""
