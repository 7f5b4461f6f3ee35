"""Starts pods without the scheduler, by running the core: `green-release` and `kubectl green release`."""
