"""Keeps what the engine has learned and counted in ConfigMaps, across restarts."""
