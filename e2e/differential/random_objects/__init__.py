"""Seeded clusters and pods. They draw on few names and sizes, so that rules collide often."""
