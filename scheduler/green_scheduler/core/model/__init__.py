"""The values that everything shares: pods, nodes, settings, events, decisions and reasons."""
