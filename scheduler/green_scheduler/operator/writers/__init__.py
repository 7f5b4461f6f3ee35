"""Decisions, turned into API calls."""
