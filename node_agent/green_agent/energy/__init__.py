"""Turns the sensors' running totals into the energy of the node and its pods. It reads no file or clock."""
