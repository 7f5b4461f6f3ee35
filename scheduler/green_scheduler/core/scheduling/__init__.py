"""Takes pods from the queue to a Binding. Start at `cycle`."""
