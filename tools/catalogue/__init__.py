"""Derives the scheduler's catalogue from public data sets. docs/power.md gives the method and the credits."""
