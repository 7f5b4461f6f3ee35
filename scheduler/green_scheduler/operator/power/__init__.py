"""Switches nodes off and on. `control` carries out the engine's decisions, each through a driver."""
