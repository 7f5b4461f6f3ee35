"""Every decision, and nothing else: no I/O and no clock. Start at `engine`."""
