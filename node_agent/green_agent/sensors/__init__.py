"""One file per source of readings. Each is optional, and a Probe reports its health."""
