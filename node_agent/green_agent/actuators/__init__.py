"""Everything that the agent writes on a node. `actuator.py` says how to write an actuator."""
