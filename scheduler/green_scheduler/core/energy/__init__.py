"""What each node draws, which grid it draws from, and what running there costs. Start at `energy_model`."""
