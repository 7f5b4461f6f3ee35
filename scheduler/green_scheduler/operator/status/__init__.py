"""Writes the status of our custom resources."""
