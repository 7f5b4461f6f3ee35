"""Claims and volumes, and the wait for them before a Binding."""
