"""Ranking the nodes that fit."""
