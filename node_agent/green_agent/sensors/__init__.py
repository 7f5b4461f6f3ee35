"""One file per source of readings. Each is optional, and `green_agent.hardware` puts them together.

A `Probe` holds a source's last value and its health, the `Prober` reads the probes off the event loop, and a
`Survey` remembers which files a source has found.
"""
