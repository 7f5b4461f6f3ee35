"""Watches and polls, turned into events."""
