"""The shell around the engine. It translates, and decides nothing."""
