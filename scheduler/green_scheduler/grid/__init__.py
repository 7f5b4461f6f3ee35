"""Gets carbon intensities from outside. `sources/` has a file for each provider; the rest is shared."""
