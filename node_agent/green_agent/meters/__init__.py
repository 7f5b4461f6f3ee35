"""Meters of the whole node's power, GPUs included. `green_agent.main` lists them."""
