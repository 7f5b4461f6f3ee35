"""Carbon data, one file for each source."""
