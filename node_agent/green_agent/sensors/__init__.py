"""The sources of readings. `sensor.py` says how to write one, and `green_agent.hardware` lists them."""
